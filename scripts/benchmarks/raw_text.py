"""Scores an entity tagger on a CoNLL file's text as a person would type it.

    python scripts/benchmarks/raw_text.py tagger test.conll

The words are joined by English typography, and `-DOCSTART-` lines start the documents.
"""

import argparse
import re
import tempfile
import textwrap
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from modeling_elmo import evaluate
from modeling_elmo.console import markdown_table
from modeling_elmo.data.formats.text import read_lines
from modeling_elmo.data.labelled.examples import Example
from modeling_elmo.tasks.examples import read_examples
from modeling_elmo.tasks.spans import spans_of

Labelled = tuple[str, list[tuple[int, int, str]]]  # a text and its spans

_NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)\]]+|(?i:n't|'(s|re|ve|ll|d|m)?)")


def as_typed(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Return the text, and each word's place in it."""
    text, offsets, is_quoted, previous = "", [], False, "("
    for word in words:
        opens = previous in ("(", "[", "$") or (previous == '"' and is_quoted)
        closes = _NO_SPACE_BEFORE.fullmatch(word) or (word == '"' and is_quoted)
        text += word if opens or closes else f" {word}"
        offsets.append((len(text) - len(word), len(text)))
        is_quoted, previous = is_quoted != (word == '"'), word
    return text, offsets


def typed(example: Example) -> Labelled:
    text, offsets = as_typed(example.texts[0])
    return text, [*spans_of(example.label, offsets)]


def joined(sentences: Sequence[Labelled], has_lines: bool) -> Labelled:
    """With `has_lines`, a headline or a table's row, which has no full stop, ends its line."""
    text, spans = "", []
    for sentence, own in sentences:
        spans += [(len(text) + start, len(text) + end, kind) for start, end, kind in own]
        is_prose = sentence.rstrip('")').endswith((".", "!", "?")) and not sentence.isupper()
        text += sentence + (" " if is_prose or not has_lines else "\n")
    return text, spans


def wrapped(text: str) -> str:
    """Turn some spaces into line breaks, which leaves every offset as it is."""
    wrapper = textwrap.TextWrapper(72, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) for line in text.split("\n"))


def score_folder(model: str, texts: Sequence[Labelled], change: Callable[[str], str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number, (text, spans) in enumerate(texts):
            lines = (f"T{n}\t{kind} {start} {end}\n" for n, (start, end, kind) in enumerate(spans))
            Path(folder, f"{number}.txt").write_bytes(change(text).encode())
            Path(folder, f"{number}.ann").write_text("".join(lines), "utf-8")
        return evaluate(folder, model=model)["f1"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    given = parser.parse_args(arguments)
    starts = [number for number, line in read_lines(given.file) if line.startswith("-DOCSTART-")]
    documents = defaultdict(list)
    for example in read_examples(given.file, "token"):
        documents[bisect(starts, example.line)].append(typed(example))
    sentences = [sentence for document in documents.values() for sentence in document]
    with_lines, running = ([joined(x, flag) for x in documents.values()] for flag in (True, False))
    forms: dict[str, tuple[Sequence[Labelled], Callable[[str], str]]] = {
        "raw sentences": (sentences, str),
        "documents": (with_lines, str),
        "documents, hard-wrapped": (with_lines, wrapped),
        "documents without line breaks": (running, str),
        "sentences in lower case": (sentences, str.lower),
        "sentences in capitals": (sentences, str.upper),
    }
    scores = {"the given words": evaluate(given.file, model=given.model, raw_text=False)["f1"]}
    scores |= {name: score_folder(given.model, *form) for name, form in forms.items()}
    print(markdown_table(["input", "entity F1"], ([x, f"{y:.4f}"] for x, y in scores.items())))


if __name__ == "__main__":
    main()
