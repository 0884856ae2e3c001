"""Write the examples that `english-ner` learns from, as JSON lines of words and tags.

The sentences of `select_text.py` are model-labelled by a teacher. The training tweets of the Broad
Twitter Corpus keep their own labels, and get from the teacher only MISC, which they lack.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import torch
from select_text import ENGLISH

from modeling_elmo.console import progress_bar
from modeling_elmo.data.sentences import SplitText
from modeling_elmo.model.options import label_names
from modeling_elmo.tasks.augmentation import Tagged
from modeling_elmo.tasks.entities import as_bio, entities
from modeling_elmo.tasks.examples import read_examples
from modeling_elmo.tasks.spans import cut_at_spans, spans_of, tags_of
from modeling_elmo.training.teachers.task_teacher import TaskTeacher

_TWEET_REPEATS = 3
_SENTENCES_AT_ONCE = 1000
# These are the chances of the forms in `restyled`.
_LOWER_NAMES, _CAPITAL_NAMES, _TITLE_CASE, _ONLY_NAMES = 0.06, 0.03, 0.04, 0.06


def model_labelled(teacher: TaskTeacher, sentences: Sequence[list[str]]) -> Iterator[Tagged]:
    names = label_names(teacher.model.config)
    for first in progress_bar(range(0, len(sentences), _SENTENCES_AT_ONCE), "Labelling"):
        part = sentences[first : first + _SENTENCES_AT_ONCE]
        best = teacher.logits([[words] for words in part]).argmax(dim=1)  # [words]
        for words, numbers in zip(part, best.split(list(map(len, part))), strict=True):
            yield words, as_bio([names[number] for number in numbers.tolist()])


def tweets(path: Path) -> Iterator[Tagged]:
    """Split them as the model will. The sign before a user's name or a hashtag is no entity."""
    for example in read_examples(path, "token"):
        given = SplitText(example.texts[0], ENGLISH)
        spans = [
            span._replace(start=span.start + (given.text[span.start] in "@#"))
            for span in spans_of(example.label, given.offsets)
        ]
        offsets = cut_at_spans(given.text, spans, ENGLISH)
        yield [given.text[start:end] for start, end in offsets], tags_of(spans, offsets)


def with_misc(tags: list[str], teachers_tags: list[str]) -> list[str]:
    merged = list(tags)
    for start, stop, kind in entities(teachers_tags):
        if kind == "MISC" and set(tags[start:stop]) == {"O"}:
            merged[start:stop] = teachers_tags[start:stop]
    return merged


def restyled(words: list[str], tags: list[str], draw: Random) -> Tagged:
    """Sometimes rewrite edited prose as chat, a dateline, a heading or a list would have it.

    The teacher labels such text badly, so it labels the prose and the tags are carried over.
    """
    pairs, chance = list(zip(words, tags, strict=True)), draw.random()
    if (chance := chance - _LOWER_NAMES) < 0:
        return [word if tag == "O" else word.lower() for word, tag in pairs], tags
    if (chance := chance - _CAPITAL_NAMES) < 0:
        return [word if tag == "O" else word.upper() for word, tag in pairs], tags
    if (chance := chance - _TITLE_CASE) < 0:
        return [word[0].upper() + word[1:] if len(word) > 3 else word for word in words], tags
    if chance < _ONLY_NAMES and (found := entities(tags)):
        start, stop, _ = draw.choice(found)
        return words[start:stop], tags[start:stop]
    return words, tags


def write(examples: Sequence[Tagged], path: Path) -> None:
    lines = (json.dumps({"tokens": words, "ner_tags": tags}) + "\n" for words, tags in examples)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines), "utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="what select_text.py wrote")
    parser.add_argument("tweets", type=Path, help="the training tweets, with a word on each line")
    parser.add_argument("output_dir", type=Path, help="for train.jsonl and validation.jsonl")
    parser.add_argument("--teacher", default="dslim/bert-base-NER")
    arguments, draw = parser.parse_args(argv), Random(0)
    teacher = TaskTeacher(arguments.teacher, tags_words=True)
    teacher.to(torch.device("cpu"))

    given = list(tweets(arguments.tweets))
    guesses = model_labelled(teacher, [words for words, _ in given])
    examples = _TWEET_REPEATS * [
        (words, with_misc(tags, guess))
        for (words, tags), (_, guess) in zip(given, guesses, strict=True)
    ]
    sentences = [line.split() for line in arguments.sentences.read_text("utf-8").splitlines()]
    labelled, held_out = list(model_labelled(teacher, sentences)), len(sentences) // 100 + 1
    examples += [restyled(*example, draw) for example in labelled[held_out:]]
    draw.shuffle(examples)
    write(examples, arguments.output_dir / "train.jsonl")
    write(labelled[:held_out], arguments.output_dir / "validation.jsonl")


if __name__ == "__main__":
    main()
