"""Which columns of a table, or fields of a JSON object, hold a task's texts and its label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from ...model.errors import InputError
from ..formats.tables import ColumnError, choose_columns

Names = Sequence[tuple[str, ...]]  # alternatives, each with one column name or a pair of them
RESIDUES_COLUMN = "sequence"  # A tagger reads this as residues, if there is no column of words.


def _parse_names(names: str) -> Names:
    return [tuple(part.split("+")) for part in names.split(",")]


_TEXTS = {
    "token": _parse_names("tokens,words,token,word,form"),
    "text": _parse_names("text,sentence,review,tweet,content,document,sequence,tokens,words"),
    "pair": _parse_names(
        "sentence1+sentence2,sentence_a+sentence_b,text1+text2,text_a+text_b,text+text_pair,"
        "premise+hypothesis,question1+question2,question+sentence,#1 string+#2 string"
    ),
    "qa": _parse_names("question+context"),
}
_CLASSES = _parse_names("label,labels,class,category,target,sentiment,score,quality,is_duplicate")
_LABELS = {
    "token": _parse_names("labels,tags,ner_tags,pos_tags,label,tag,ner,upos,pos"),
    "text": _CLASSES,
    "pair": [*_CLASSES, ("gold_label",)],
    "qa": _parse_names("answers,answer"),
}
_EXTRAS = {"token": ("sentence_id", "sent_id", "sentence #", "sentence"), "qa": ("answer_start",)}


@dataclass(frozen=True)
class TaskColumns:
    task: str
    texts: Sequence[str] = ()
    label: str | None = None

    def __call__(self, names: list[str]) -> list[str]:
        """Pick from `names` the text columns, the label column, and any sentence id or offset."""
        texts = self.text_columns(names)
        others = [name for name in names if name not in texts]
        return texts + self.label_column(others) + self.extra_column(others)

    def label_column(self, names: list[str]) -> list[str]:
        given = [self.label] if self.label else []
        return _find(names, given, _LABELS[self.task], "label", "--label_column")

    def extra_column(self, names: list[str]) -> list[str]:
        """Return the column with a word's sentence id or an answer's offset, if there is one."""
        known = set(map(_letters, _EXTRAS.get(self.task, ())))
        return [name for name in names if _letters(name) in known][:1]

    def check_count(self) -> None:
        if self.texts and len(self.texts) != (wanted := 2 if self.task in ("pair", "qa") else 1):
            given = len(self.texts)
            raise InputError(f"--task {self.task} takes {wanted} after --column, not {given}.")

    def text_columns(self, names: list[str]) -> list[str]:
        known = _TEXTS[self.task]
        if self.task == "token" and not {name.strip().lower() for name in names} & {*chain(*known)}:
            known = [(RESIDUES_COLUMN,)]
        return _find(names, self.texts, known, "text", "--column")

    def is_header(self, line: str, needs_label: bool = True) -> bool:
        cells = {cell.strip(' "').lower() for cell in re.split("[\t,;|]", line)}
        texts = self.texts or [*chain(*_TEXTS[self.task]), RESIDUES_COLUMN]
        labels = [self.label] if self.label else [name for (name,) in _LABELS[self.task]]
        return all(
            any(name.lower() in cells and not name.isdecimal() for name in names)
            for names in ((texts, labels) if needs_label else (texts,))
        )


def _letters(name: str) -> str:
    """A spreadsheet's "Sentence ID" is `sentence_id`."""
    return re.sub(r"[\s_-]", "", name.lower())


def _find(names: list[str], given: Sequence[str], known: Names, what: str, flag: str) -> list[str]:
    present = {name.strip().lower() for name in names}
    options = [tuple(name.strip().lower() for name in given)] if given else known
    found = [columns for columns in options if present.issuperset(columns)]
    if found[:1] == [("label",)]:  # "label" wins over others such as "score" or "category".
        del found[1:]
    if len(found) > 1:
        raise ColumnError(f"it has both {found[0][0]} and {found[1][0]}. Choose with {flag}.")
    if not found:
        wanted = " and ".join(map(repr, given)) or f"the {what}'s column"
        listed = ", ".join(repr(name[:30]) for name in names[:12]) or "the rest"
        raise ColumnError(f"{wanted} is not among {listed}. Name it with {flag}, or add a header.")
    return choose_columns(names, [name.strip() for name in given] or found[0])
