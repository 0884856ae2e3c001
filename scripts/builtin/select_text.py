"""Choose the sentences that `english` and `english-ner` learn from, and write one on each line.

A teacher is slow, so it reads only a tenth of the open text. Sentences with many names are
preferred, as names are what a small model knows least. The lines are shuffled, so any first part
of the file is a fair sample. Their words are separated by spaces, as both models split raw text.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from modeling_elmo.data.formats.text import all_lines
from modeling_elmo.data.sentences import SplitText
from modeling_elmo.model.conventions import Conventions

_ABBREVIATIONS = (
    "Mr. Mrs. Ms. Dr. Prof. St. Mt. Ft. Jr. Sr. Gen. Col. Lt. Sgt. Capt. Gov. Sen. Rep. Rev. Inc. "
    "Corp. Co. Ltd. Bros. Ave. Blvd. Jan. Feb. Aug. Sept. Oct. Nov. Dec. Calif. Fla. vs."
)
# These are the Penn Treebank's conventions, which the word vectors and most corpora follow.
ENGLISH = Conventions(
    whole=(*_ABBREVIATIONS.split(), ":)", ":(", ";)", ":-)"),
    initials=("a.a.", "a."),
    inner=(*Conventions().inner, "a-a", "a-0", "0-a", "0-0", "0/0", "0:0", "a'a", "a&a"),
    repeats=(".", "-", "!", "?"),
    suffixes=("'s", "'d", "'ll", "'m", "'re", "'ve", "n't"),
)

# Each file gives this many thousand words, or all that it has.
THOUSANDS = {
    "more-english/wikinews.txt.xz": 1500,
    "more-english/wikipedia-recent.txt.xz": 450,
    "more-english/wikipedia-core.txt.xz": 300,
    "more-english/simple-wikipedia.txt.xz": 350,
    "more-english/stackexchange.txt.xz": 400,
    "more-english/dialogues.txt.xz": 80,
    "open-english/news.txt.gz": 200,
    "open-english/dictionary-examples.txt.gz": 200,
    "open-english/fiction.txt.gz": 120,
}
_SHORTEST, _LONGEST = 3, 60  # words


def sentences(path: Path, draw: random.Random, fraction: float) -> Iterator[str]:
    for _, line in all_lines(path):
        if line.strip() and draw.random() < fraction:
            for sentence in SplitText(line, ENGLISH).sentences():
                if _SHORTEST <= len(sentence) <= _LONGEST:
                    yield " ".join(sentence.words)


def select(path: Path, wanted: int, draw: random.Random) -> Iterator[str]:
    """Sample without replacement, with weights that grow with the fraction of capitalised words."""

    def waiting_time(sentence: str) -> float:
        _, *words = sentence.split()
        fraction = sum(word[0].isupper() for word in words) / len(words)
        return draw.expovariate((0.05 + min(fraction, 0.4)) ** 2)

    # Splitting is slow, so of a large file only about five times the wanted words are split.
    fraction = 5 * wanted / sum(len(line.split()) for _, line in all_lines(path))
    for sentence in sorted(dict.fromkeys(sentences(path, draw, fraction)), key=waiting_time):
        if (wanted := wanted - len(sentence.split())) < 0:
            return
        yield sentence


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with open-english and more-english")
    parser.add_argument("output_file", type=Path)
    arguments, draw = parser.parse_args(argv), random.Random(0)
    lines = [
        line
        for name, thousands in THOUSANDS.items()
        for line in select(arguments.data / name, 1000 * thousands, draw)
    ]
    draw.shuffle(lines)
    arguments.output_file.write_text("".join(f"{line}\n" for line in lines), "utf-8")


if __name__ == "__main__":
    main()
