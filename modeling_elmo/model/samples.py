"""Between what a user gives the tokenizer and what its backend takes and returns."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Encoding

from .errors import InputError

Text = str | Sequence[str]  # raw text, or given words

_SURROGATE = re.compile("[\ud800-\udfff]")


def as_samples(text: Any, text_pair: Any, given_words: bool) -> tuple[list[tuple[Text, ...]], bool]:
    """Every call as a batch of one or two texts a sample, and whether it was a batch already."""

    def is_text(value: object) -> bool:
        if given_words:
            return isinstance(value, list | tuple) and all(isinstance(w, str) for w in value)
        return isinstance(value, str)

    is_batch = isinstance(text, Iterable) and not isinstance(text, str) and not is_text(text)
    if not is_batch:
        entries = [text if text_pair is None else (text, text_pair)]
    elif text_pair is None:
        entries = list(text)
    elif isinstance(text_pair, str) or len(text_pair) != len(text):
        raise InputError("text_pair must be a list with one entry for each entry of text.")
    else:
        entries = list(zip(text, text_pair, strict=True))

    samples: list[tuple[Any, ...]] = []
    for index, entry in enumerate(entries):
        if is_text(entry):
            samples.append((entry,))
        elif isinstance(entry, list | tuple) and len(entry) == 2 and all(map(is_text, entry)):
            samples.append(tuple(entry))
        else:
            raise InputError(
                f"Entry {index} is neither a text nor a pair of texts. A text is a string, or with "
                "is_split_into_words=True a list of strings."
            )
    return samples, is_batch


def for_backend(sample: tuple[Text, ...]) -> Any:
    """The backend refuses lone surrogates and drops empty words, so it gets stand-ins for them."""
    texts = tuple(
        without_surrogates(text)
        if isinstance(text, str)
        else [without_surrogates(word) or "\0" for word in text]
        for text in sample
    )
    return texts if len(texts) == 2 else texts[0]


def without_surrogates(text: str) -> str:
    """Text of the same length that can be encoded."""
    return _SURROGATE.sub("\ufffd", text)


def words_of(
    encoding: Encoding, sample: tuple[Text, ...], markers: Sequence[str]
) -> list[str | None]:
    """The word at each position as the user wrote it, known or not. None is padding."""
    words: list[str | None] = []
    for word_id, is_real, side, number, (start, end) in zip(
        encoding.ids,
        encoding.attention_mask,
        encoding.type_ids,
        encoding.word_ids,
        encoding.offsets,
        strict=True,
    ):
        if number is None:
            words.append(markers[word_id] if is_real else None)
        else:
            text = sample[side]
            words.append(text[start:end] if isinstance(text, str) else text[number])
    return words


def offsets_of(encoding: Encoding, words: list[str | None]) -> list[tuple[int, int]]:
    """The backend's offsets, except that an empty word is not as long as its stand-in."""
    return [span if word else (0, 0) for span, word in zip(encoding.offsets, words, strict=True)]
