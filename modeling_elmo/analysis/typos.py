"""Adding artificial typos to text."""

import random
from collections.abc import Sequence


def with_typos(sentences: Sequence[Sequence[str]], rate: float) -> list[list[str]]:
    """Mistype words of three or more letters with chance `rate`. A higher rate only adds typos."""
    rng = random.Random(0)

    def maybe_mistype(word: str) -> str:
        if len(word) < 3 or not word.isalpha():
            return word
        chance, mistyped = rng.random(), _mistype(word, rng)
        return mistyped if chance < rate else word

    return [list(map(maybe_mistype, words)) for words in sentences]


def _mistype(word: str, rng: random.Random) -> str:
    """Drop a letter, double it, or swap it with the next. These typos suit any alphabet."""
    index = rng.randrange(len(word))
    start, letter, rest = word[:index], word[index], word[index + 1 :]
    options = start + rest, start + 2 * letter + rest, start + rest[:1] + letter + rest[1:]
    return rng.choice([option for option in options if option != word])
