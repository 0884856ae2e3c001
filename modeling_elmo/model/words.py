"""What a word is: the markers, and the rules that cut raw text into words."""

from functools import cache

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from .errors import InputError
from .samples import without_surrogates

PAD, BOS, EOS, UNK = MARKERS = ("<PAD>", "<S>", "</S>", "<UNK>")
PAD_ID, BOS_ID, EOS_ID, UNK_ID = range(len(MARKERS))  # every vocabulary starts with the markers

_VISIBLE = r"[^\s\x{1c}-\x{1f}]"  # everything that Python's str.split() keeps
_LETTERS = r"[\p{L}\p{M}\p{N}_\x{200c}\x{200d}]"  # joiners sit inside Persian and Indic words
_PATTERNS = {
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
SPLITTING_RULES = tuple(_PATTERNS)


@cache
def word_splitter(rule: str) -> Split:
    """The pre-tokenizer that cuts raw text by `rule`."""
    if rule not in SPLITTING_RULES:
        raise InputError(
            f"word_splitting is {rule!r}, but must be one of {', '.join(SPLITTING_RULES)}."
        )
    return Split(Regex(_PATTERNS[rule]), behavior="removed", invert=True)


def split_words(text: str, rule: str) -> list[str]:
    """The words that the tokenizer finds in raw text, as they stand there."""
    if rule == "whitespace":
        return text.split()
    return [text[start:end] for start, end in word_offsets(text, rule)]


def word_offsets(text: str, rule: str) -> list[tuple[int, int]]:
    return [span for _, span in word_splitter(rule).pre_tokenize_str(without_surrogates(text))]
