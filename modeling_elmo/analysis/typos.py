"""Typing errors, made on purpose."""

import random
from collections.abc import Sequence


def with_typos(sentences: Sequence[Sequence[str]], rate: float) -> list[list[str]]:
    """Each word of three or more letters gets one with this chance. A higher rate only adds."""
    draw = random.Random(0)

    def typed(word: str) -> str:
        if len(word) < 3 or not word.isalpha():
            return word
        chance, mistyped = draw.random(), _mistype(word, draw)
        return mistyped if chance < rate else word

    return [list(map(typed, words)) for words in sentences]


def _mistype(word: str, draw: random.Random) -> str:
    """A letter is dropped, doubled, or swapped with the next. That suits any alphabet."""
    place = draw.randrange(len(word))
    start, letter, rest = word[:place], word[place], word[place + 1 :]
    options = start + rest, start + 2 * letter + rest, start + rest[:1] + letter + rest[1:]
    return draw.choice([option for option in options if option != word])
