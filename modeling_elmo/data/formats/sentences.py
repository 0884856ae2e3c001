"""Sentences, as the reader of every file format gives them and as a program does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...model.errors import InputError
from ...model.words import split_words

GivenSentence = str | Sequence[str]


class Sentence(NamedTuple):
    line: int  # where it starts in its file, from 1
    content: str | list[str]  # raw text, or given words
    id: str | None = None


class LineError(Exception):
    """A reader's complaint, with its cure. `naming_file` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@contextmanager
def naming_file(name: object) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        raise InputError(f"{name}, {error}") from error


def word_lists(sentences: Iterable[GivenSentence], rule: str) -> Iterator[list[str]]:
    """Strings are cut by `rule`, and lists of words are left as they are."""
    if isinstance(sentences, str | bytes | Mapping) or not isinstance(sentences, Iterable):
        raise InputError("sentences must be a list of sentences. For one, pass [sentence].")
    return (_words_of(sentence, index, rule) for index, sentence in enumerate(sentences))


def _words_of(sentence: object, index: int, rule: str) -> list[str]:
    if isinstance(sentence, str):
        return split_words(sentence, rule)
    if isinstance(sentence, Iterable) and not isinstance(sentence, Mapping | set | bytes):
        words = list(sentence)
        if all(isinstance(word, str) for word in words):
            return words
    raise InputError(f"Sentence {index} must be a string or a list of strings.")
