"""Finds where a document's sentences end, by its punctuation and its lines.

A missed end costs a tagger little, but a false one may cut an entity. So a doubtful one is skipped.
The ONNX export copies this file, and has it in JavaScript as `sentences.mjs`.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

Offsets = list[tuple[int, int]]

MAX_SENTENCE_WORDS = 256  # Text without punctuation is cut, so that its parts can share a batch.
_UNSPACED_STOPS = "\u3002\uff01\uff1f\uff61"
_STOPS = f".!?\u2026\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u17d4{_UNSPACED_STOPS}"
_CLOSERS = "\"')]}\u00bb\u2019\u201d\u300b\u300d\u300f\uff09"
_STOPS_AND_CLOSERS = _STOPS + _CLOSERS
_NEWLINE = re.compile("\r\n|[\n\r\x85\u2028]")
_PARAGRAPH = re.compile("[\f\u2029]")
_MARK = re.compile(f"[{re.escape(_STOPS_AND_CLOSERS)}\t\n\f\r\x85\u2028\u2029]")
_LIST_ITEM = re.compile(r"\s*([-*+#>|\u2013\u2022\u25e6]+|\(?(\d{1,3}|[A-Za-z])[.)])\s")
_STOP_AFTER_WORD = re.compile(rf"\w{{4}}[{_STOPS}]\s|[{_STOPS}][{re.escape(_CLOSERS)}]*\s*$")
_SEQUENCE = re.compile(r"[-A-Za-z*.\s]*")
_NARROWEST, _WIDEST = 40, 140  # Text is wrapped at a number of columns between these.
_FULL = 0.85  # A line of proportional type is full at this fraction of its neighbours' width.
_NEARBY = 2000  # characters


def sentence_offsets(text: str, words: Iterable[tuple[int, int]]) -> Iterator[Offsets]:
    """Group the words' offsets into sentences, holding only one sentence at a time."""
    sentence: Offsets = []
    mark = -1  # Only a stop, a closer or a break can end a sentence, and the next one is here.
    for word in words:
        if is_after_mark := word[0] > mark:
            mark = found.start() if (found := _MARK.search(text, word[0])) else len(text)
        if is_after_mark and sentence and _ends_before(text, sentence, *word):
            yield sentence
            sentence = []
        elif len(sentence) == MAX_SENTENCE_WORDS:
            cut = _best_cut(text, sentence)
            yield sentence[:cut]
            sentence = sentence[cut:]
        sentence.append(word)
    if sentence:
        yield sentence


def is_sequence(text: str) -> bool:
    """Whether the text has only what a protein or an alignment has, and no sentences."""
    return _SEQUENCE.fullmatch(text) is not None


def has_full_stop(words: Sequence[str]) -> bool:
    return "".join(words[-3:]).rstrip(_CLOSERS).endswith(tuple(_STOPS))


def _ends_before(text: str, sentence: Offsets, start: int, end: int) -> bool:
    last = sentence[-1][1]
    gap = text[last:start]
    if gap not in ("", " "):
        newlines = len(_NEWLINE.findall(gap))
        if newlines > 1 or _PARAGRAPH.search(gap):
            return True
        if not _is_wrapped(text, last, start, end) if newlines else "\t" in gap:
            return True
    return text[last - 1] in _STOPS_AND_CLOSERS and _has_stop(text, sentence, start, end)


def _has_stop(text: str, sentence: Offsets, start: int, end: int) -> bool:
    """Whether the sentence ends in a full stop or the like, before the word at `start`."""
    words, following = [text[a:b] for a, b in sentence[-5:]], text[start:end]
    while words and not words[-1].strip(_CLOSERS):
        words.pop()
    if len(words) < 2 or words[-1].strip(_STOPS_AND_CLOSERS):  # "Mr." is no full stop.
        return False
    if start == sentence[-1][1]:
        return words[-1][0] in _UNSPACED_STOPS and following[0] not in _STOPS_AND_CLOSERS
    so_far = text[sentence[0][0] : sentence[-1][1]]
    if following[0] in _STOPS or (following[0].islower() and not so_far.islower()):
        return False
    if words[-1] != "." or not so_far.endswith(f"{words[-2]}."):
        return True
    before = words[-2]
    if len(sentence) == 2 and before.isdecimal():  # This numbers an item of a list.
        return False
    # After what may be an unknown abbreviation, only an ordinary word starts a sentence.
    is_doubtful = before.isalpha() and len(before) <= (4 if before[0].isupper() else 2)
    nearby = text[max(0, start - _NEARBY) : start + _NEARBY]
    return not is_doubtful or (following[0].isupper() and f" {following.lower()} " in nearby)


def _is_wrapped(text: str, last: int, start: int, end: int) -> bool:
    """Whether a line break between two words is only there because the line was full."""
    above = _NEWLINE.split(text[max(0, last - 3 * _WIDEST) : last])[-3:]
    below = _NEWLINE.split(text[start : start + 3 * _WIDEST])[:3]
    line, following = above[-1], below[0]
    if _LIST_ITEM.match(following) or (line.isupper() and not following.isupper()):
        return False
    if following[0].islower() and line != line.lower():
        return True
    nearby = [*takewhile(str.strip, reversed(above)), *takewhile(str.strip, below)]
    # A list's lines may be equally long too, but they start with capitals and have no full stop.
    if all(x.lstrip()[0].isupper() and not _STOP_AFTER_WORD.search(x) for x in nearby):
        return False
    width = max(map(_columns, above + below))
    needed = _columns(line) + 1 + _columns(text[start:end])
    return _NARROWEST <= width <= _WIDEST and needed > _FULL * width


def _columns(line: str) -> int:
    wide = 0 if line.isascii() else sum(unicodedata.east_asian_width(x) in "WF" for x in line)
    return len(line.rstrip()) + wide


def _best_cut(text: str, sentence: Offsets) -> int:
    """Prefer the last punctuation or line break, and then a space, as Thai has between clauses."""

    def merit(number: int) -> tuple[bool, bool, int]:
        last, start = sentence[number - 1][1], sentence[number][0]
        return (
            text[last - 1] in ",;\uff0c" + _STOPS or "\n" in text[last:start],
            last < start,
            number,
        )

    return max(range(len(sentence) // 2, len(sentence)), key=merit)
