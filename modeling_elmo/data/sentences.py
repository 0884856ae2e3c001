"""Texts as a Python caller passes them in, and their words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain

from ..model.errors import InputError
from ..model.words import Rule, lazy_offsets, split_words, warn_if_protein, word_offsets
from .formats.records import Text
from .sentence_splitting import Offsets, is_sequence, sentence_offsets

SentenceInput = str | Sequence[str]


class SplitText:
    """A text and its words, which are found when first needed. Given words are joined by spaces."""

    def __init__(self, given: Text, rule: Rule, offsets: Offsets | None = None) -> None:
        """`offsets` are of the words to take from a string, if they are already known."""
        self._given, self._rule = given, rule
        self.is_raw = isinstance(given, str)
        if offsets is not None:
            self.offsets, self.text = offsets, str(given)
            self.words = [self.text[start:end] for start, end in offsets]

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def words(self) -> list[str]:
        if not isinstance(given := self._given, str):
            return given
        if "offsets" in vars(self):  # They take more memory than words, so few texts keep them.
            return [given[start:end] for start, end in self.offsets]
        return split_words(given, self._rule)

    @cached_property
    def text(self) -> str:
        return self._given if isinstance(self._given, str) else self._separator.join(self._given)

    @cached_property
    def offsets(self) -> Offsets:
        return self._find_offsets()

    def sentences(self) -> Iterator["SplitText"]:
        """Yield at least one, with offsets in the whole text. Given words are one sentence."""
        # A protein is read whole, however long it is.
        if not self.is_raw or (self._rule == "character" and is_sequence(self.text)):
            yield self
            return
        warn_if_protein(self.text, self._rule)
        found = sentence_offsets(self.text, lazy_offsets(self.text, self._rule))
        for offsets in chain([next(found, [])], found):
            yield SplitText(self.text, self._rule, offsets)

    def span(self, first: int, stop: int) -> tuple[str, int, int]:
        """Return the text from word `first` to before word `stop`, and its character offsets."""
        start, end = self.offsets[first][0], self.offsets[stop - 1][1]
        return self.text[start:end], start, end

    def words_at(self, start: int, end: int) -> range:
        """Return the numbers of the words that overlap these character offsets."""
        found = [n for n, (a, b) in enumerate(self._find_offsets()) if a < end and b > start]
        return range(found[0], found[-1] + 1) if found else range(0)

    @property
    def _separator(self) -> str:
        return "" if self._rule == "character" else " "

    def _find_offsets(self) -> Offsets:
        if isinstance(given := self._given, str):
            return word_offsets(given, self._rule)
        starts = accumulate((len(word + self._separator) for word in given), initial=0)
        return [(start, start + len(word)) for start, word in zip(starts, given, strict=False)]


def check_text_list(texts: object, name: str) -> None:
    """Refuse what is no list of texts, although a loop over it may well yield strings."""
    # A loop over a DataFrame or a mapping yields the names of its columns.
    if isinstance(texts, Mapping) or hasattr(type(texts), "columns"):
        raise InputError(
            f"{name} is a {type(texts).__name__}, but must be a list. Pass one of its columns, "
            'as in table["text"].'
        )
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"{name} must be a list. For one text, pass [text].")


def word_lists(sentences: Iterable[SentenceInput], rule: Rule) -> Iterator[list[str]]:
    """Yield each sentence as a list of words. Strings are split by `rule`, and lists are kept."""
    check_text_list(sentences, "sentences")
    return (_words_of(sentence, index, rule) for index, sentence in enumerate(sentences))


def _words_of(sentence: object, index: int, rule: Rule) -> list[str]:
    if isinstance(sentence, str):
        return split_words(sentence, rule)
    if isinstance(sentence, Iterable) and not isinstance(sentence, Mapping | set | bytes):
        words = list(sentence)
        if all(isinstance(word, str) for word in words):
            return words
    raise InputError(f"Sentence {index} must be a string or a list of strings.")
