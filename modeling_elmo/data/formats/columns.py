"""Which columns of a table, or fields of a JSON object, hold the texts and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...model.errors import InputError

ONE_WORD = ("token", "word", "form")
WORDS = ("tokens", "words", *ONE_WORD)
RESIDUES = ("sequence", "seq")
TAGS = ("labels", "tags", "ner_tags", "pos_tags", "label", "tag", "ner", "upos", "pos")

# These are the usual names of columns, in the form that `Layout` takes.
TEXTS, RARER_TEXTS = "text,sentence,tokens,words", "review,tweet,content,document,sequence,seq"
MRPC_PAIRS, QUESTIONS = "sentence1+sentence2,#1 string+#2 string", "question+context"
PAIRS = (
    "sentence_a+sentence_b,text1+text2,text_a+text_b,text+text_pair,premise+hypothesis,"
    "question1+question2,question+sentence"
)
CLASSES = "label,labels,class,category,target,sentiment,score,quality,is_duplicate"
_ANY_TEXT = TEXTS, f"sequence,{MRPC_PAIRS}", f"{RARER_TEXTS},{PAIRS},{QUESTIONS}", ",".join(WORDS)
_TEXT_NAMES = {*re.split("[,+]", ",".join(_ANY_TEXT))} - {"question", "context"}
_LABEL_NAMES = {*TAGS, *CLASSES.split(","), "ner_tag", "pos_tag", "gold_label", "answers", "answer"}


@dataclass(frozen=True)
class Layout:
    """Where a task's files keep the texts and the label.

    A group of names is a string such as "text,sentence", with a plus between a pair's two columns.
    The first group that a file has a name of decides. Two names of one group are ambiguous.
    """

    texts: tuple[str, ...]  # groups of names
    labels: tuple[str, ...]  # groups of names
    formats: tuple[str, ...] = ()  # Every kind of table is read, and these formats too.
    labels_words: bool = False  # Whether each word has a label, and not the whole example.
    has_label_sets: bool = True  # Whether the label of a whole example may be several names.

    @cached_property
    def num_texts(self) -> int:
        return len(_alternatives(self.texts[0])[0])


class ColumnError(Exception):
    """A problem with the columns, and how to fix it. The caller adds the file and the line."""


def plain(name: str) -> str:
    return name.strip().lower()


@dataclass(frozen=True)
class Columns:
    """What a command wants of a file. A column is given by its name or its number from 1."""

    layout: Layout | None = None  # None means any text.
    texts: Sequence[str] = ()
    label: str | None = None
    is_labelled: bool = False

    def __post_init__(self) -> None:
        if self.layout and self.texts and len(self.texts) != (wanted := self.layout.num_texts):
            raise InputError(f"This task takes {wanted} after --column, not {len(self.texts)}.")

    @property
    def has_pairs(self) -> bool:
        return self.layout is not None and self.layout.num_texts == 2

    @property
    def labels_words(self) -> bool:
        return self.layout is not None and self.layout.labels_words

    @property
    def may_label_words(self) -> bool:
        return self.layout is None or self.layout.labels_words

    @property
    def are_numbered(self) -> bool:
        return bool(self.texts) and all(name.isdecimal() for name in self.texts)

    def pick(self, names: Sequence[str]) -> list[str]:
        """Return the texts' columns, and then the label's if one is wanted."""
        texts = self.text_columns(names)
        return [*texts, self.label_column(names, texts)] if self.is_labelled else texts

    def usual_names(self) -> list[str]:
        """Return names that `pick` would find."""
        assert self.layout is not None
        label = self.label or _alternatives(self.layout.labels[0])[0][0]
        return [
            *(self.texts or _alternatives(self.layout.texts[0])[0]),
            *[label] * self.is_labelled,
        ]

    def text_columns(self, names: Sequence[str]) -> list[str]:
        if self.texts:
            return [given_column(names, name, "--column") for name in self.texts]
        return _known(names, self.layout.texts if self.layout else _ANY_TEXT, "text", "--column")

    def label_column(self, names: Sequence[str], texts: Sequence[str]) -> str:
        if self.label is None:
            others = [name for name in names if name not in texts]
            return _known(
                others, self.layout.labels if self.layout else (), "label", "--label_column"
            )[0]
        if (found := given_column(names, self.label, "--label_column")) in texts:
            raise ColumnError(f"{found!r} is the text. Name another with --label_column.")
        return found

    def names_a_text(self, cells: Sequence[str]) -> bool:
        found = set(map(plain, cells))
        if self.texts and not self.are_numbered:
            return not found.isdisjoint(map(plain, self.texts))
        groups = QUESTIONS, *(self.layout.texts if self.layout else ())
        has_others = any(map(found.issuperset, _alternatives(",".join(groups))))
        return has_others or not found.isdisjoint(_TEXT_NAMES)

    def is_clearly_header(self, cells: Sequence[str]) -> bool:
        """Whether two cells are columns' names. One may be chance, as "text" is also a word."""
        known = _TEXT_NAMES | _LABEL_NAMES | {"question", "context"}
        if self.layout:
            known |= set(re.split("[,+]", ",".join(self.layout.texts + self.layout.labels)))
        given = {plain(name) for name in (*self.texts, self.label or "0") if not name.isdecimal()}
        found = {name for name in map(plain, cells) if name in known | given or is_id(name)}
        return self.names_a_text(cells) and len(found) > 1


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(sent(ence)?|.*[\W_])?(id|idx|index|#)", plain(name)))


def given_column(names: Sequence[str], given: str, flag: str) -> str:
    found = [name for name in names if name == given] or [
        name for name in names if plain(name) == plain(given)
    ]
    if not found and given.isdecimal():
        found = list(names[int(given) - 1 : int(given)])
    if not found:
        raise _not_among(names, f"the column {given!r}", flag)
    if found.count(found[-1]) > 1:
        raise ColumnError(f"two columns are called {found[-1]!r}. Rename one.")
    return found[-1]


def _alternatives(group: str) -> list[list[str]]:
    return [names.split("+") for names in group.split(",")]


def _known(names: Sequence[str], groups: Sequence[str], what: str, flag: str) -> list[str]:
    present = set(map(plain, names))
    for group in groups:
        found = [columns for columns in _alternatives(group) if present.issuperset(columns)]
        if len(found) > 1:
            raise ColumnError(f"it has both {found[0][0]} and {found[1][0]}. Choose with {flag}.")
        if found:
            return [given_column(names, name, flag) for name in found[0]]
    raise _not_among(names, f"the {what}'s column", flag)


def _not_among(names: Sequence[str], what: str, flag: str) -> ColumnError:
    listed = ", ".join(repr(name[:30]) for name in names[:12]) or "the rest"
    return ColumnError(
        f"{what} is not among {listed}. Name it with {flag}, or give its number from 1."
    )
