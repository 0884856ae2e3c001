"""The marker words, and the rules that split raw text into words."""

import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from .conventions import Conventions
from .errors import InputError

PAD, BOS, EOS, UNK = MARKERS = ("<PAD>", "<S>", "</S>", "<UNK>")
PAD_ID, BOS_ID, EOS_ID, UNK_ID = range(len(MARKERS))  # Every vocabulary starts with the markers.

_VISIBLE = r"[^\s\x{1c}-\x{1f}]"  # This is all that Python's str.split() keeps.
_LETTERS = r"[\p{L}\p{M}\p{N}_\x{200c}\x{200d}]"  # Persian and Indic words have joiners inside.
PATTERNS = {
    "punctuation": "|".join(
        [
            # The published English models were trained on "don 't" and "It 's".
            rf"(?<={_LETTERS})['\x{{2019}}]\p{{L}}{_LETTERS}*",
            # The point and the comma of "3,000.50" are not punctuation.
            rf"{_LETTERS}+(?:(?<=\d)[.,](?=\d){_LETTERS}+)*",
            rf"{_VISIBLE}\p{{M}}*",
        ]
    ),
    "whitespace": f"{_VISIBLE}+",
    "character": _VISIBLE,
}
SPLITTING_RULES = tuple(PATTERNS)
Rule = str | Conventions  # one of those names, or what a fine-tuned model learned from its words
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_PROTEIN = re.compile(rf"\s*[{AMINO_ACIDS}XU]{{25,}}\*?\s*")
_SEQUENCE = re.compile(  # Short words in capitals often have the rare letters B, J, O, U and Z.
    rf"\s*([{AMINO_ACIDS}X]{{3,}}|[A-Z]{{25,}}|[{AMINO_ACIDS.lower()}xu]{{25,}})\*?\s*"
)
# A tokenizer has this option if nothing told whether its model reads text or proteins.
ASSUMED_RULE = "word_splitting_is_assumed"
_PART_CHARACTERS = 65_536  # The splitter needs hundreds of bytes for each word of its input.
_SUFFIX = re.compile("['\u2019].")
_CHARACTER_SET = re.compile(r"\[[^]]*]|\\[pPx]\{\w+}|\\[sd]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, and keep the text's length."""
    return _SURROGATE.sub("\ufffd", text)


def rule_of(tokenizer: Any) -> Rule:
    """A tokenizer that runs a folder's own older code has only its rule's name."""
    return getattr(tokenizer, "splitting_rule", tokenizer.word_splitting)


def pattern_of(rule: Rule) -> str:
    """Return the regular expression whose matches are the words."""
    if hasattr(rule, "pattern"):  # A saved model's own code has a class of its own.
        return rule.pattern
    if rule not in SPLITTING_RULES:
        raise InputError(
            f"word_splitting is {rule!r}, but must be one of {', '.join(SPLITTING_RULES)}."
        )
    return PATTERNS[rule]


def word_splitter(rule: Rule) -> Split:
    """Return the pre-tokenizer that splits raw text by `rule`."""
    return pattern_splitter(pattern_of(rule))


@lru_cache(maxsize=16)
def pattern_splitter(pattern: str) -> Split:
    return Split(Regex(pattern), behavior="removed", invert=True)


@lru_cache(maxsize=16)
def _ascii_splitter(pattern: str) -> re.Pattern[str]:
    """Return the same expression for ASCII text, which Python's `re` splits several times faster.

    `re` has no Unicode categories, so each set of characters is replaced by its ASCII members.
    """

    @cache
    def members(characters: str) -> str:
        found = pattern_splitter(characters).pre_tokenize_str("".join(map(chr, range(128))))
        return f"[{''.join(re.escape(text) for text, _ in found)}\u0100]"  # It may not be empty.

    return re.compile(_CHARACTER_SET.sub(lambda match: members(match[0]), pattern))


def split_words(text: str, rule: Rule) -> list[str]:
    """Return the words that the tokenizer finds in raw text, exactly as they are written."""
    warn_if_protein(text, rule)
    if rule == "whitespace":
        return text.split()
    return [text[start:end] for start, end in lazy_offsets(text, rule)]


def warn_if_protein(text: object, rule: Rule) -> None:
    """One protein among a text model's sentences is one word, which is right, but may surprise."""
    if rule != "character" and isinstance(text, str) and _PROTEIN.fullmatch(text):
        warnings.warn(
            "A text looks like a protein, but is read as one word. For a protein model, set "
            "word_splitting to character, or save that with `elmo convert --word_splitting`.",
            stacklevel=1,
        )


def refuse_proteins(texts: Iterable[object]) -> None:
    """Raise if most of the raw texts are sequences of amino acids, for a rule that nobody chose."""
    raw = [text for text in texts if isinstance(text, str) and text.strip()]
    lengths = [len(match[1]) for match in map(_SEQUENCE.fullmatch, raw) if match]
    if 2 * len(lengths) > len(raw) and (max(lengths) >= 25 or sum(lengths) >= 50):
        raise InputError(
            "These texts look like proteins, and each would be read as one word. For a protein "
            'model, pass --word_splitting character, or word_splitting="character" to Embedder or '
            "import_checkpoint. Otherwise pass punctuation or whitespace."
        )


def word_offsets(text: str, rule: Rule) -> list[tuple[int, int]]:
    return list(lazy_offsets(text, rule))


def lazy_words(text: str, rule: Rule) -> Iterator[str]:
    """Yield what `split_words` returns. Some corpora are one huge line."""
    if len(text) <= _PART_CHARACTERS:
        return iter(split_words(text, rule))
    return (text[start:end] for start, end in lazy_offsets(text, rule))


def lazy_offsets(text: str, rule: Rule) -> Iterator[tuple[int, int]]:
    # A long dictionary would take `re` too long to compile.
    if text.isascii() and not getattr(rule, "dictionary", None):
        return map(re.Match.span, _ascii_splitter(pattern_of(rule)).finditer(text))
    return _unicode_offsets(text, rule)


def _unicode_offsets(text: str, rule: Rule) -> Iterator[tuple[int, int]]:
    """Split the text a part at a time."""
    splitter, first, size = word_splitter(rule), 0, _PART_CHARACTERS
    while True:
        found = splitter.pre_tokenize_str(without_surrogates(text[first : first + size]))
        spans = [(first + start, first + end) for _, (start, end) in found]
        if first + size >= len(text):
            yield from spans
            return
        # The cut changes nothing before the last space. Without one, it may have changed the last
        # few words, and "'t" is a word only after another.
        spaced = (n for n in range(len(spans) - 1, 0, -1) if text[spans[n][0] - 1].isspace())
        others = (n for n in range(len(found) - 16, 0, -1) if not _SUFFIX.match(found[n][0]))
        if kept := next(chain(spaced, others), 0):
            yield from spans[:kept]
            first, size = spans[kept][0], _PART_CHARACTERS
        elif spans:
            size *= 2
        else:
            first += size
