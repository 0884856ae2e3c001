"""Time this checkout on the CPU beside another version of the package, in one run.

Each version has a process of its own. They take turns round by round on the same random weights and
words, and each goes first in every other round. An error is a vector's distance from its float64
value, as a share of its length.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import machine
import numpy as np
from random_checkpoint import preset_options, write_random_checkpoint
from texts import Sentences, read_sentences, windows, write_zipf_text
from turns import version_at

from modeling_elmo import Embedder, import_checkpoint
from modeling_elmo.embedding.batches import Vectors
from modeling_elmo.model.options import PRESETS

_CHECKOUT = Path(__file__).parents[2]
_CHECKED_SENTENCES = 32  # of the first round, as float64 is slow
_SENTENCE_WORDS = 12
_UNTIMED_STEPS = 3
_RESTING_SECONDS = 0.05  # until the threads of the version that has just run stop spinning


@dataclass
class Side:
    """What one version did."""

    seconds: list[float] = field(default_factory=list)  # each round's median job
    first_result: Any = None


class Race:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        self.text = read_sentences(arguments.text_file)
        self.route = arguments.implementation, arguments.auto_model

    def bulk(self, precision: str) -> Iterator[list[str]]:
        jobs = [([sentences], _CHECKED_SENTENCES) for sentences in self._bulk_rounds]
        work = "embed", self._checkpoint(self.arguments.preset), precision, *self.route
        sides = self._take_turns([work, work], ([self.text[-64:]], 0), jobs)
        words = [sum(map(len, sentences)) for sentences in self._bulk_rounds]
        rates = [f"{max(np.divide(words, side.seconds)):,.0f} words/s" for side in sides]
        errors = [_errors(side.first_result, self._exact) for side in sides]
        yield [f"bulk {precision}, {self.arguments.preset}", *rates, *_ratios(sides), *errors]

    def sentence(self) -> Iterator[list[str]]:
        count = self.arguments.single_sentences
        warm_up, *jobs = (
            ([[words] for words in windows(self.text, count, _SENTENCE_WORDS, number * count)], 0)
            for number in range(1 + self.arguments.rounds)
        )
        for model in self.arguments.sentence_models:
            work = (
                "embed",
                self._checkpoint(model) if model in PRESETS else Path(model),
                "fp32",
                *self.route,
            )
            sides = self._take_turns([work, work], warm_up, jobs)
            name = f"{_SENTENCE_WORDS} words alone, {Path(model).name}"
            yield [name, *_times(sides), *_ratios(sides), "", ""]

    def pretraining(self) -> Iterator[list[str]]:
        if (text := self.arguments.train_file) is None:
            write_zipf_text(text := self.folder / "train.txt", self.arguments.train_words)
        flags = "wikitext2-cpu", f"--train_file={text}", f"--implementation={self.route[0]}"
        works = [
            ("pretrain", *flags, f"--output_dir={own}/model", f"--cache_dir={own}/cache")
            for own in (self.folder / "release", self.folder / "checkout")
        ]
        jobs = [self.arguments.steps] * self.arguments.rounds
        sides = self._take_turns(works, _UNTIMED_STEPS, jobs)
        yield ["a step of wikitext2-cpu", *_times(sides), *_ratios(sides), "", ""]

    @cached_property
    def _bulk_rounds(self) -> list[Sentences]:
        count = min(self.arguments.sentences, len(self.text) // self.arguments.rounds)
        if count < 1:
            raise SystemExit("There are too few sentences for this many rounds. Give more text.")
        return [self.text[number * count :][:count] for number in range(self.arguments.rounds)]

    @cached_property
    def _exact(self) -> list[Vectors]:
        model, tokenizer = import_checkpoint(self._checkpoint(self.arguments.preset))
        embedder = Embedder((model.double(), tokenizer))
        return embedder.embed(self._bulk_rounds[0][:_CHECKED_SENTENCES], layers="all")

    def _checkpoint(self, preset: str) -> Path:
        if not (folder := self.folder / preset).exists():
            write_random_checkpoint(folder, preset_options(preset))
        return folder

    def _take_turns(self, works: Sequence[Any], warm_up: Any, jobs: Sequence[Any]) -> list[Side]:
        """The release's side, and then this checkout's."""
        sides = [Side(), Side()]
        with ExitStack() as stack:
            roots = zip((self.arguments.release, _CHECKOUT), works, strict=True)
            turns = [stack.enter_context(version_at(root, *work)) for root, work in roots]
            for turn in turns:
                turn(warm_up)
            for number, job in enumerate(jobs):
                for index in (number % 2, 1 - number % 2):
                    time.sleep(_RESTING_SECONDS)
                    seconds, result = turns[index](job)
                    sides[index].seconds.append(statistics.median(seconds))
                    if number == 0:
                        sides[index].first_result = result
        return sides


def _errors(actual: list[Vectors], expected: list[Vectors]) -> str:
    ours, theirs = (np.concatenate(vectors, axis=1) for vectors in (actual, expected))
    errors = np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)
    return f"{errors.max():.2e} / {errors.mean():.2e}"


def _times(sides: list[Side]) -> Iterator[str]:
    return (f"{1000 * min(side.seconds):.2f} ms" for side in sides)


def _ratios(sides: list[Side]) -> tuple[str, str]:
    ratios = np.divide(sides[0].seconds, sides[1].seconds)
    return f"{np.median(ratios):.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}"


_MEASUREMENTS: dict[str, Callable[[Race], Iterator[list[str]]]] = {
    "fp32": partial(Race.bulk, precision="fp32"),
    "int8": partial(Race.bulk, precision="int8"),
    "sentence": Race.sentence,
    "pretraining": Race.pretraining,
}
_HEADER = [
    "",
    "release, best round",
    "this checkout",
    "times as fast, median",
    "range",
    "release's error, worst / mean",
    "this checkout's",
]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--release", type=Path, required=True, help="a checkout of the other version")
    add("--only", nargs="+", choices=_MEASUREMENTS, default=list(_MEASUREMENTS))
    add("--implementation", choices=["auto", "torch"], default="auto")
    add("--auto_model", action="store_true", help="call the model itself in fp32, not Embedder")
    add("--rounds", type=int, default=5)
    add("--text_file", type=Path, help="a tokenized sentence a line (default: Python's manual)")
    add("--preset", choices=PRESETS, default="original", help="the size of the model in bulk")
    add("--sentences", type=int, default=512, help="in bulk, in each round")
    add("--sentence_models", nargs="+", default=["tiny", "small"], help="presets or folders")
    add("--single_sentences", type=int, default=100, help="one at a time, in each round")
    add("--train_file", type=Path, help="text to pretrain on (default: words by Zipf's law)")
    add("--train_words", type=int, default=2_000_000, help="how many of those")
    add("--steps", type=int, default=10, help="of pretraining, in each round")
    arguments = parser.parse_args(argv)
    if not (arguments.release / "modeling_elmo/__init__.py").is_file():
        parser.error(f"{arguments.release} has no modeling_elmo folder")
    for name in ("rounds", "sentences", "single_sentences", "train_words", "steps"):
        if getattr(arguments, name) < 1:
            parser.error(f"--{name} must be 1 or more")

    print(machine.describe())
    print(f"| {' | '.join(_HEADER)} |\n{'|---' * len(_HEADER)}|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        race = Race(arguments, Path(folder))
        for name in arguments.only:
            for row in _MEASUREMENTS[name](race):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
