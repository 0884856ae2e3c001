"""The marker words, and the rules that split raw text into words."""

import re
import warnings
from functools import cache

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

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
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_PROTEIN = re.compile(rf"\s*[{AMINO_ACIDS}XU]{{25,}}\*?\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, and keep the text's length."""
    return _SURROGATE.sub("\ufffd", text)


@cache
def word_splitter(rule: str) -> Split:
    """Return the pre-tokenizer that splits raw text by `rule`."""
    if rule not in SPLITTING_RULES:
        raise InputError(
            f"word_splitting is {rule!r}, but must be one of {', '.join(SPLITTING_RULES)}."
        )
    return Split(Regex(PATTERNS[rule]), behavior="removed", invert=True)


def split_words(text: str, rule: str) -> list[str]:
    """Return the words that the tokenizer finds in raw text, exactly as they are written."""
    warn_if_protein(text, rule)
    if rule == "whitespace":
        return text.split()
    return [text[start:end] for start, end in word_offsets(text, rule)]


def warn_if_protein(text: object, rule: str) -> None:
    """A checkpoint's files do not always tell that it is a protein model."""
    if rule != "character" and isinstance(text, str) and _PROTEIN.fullmatch(text):
        warnings.warn(
            "A text looks like a protein, but is read as one word. For a protein model, set "
            "word_splitting to character, or save that with `elmo convert --word_splitting`.",
            stacklevel=1,
        )


def word_offsets(text: str, rule: str) -> list[tuple[int, int]]:
    return [span for _, span in word_splitter(rule).pre_tokenize_str(without_surrogates(text))]
