"""One version of the package in a process of its own, which works only when it is given a turn.

It imports whichever version its `PYTHONPATH` names, so it uses only what all versions have.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

Turn = Callable[[Any], tuple[list[float], Any]]  # gives each job's seconds, and the last result


@contextmanager
def version_at(root: Path, work: str, *arguments: Any) -> Iterator[Turn]:
    """Start `work`, which is "embed" or "pretrain", with the package in the folder `root`."""
    environment = {**os.environ, "PYTHONPATH": str(root)}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], env=environment, **pipes) as process:

        def turn(request: Any) -> Any:
            assert process.stdin is not None
            assert process.stdout is not None
            _send(request, process.stdin)
            try:
                return pickle.load(process.stdout)
            except EOFError:
                raise SystemExit(f"The version in {root} has stopped. See above.") from None

        try:
            if not (found := turn((work, arguments))).is_relative_to(root.resolve()):
                raise SystemExit(f"{root} was asked for, but Python imported {found}.")
            yield turn
        finally:
            process.kill()


def _send(value: Any, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _embed(
    exchange: Callable[[Any], Any],
    request: Any,
    folder: Path,
    precision: str,
    implementation: str,
    uses_auto_model: bool,
) -> None:
    """A request is some lists of sentences, and how many of the last list's vectors to return."""
    from modeling_elmo import Embedder

    embedder = Embedder(folder, precision=precision, implementation=implementation)
    embed = partial(_call_model, embedder) if uses_auto_model else embedder.embed
    while True:
        (jobs, kept), seconds = request, []
        for sentences in jobs:
            started = time.perf_counter()
            vectors = embed(sentences, "all")
            seconds.append(time.perf_counter() - started)
        request = exchange((seconds, vectors[:kept]))


def _call_model(embedder: Any, sentences: list[list[str]], _: str) -> list[Any]:
    """Return what `Embedder` does, from the model's own `forward` on sorted batches of 64."""
    import torch

    order, results = sorted(range(len(sentences)), key=lambda n: len(sentences[n])), {}
    for first in range(0, len(order), 64):
        rows = order[first : first + 64]
        options = {"is_split_into_words": True, "padding": True, "return_tensors": "pt"}
        batch = embedder.tokenizer([sentences[n] for n in rows], **options)
        with torch.no_grad():
            layers = torch.stack(embedder.model(**batch, output_hidden_states=True).hidden_states)
        for row, n in enumerate(rows):
            results[n] = layers[:, row, 1 : len(sentences[n]) + 1].numpy()
    return [results[n] for n in range(len(sentences))]


def _pretrain(exchange: Callable[[Any], Any], steps: int, *flags: str) -> None:
    """A request is a number of steps. The real command runs, and is paused between two steps."""
    from modeling_elmo.cli.main import main
    from modeling_elmo.training.progress import Progress

    advance, started = Progress.advance, time.perf_counter()
    seconds: list[float] = []

    def pause(progress: Progress) -> None:
        nonlocal steps, started
        advance(progress)
        seconds.append(time.perf_counter() - started)
        if len(seconds) == steps:
            steps = exchange((seconds, None))
            seconds.clear()
        started = time.perf_counter()

    Progress.advance = pause  # type: ignore[assignment, method-assign]
    main(["pretrain", *flags])


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # so that nothing printed mixes with the replies

    def exchange(reply: Any) -> Any:
        _send(reply, replies)
        return pickle.load(sys.stdin.buffer)

    import modeling_elmo

    work, arguments = pickle.load(sys.stdin.buffer)
    first = exchange(Path(modeling_elmo.__file__).resolve())
    works: dict[str, Callable[..., None]] = {"embed": _embed, "pretrain": _pretrain}
    works[work](exchange, first, *arguments)


if __name__ == "__main__":
    _serve()
