"""The types of a sentence, as a file reader returns it and as a caller passes it in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...model.errors import InputError
from ...model.words import split_words

SentenceInput = str | Sequence[str]


class Sentence(NamedTuple):
    line: int  # the number of its first line in the file, counted from 1
    content: str | list[str]  # raw text, or a list of words
    id: str | None = None


class LineError(Exception):
    """A problem on one line, and how to fix it. `errors_with_filename` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@contextmanager
def errors_with_filename(name: object) -> Iterator[None]:
    """Turn a `LineError` in the block into an `InputError` that starts with the file's `name`."""
    try:
        yield
    except LineError as error:
        raise InputError(f"{name}, {error}") from error


def word_lists(sentences: Iterable[SentenceInput], rule: str) -> Iterator[list[str]]:
    """Yield each sentence as a list of words. Strings are split by `rule`, and lists are kept."""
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
