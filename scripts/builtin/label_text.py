"""Write the examples that `english-ner` learns from, as JSON lines of words and tags.

The sentences of `select_text.py` are model-labelled by a teacher. The training tweets of the Broad
Twitter Corpus keep their own labels, and get from the teacher only MISC, which they lack.
"""

import argparse
import json
import re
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
_LOWER_NAMES, _CAPITAL_NAMES, _TITLE_CASE = 0.05, 0.03, 0.05
_ONLY_A_NAME, _ONLY_A_PHRASE, _WITH_AN_ADDRESS = 0.04, 0.05, 0.01
_SENTENCES_FOR_EACH_RESULT = 40
_ADDRESS = re.compile(r"://|^www\.|.@.")
# The corpus has some punctuation inside its words, and so inside its entities.
_NOT_OF_THE_NAME = re.compile(r"(?<=\w{4})(?:['\u2019]s|[.,:!'\u2026]+)$")


def model_labelled(teacher: TaskTeacher, sentences: Sequence[list[str]]) -> Iterator[Tagged]:
    names = label_names(teacher.model.config)
    for first in progress_bar(range(0, len(sentences), _SENTENCES_AT_ONCE), "Labelling"):
        part = sentences[first : first + _SENTENCES_AT_ONCE]
        best = teacher.logits([[words] for words in part]).argmax(dim=1)  # [words]
        for words, numbers in zip(part, best.split(list(map(len, part))), strict=True):
            # The teacher takes many a web or e-mail address for the name that it starts with.
            pairs = zip(words, numbers.tolist(), strict=True)
            yield words, as_bio(["O" if _ADDRESS.search(x) else names[n] for x, n in pairs])


def tweets(path: Path) -> Iterator[Tagged]:
    """Split them as the model will. The sign before a user's name or a hashtag is no entity."""
    for example in read_examples(path, "token"):
        given = SplitText(example.texts[0], ENGLISH)
        spans = [
            span._replace(
                start=span.start + (given.text[span.start] in "@#"),
                end=span.start + len(_NOT_OF_THE_NAME.sub("", given.text[span.start : span.end])),
            )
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
    pairs, found, chance = list(zip(words, tags, strict=True)), entities(tags), draw.random()
    if (chance := chance - _LOWER_NAMES) < 0:  # "US" must not become "us".
        return [word if tag == "O" or word.isupper() else word.lower() for word, tag in pairs], tags
    if (chance := chance - _CAPITAL_NAMES) < 0:
        return [word if tag == "O" else word.upper() for word, tag in pairs], tags
    if (chance := chance - _TITLE_CASE) < 0:
        return title_case(words), tags
    if (chance := chance - _ONLY_A_PHRASE) < 0:
        start, length = draw.randrange(len(words)), draw.randint(1, 3)
        phrase = words[start : start + length]
        is_ordinary = all(word.isalpha() and word.islower() for word in phrase)
        return (title_case(phrase), ["O"] * len(phrase)) if is_ordinary else (words, tags)
    if not found:
        return words, tags
    start, stop, _ = draw.choice(found)
    if (chance := chance - _ONLY_A_NAME) < 0:
        return words[start:stop], tags[start:stop]
    if chance < _WITH_AN_ADDRESS:
        name, host = draw.choice(["", "."]).join(words[start:stop]).lower(), max(words, key=len)
        address = draw.choice([f"{name}@{host.lower()}.com", f"http://www.{name}.org/{host}"])
        return [*words[:stop], address, *words[stop:]], [*tags[:stop], "O", *tags[stop:]]
    return words, tags


def title_case(words: list[str]) -> list[str]:
    return [word[0].upper() + word[1:] if len(word) > 3 else word for word in words]


def sports_results(labelled: Sequence[Tagged], draw: Random) -> Iterator[list[str]]:
    """Make up scores and rows of league tables, which news has and the open text lacks."""
    names = [
        words[start:stop]
        for words, tags in labelled
        for start, stop, kind in entities(tags)
        if kind in ("ORG", "LOC") and stop - start < 3
    ]
    names = [name.split() for name in dict.fromkeys(map(" ".join, names))]

    def with_numbers(count: int) -> list[str]:
        return draw.choice(names) + [str(int(40 ** draw.random()) - 1) for _ in range(count)]

    for _ in range(len(labelled) // _SENTENCES_FOR_EACH_RESULT):
        is_score = draw.random() < 0.5
        yield with_numbers(1) + with_numbers(1) if is_score else with_numbers(draw.randint(4, 7))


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
    examples += model_labelled(teacher, list(sports_results(labelled[held_out:], draw)))
    draw.shuffle(examples)
    write(examples, arguments.output_dir / "train.jsonl")
    write(labelled[:held_out], arguments.output_dir / "validation.jsonl")


if __name__ == "__main__":
    main()
