"""What the user is shown: text that is safe to print, tables, JSON, progress bars and the log."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

READING_LOGGER = "modeling_elmo.data.formats.report"


def printable(text: str) -> str:
    """Escape unprintable characters, since a terminal would obey a corpus's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown_table(heads: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose cells are padded, so that it also reads well as plain text."""
    rows = [heads, ["---"] * len(heads), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def to_json(value: object, **options: Any) -> str:
    """JSON has no number for NaN or infinity, so the first is null and the second a string."""
    options["default"] = str  # Parquet has dates and decimals.
    try:
        return json.dumps(value, allow_nan=False, **options)
    except ValueError:
        text = json.dumps(value, **options)
        value = json.loads(text, parse_constant=lambda name: None if name == "NaN" else name)
        return json.dumps(value, **options)


def progress_bar(items: Any, title: str, total: int | None = None, **options: Any) -> Any:
    """Return a tqdm bar that shows on a terminal and in a notebook, but not in a log file."""
    from tqdm.auto import tqdm

    is_silenced = logging.getLogger("modeling_elmo").level > logging.INFO
    is_hidden = options.pop("disable", False) or is_silenced
    is_notebook = "ipykernel" in sys.modules
    return tqdm(
        items, title, total, disable=is_hidden or (False if is_notebook else None), **options
    )


class _ConsoleHandler(logging.Handler):
    """Prints above any progress bar. Warnings, and what was read, go to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm.auto import tqdm

        is_result = record.levelno < logging.WARNING and record.name != READING_LOGGER
        stream = sys.stdout if is_result else sys.stderr
        with suppress(OSError):  # A terminal that has been closed must not prevent a save.
            tqdm.write(record.getMessage(), stream)
            stream.flush()


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the package's log during the block, unless the program has set that logger's level."""
    from transformers.utils import logging as theirs

    logger, handler = logging.getLogger("modeling_elmo"), _ConsoleHandler()
    with ExitStack() as undo:
        # transformers' long loading report would bury our one-line error about the same problem.
        undo.callback(theirs.set_verbosity, theirs.get_verbosity())
        theirs.set_verbosity_error()
        if theirs.is_progress_bar_enabled():
            undo.callback(theirs.enable_progress_bar)
            theirs.disable_progress_bar()
        if logger.level == logging.NOTSET:
            undo.callback(logger.setLevel, logging.NOTSET)
            undo.callback(logger.removeHandler, handler)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            logger.propagate = False
        yield


def format_scores(scores: Mapping[str, Any]) -> str:
    """Return "accuracy 0.7000 (95% interval 0.481 to 0.855), f1 ..." for the single numbers."""
    shown = []
    for name, value in scores.items():
        if isinstance(value, float | int) and not name.endswith(("_low", "_high")):
            text = f"{name.replace('_', ' ')} {value:{'.4f' if isinstance(value, float) else ''}}"
            if (low := scores.get(f"{name}_low")) is not None:
                text += f" (95% interval {low:.3f} to {scores[f'{name}_high']:.3f})"
            shown.append(text)
    return ", ".join(shown)
