"""What a program in another language needs beside the graph, to turn text into its inputs."""

import json
import shutil
from pathlib import Path
from typing import Any

from ...model.spelling import special_char_ids
from ...model.tokenization import ElmoTokenizer
from ...model.words import PATTERNS

_EXAMPLE = "Zürich's bank lent $3,000.50."
# These spell the same expression for JavaScript, whose \s and \d are not Unicode's.
_PORTABLE = {r"\x{": r"\u{", r"\s": r"\p{White_Space}", r"\d": r"\p{Nd}"}


def write_spelling(config: Any, tokenizer: ElmoTokenizer, task: str | None, folder: Path) -> None:
    """Write `spelling.json`, and `elmo.mjs`, which reads it and runs the graph in Node."""
    pattern = PATTERNS[tokenizer.word_splitting]
    for ours, theirs in _PORTABLE.items():
        pattern = pattern.replace(ours, theirs)
    example = tokenizer(_EXAMPLE)
    facts = {
        "word_pattern": pattern,
        "lower_case": tokenizer.do_lower_case,
        "markers": dict(
            zip(("padding", "begin", "end", "unknown"), tokenizer.markers, strict=True)
        ),
        "max_word_length": tokenizer.max_word_length,
        "characters": tokenizer.init_kwargs["characters"],
        "special_ids": special_char_ids(tokenizer.char_vocab_size)._asdict(),
        "cut_before_lookup": tokenizer.init_kwargs["cut_before_lookup"],
        "word_tables": [
            {"file": f"{name}.json", "max_pieces": pieces.max_pieces}
            for name, pieces in tokenizer._pieces.items()
        ],
        "task": task,
        "problem_type": config.problem_type,
        "labels": [config.id2label[n] for n in range(config.num_labels)] if task else [],
        "example": {"text": _EXAMPLE, **example},
    }
    (folder / "spelling.json").write_text(json.dumps(facts) + "\n")
    shutil.copyfile(Path(__file__).with_name("elmo.mjs"), folder / "elmo.mjs")
