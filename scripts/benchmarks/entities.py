"""Scores ready-made entity taggers on people, organisations and places, in several kinds of text.

    python scripts/benchmarks/entities.py data tagger en_core_web_lg dslim/bert-base-NER

An entity is right if its type and its characters are. ELMo and spaCy read each sentence as raw
text. A transformer is given the corpus's words, as it would otherwise find entities inside words.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from raw_text import as_typed

from modeling_elmo import TaskPredictor
from modeling_elmo.console import markdown_table
from modeling_elmo.model.options import label_names
from modeling_elmo.settings import LabelledFileSettings
from modeling_elmo.tasks.examples import read_examples
from modeling_elmo.tasks.metrics import f1
from modeling_elmo.tasks.spans import spans_of
from modeling_elmo.training.teachers.task_teacher import TaskTeacher

Span = tuple[int, int, str]


class Sentence(NamedTuple):
    text: str
    offsets: Sequence[tuple[int, int]]  # of the corpus's words
    spans: Sequence[Span]


Tagger = Callable[[Sequence[Sentence]], Iterable[Sequence[Span]]]

# These are the corpora's and spaCy's names for the three types. Other types are not scored.
KINDS = {
    **dict.fromkeys(["PER", "PERSON", "person"], "PER"),
    **dict.fromkeys(["ORG", "corporation", "group"], "ORG"),
    **dict.fromkeys(["LOC", "GPE", "FAC", "location"], "LOC"),
}


def read(path: Path, change: Callable[[str], str] = str, **flags: Any) -> list[Sentence]:
    sentences = []
    for example in read_examples(path, "token", LabelledFileSettings(**flags)):
        text, offsets = example.raw[:2] if example.raw else as_typed(example.texts[0])
        sentences.append(Sentence(change(text), offsets, spans_of(example.label, offsets)))
    return sentences


def corpora(data: Path, split: str) -> dict[str, list[Sentence]]:
    conll, wnut = data / f"conll2003/{split}.txt.gz", {"dev": "conll", "test": "annotated"}[split]
    return {
        "CoNLL-2003": read(conll),
        "in lower case": read(conll, str.lower),
        "in capitals": read(conll, str.upper),
        "EWT": read(data / f"ner/en_ewt-ud-{split}.iob2.xz", column=("2",), label_column=("3",)),
        "tweets": read(data / f"ner/twitter-{split}.iob2.xz"),
        "WNUT-17": read(data / f"wnut17/emerging.{split}.{wnut}"),
    }


def elmo_tagger(name: str) -> Tagger:
    predictor = TaskPredictor(name)

    def tag(sentences: Sequence[Sentence]) -> Iterator[list[Span]]:
        for found in predictor.predict([sentence.text for sentence in sentences]):
            yield [(x["start"], x["end"], x["label"]) for x in found["entities"]]

    return tag


def spacy_tagger(name: str) -> Tagger:
    import spacy

    pipeline = spacy.load(name, enable=["ner"])

    def tag(sentences: Sequence[Sentence]) -> Iterator[list[Span]]:
        for document in pipeline.pipe(sentence.text for sentence in sentences):
            yield [(x.start_char, x.end_char, x.label_) for x in document.ents]

    return tag


def transformer_tagger(name: str) -> Tagger:
    teacher = TaskTeacher(name, tags_words=True)
    teacher.to(torch.device("cpu"))
    names = label_names(teacher.model.config)

    def tag(sentences: Sequence[Sentence]) -> Iterator[Sequence[Span]]:
        words = [[[text[start:end] for start, end in offsets]] for text, offsets, _ in sentences]
        best = iter(teacher.logits(words).argmax(dim=1).tolist())
        for _, offsets, _ in sentences:
            yield spans_of([names[next(best)] for _ in offsets], offsets)

    return tag


def load_tagger(name: str) -> Tagger:
    if name.startswith("en_core_"):
        return spacy_tagger(name)
    return (
        transformer_tagger(name) if "/" in name and not Path(name).exists() else elmo_tagger(name)
    )


def scored(sentences: Sequence[Sentence], spans: Iterable[Sequence[Span]]) -> list[Any]:
    """The tweets label the sign before a name in several ways, so it is left out for everyone."""
    return [
        (row, first, end, KINDS[kind])
        for row, (sentence, own) in enumerate(zip(sentences, spans, strict=True))
        for start, end, kind in own
        if kind in KINDS and (first := start + (sentence.text[start] in "@#")) < end
    ]


def score(tagger: Tagger, sentences: Sequence[Sentence]) -> float:
    expected = scored(sentences, (sentence.spans for sentence in sentences))
    return f1(scored(sentences, tagger(sentences)), expected)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with conll2003, ner and wnut17")
    parser.add_argument("models", nargs="+", help="ELMo taggers, spaCy's models and Hub ids")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    arguments = parser.parse_args(argv)
    texts, rows = corpora(arguments.data, arguments.split), []
    for name in arguments.models:
        tagger = load_tagger(name)
        rows.append([name, *(f"{score(tagger, each):.3f}" for each in texts.values())])
    print(markdown_table(["", *texts], rows))


if __name__ == "__main__":
    main()
