"""Sentences as a Python caller passes them in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..model.errors import InputError
from ..model.words import split_words

SentenceInput = str | Sequence[str]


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
