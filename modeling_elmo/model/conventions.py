"""A corpus's conventions for splitting words, and the regular expression that follows them.

The expression uses only what Oniguruma and JavaScript share, so every runner splits alike. Each
repetition in it is bounded, so no text can make it slow. Stored models have only their conventions,
so a change here must not change the words that those give.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

from .errors import InputError

# These scripts put no spaces between words: Thai and Lao, Myanmar, Khmer, kana, and Han.
_UNSPACED_RANGES = (
    (0x0E01, 0x0E4E),
    (0x0E81, 0x0ECE),
    (0x1000, 0x103F),
    (0x1780, 0x17D3),
    (0x3005, 0x3007),
    (0x3041, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
)
UNSPACED = re.compile(f"[{''.join(f'{chr(a)}-{chr(b)}' for a, b in _UNSPACED_RANGES)}]")
_UNSPACED = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in _UNSPACED_RANGES)

_LETTER = rf"[^\P{{L}}{_UNSPACED}]"  # This is any letter of a script that has spaces.
_ALPHANUMERIC = rf"(?:{_LETTER}|[\p{{M}}\p{{N}}])"
_END = f"(?!{_ALPHANUMERIC})"
_NOTHING = r"[^\p{L}\P{L}]"  # No character matches this.
_CLASSES = {"a": _LETTER, "0": r"\d"}
_APOSTROPHE = r"['\x{2019}]"
# Fillers and variation selectors count as letters or marks, but show nothing by themselves.
_BLANK = r"\x{34f}\x{115f}\x{1160}\x{2800}\x{3164}\x{fe00}-\x{fe0f}\x{ffa0}\x{e0100}-\x{e01ef}"
_VISIBLE = rf"[^\s\p{{Cc}}\p{{Cf}}{_BLANK}]"
# A soft hyphen or a joiner may be inside a word, but a zero-width space ends it.
_JOINER = rf"[^\P{{Cf}}\x{{200b}}]{{1,4}}(?={_ALPHANUMERIC})"

_IN_URL = r"[-A-Za-z0-9/_=&%#+~@$]"
_PATH = rf"(?:[.,:;!?'*|]{{0,3}}(?:{_IN_URL}|{_LETTER}|\({_IN_URL}{{1,99}}\))){{1,2000}}"
_HOST = r"(?:[-A-Za-z0-9]{1,63}\.){1,8}"
ADDRESS = "|".join(
    [
        rf"(?:[A-Za-z]{{3,5}}://|[Ww]{{3}}\.){_PATH}",
        rf"{_ALPHANUMERIC}(?:{_ALPHANUMERIC}|[-+.%_]){{0,63}}@{_HOST}[A-Za-z]{{2,24}}",
        rf"{_HOST}(?:com|org|net|edu|gov|io)(?:\.[a-z]{{2}})?(?:(?=/){_PATH}|{_END})",
    ]
)
# A syllable of Thai or Lao may start and end with a vowel that is a letter of its own.
_SYLLABLE = (
    rf"[\x{{e40}}-\x{{e44}}\x{{ec0}}-\x{{ec4}}]?[{_UNSPACED}]\p{{M}}{{0,8}}"
    r"[\x{e30}\x{e32}\x{e33}\x{eb0}\x{eb2}\x{eb3}]{0,2}"
)
_KATAKANA = r"[\x{30a1}-\x{30fa}][\x{30a1}-\x{30fa}\x{30fc}]{1,99}"
_MODIFIERS = r"[\p{M}\x{1f3fb}-\x{1f3ff}\x{e0020}-\x{e007f}]{0,16}"  # skin tones, and flags' tags
_SYMBOL = (
    rf"[\x{{1f1e6}}-\x{{1f1ff}}]{{2}}|"
    rf"{_VISIBLE}{_MODIFIERS}(?:\x{{200d}}\p{{S}}{_MODIFIERS}){{0,8}}"
)
_INITIALS = {
    "a.a.": rf"(?:{_LETTER}{{1,2}}\.){{2,9}}{_END}",
    "a.": rf"(?<!&){_LETTER}\.{_END}",  # The end of "AT&T." is no initial.
}


@dataclass(frozen=True)
class Conventions:
    """How a corpus splits words. In a shape, "a" stands for any letter and "0" for any digit.

    Web and e-mail addresses and emoji always stay whole. The defaults cut off other punctuation.
    """

    whole: tuple[str, ...] = ()  # abbreviations, and other words that stay as they are: "Mr."
    initials: tuple[str, ...] = ("a.a.",)  # "a.a." keeps "U.S." whole, and "a." keeps "J."
    inner: tuple[str, ...] = ("0,0", "0.0", "0_0", "0_a", "a_0", "a_a")  # punctuation inside a word
    leading: tuple[str, ...] = ()  # what a word may start with: "@a", "anti-a"
    trailing: tuple[str, ...] = ()  # what it may end with: "0%"
    repeats: tuple[str, ...] = ()  # punctuation of which several are one word: "."
    prefixes: tuple[str, ...] = ()  # clitics that are cut off a word's start: "l'"
    suffixes: tuple[str, ...] = ()  # and off its end: "n't"
    contractions: tuple[str, ...] = ()  # two words that are written as one: "can not", "0 pm"
    dictionary: tuple[str, ...] = ()  # words of scripts without spaces. The longest one is taken.

    def __str__(self) -> str:
        return "learned"

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Conventions":
        names = {field.name for field in fields(cls)}
        for name, entries in saved.items():
            is_list = isinstance(entries, list | tuple)
            if not (name in names and is_list and all(x and isinstance(x, str) for x in entries)):
                raise InputError(
                    f"The tokenizer's conventions have a bad {name!r}. Restore the file."
                )
        return cls(**{name: tuple(entries) for name, entries in saved.items()})

    def to_dict(self) -> dict[str, list[str]]:
        return {name: list(entries) for name, entries in asdict(self).items()}

    @cached_property
    def pattern(self) -> str:
        """The expression whose matches are the words. Its first fitting alternative wins."""
        suffix = f"{_any_of(self.suffixes, ignore_case=True)}{_END}"
        pairs = [entry.partition(" ")[::2] for entry in self.contractions]
        units = _any_of((unit for first, unit in pairs if first == "0"), ignore_case=True)
        contraction = _either(
            f"{_literal(first, True)}(?={_literal(second, True)}{_END})"
            for first, second in pairs
            if first != "0"
        )
        alternatives = [
            f"(?!{contraction})[A-Za-z]{{1,99}}(?= )",  # Most words end here, which saves time.
            ADDRESS,
            rf"\d{{1,9}}(?:[.,:]\d{{1,9}})?(?={units}{_END})",
            contraction,
            f"{_any_of(self.prefixes, ignore_case=True)}(?={_ALPHANUMERIC})",
            suffix,
            self._word(suffix),
            # The published English models were trained on "don 't" and "It 's".
            f"(?<={_LETTER}){_APOSTROPHE}{_LETTER}{{1,99}}" if not self.suffixes else "",
            rf"(?=[{_UNSPACED}])(?:{_KATAKANA}|{_any_of(self.dictionary)}(?!\p{{M}})|{_SYLLABLE})",
            "[!?]{2,99}" if {"!", "?"} <= set(self.repeats) else "",
            *(f"{_literal(mark)}{{2,999}}" for mark in self.repeats),
            _SYMBOL,
        ]
        return f"(?={_VISIBLE})(?:{'|'.join(filter(None, alternatives))})"

    def _word(self, suffix: str) -> str:
        """A word is one or more stems, with inner punctuation between them."""
        plain = f"{_ALPHANUMERIC}(?:(?!{suffix})(?:{_ALPHANUMERIC}|{_JOINER})){{0,999}}"
        # "Mr." may touch the next word, but "e-mail" must not match the start of "e-mailed".
        whole = f"{_any_of(self.whole)}(?:(?<!{_ALPHANUMERIC})|{_END})"
        initials = (pattern for shape, pattern in _INITIALS.items() if shape in self.initials)
        stem = _either([*initials, whole, plain])
        # A stem that ends in a mark or a full stop counts as ending in a letter.
        before = {"a": r"(?<!\d)", "0": r"(?<=\d)"}
        inner = _either(
            f"{before[x[0]]}{_literal(x[1])}(?={_CLASSES[x[2]]})"
            for x in self.inner
            if re.fullmatch("[a0].[a0]", x)
        )
        leading = _either(
            f"{_literal(x[:-1], True)}(?={_CLASSES[x[-1]]})" for x in self.leading if x[-1] in "a0"
        )
        trailing = _either(
            f"{before[x[0]]}{_literal(x[1:])}{_END}" for x in self.trailing if x[0] in "a0"
        )
        return (
            f"(?:(?<!{_ALPHANUMERIC}){leading})?{stem}"
            f"(?:(?!{suffix}){inner}{stem}){{0,99}}(?:{trailing})?"
        )


def _either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns) or _NOTHING})"


def _any_of(words: Iterable[str], ignore_case: bool = False) -> str:
    """Match the longest of the words. Those with one first character share a branch, for speed."""
    endings = defaultdict(list)
    for word in sorted(words, key=lambda word: (-len(word), word)):
        endings[_literal(word[0], ignore_case)].append(_literal(word[1:], ignore_case))
    return _either(f"{first}(?:{'|'.join(rest)})" for first, rest in sorted(endings.items()))


def _literal(text: str, ignore_case: bool = False) -> str:
    def one(character: str) -> str:
        upper = character.upper()
        if character in "'\u2019":
            return _APOSTROPHE
        if ignore_case and upper != character and len(upper) == 1:
            return f"[{character}{upper}]"
        return character if character.isalnum() else rf"\x{{{ord(character):x}}}"

    return "".join(map(one, text))
