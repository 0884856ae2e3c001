"""Which columns of a table, or fields of a JSON object, hold a task's texts and its label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..formats.tables import ColumnError, choose_columns

Usual = Sequence[tuple[str, ...]]


def _each(names: str) -> Usual:
    return [tuple(part.split("+")) for part in names.split(",")]


_TEXTS = {
    "token": _each("tokens,words,token,word,form"),
    "text": _each("text,sentence,review,tweet,content,document,sequence,tokens,words"),
    "pair": _each(
        "sentence1+sentence2,sentence_a+sentence_b,text1+text2,text_a+text_b,text+text_pair,"
        "premise+hypothesis,question1+question2,question+sentence,#1 string+#2 string"
    ),
    "qa": _each("question+context"),
}
_CLASSES = _each("label,labels,class,category,target,sentiment,score,quality,is_duplicate")
_LABELS = {
    "token": _each("labels,tags,ner_tags,pos_tags,label,tag,ner,upos,pos"),
    "text": _CLASSES,
    "pair": [*_CLASSES, ("gold_label",)],
    "qa": _each("answers,answer"),
}
_EXTRAS = {"token": ("sentence_id", "sent_id", "sentence #", "sentence"), "qa": ("answer_start",)}


@dataclass(frozen=True)
class TaskColumns:
    task: str
    texts: Sequence[str] = ()
    label: str | None = None

    def __call__(self, names: list[str]) -> list[str]:
        """The texts' columns, the label's, and any sentence id or offset, as spelled there."""
        given_label = [self.label] if self.label else []
        texts = _find(names, self.texts, _TEXTS[self.task], "text", "--column")
        others = [name for name in names if name not in texts]
        label = _find(others, given_label, _LABELS[self.task], "label", "--label_column")
        extras = [name for name in others if name.strip().lower() in _EXTRAS.get(self.task, ())]
        return texts + label + extras[:1]

    def is_header(self, line: str) -> bool:
        cells = {cell.strip(' "').lower() for cell in re.split("[\t,;|]", line)}
        texts = self.texts or [name for names in _TEXTS[self.task] for name in names]
        labels = [self.label] if self.label else [name for (name,) in _LABELS[self.task]]
        return all(
            any(name.lower() in cells and not name.isdecimal() for name in names)
            for names in (texts, labels)
        )


def _find(names: list[str], given: Sequence[str], usual: Usual, what: str, flag: str) -> list[str]:
    present = {name.strip().lower() for name in names}
    options = [tuple(name.strip().lower() for name in given)] if given else usual
    found = [columns for columns in options if present.issuperset(columns)]
    if found[:1] == [("label",)]:  # beside a score or a category, it is still plainly the label
        del found[1:]
    if len(found) > 1:
        raise ColumnError(f"it has both {found[0][0]} and {found[1][0]}. Choose with {flag}.")
    if not found:
        wanted = " and ".join(map(repr, given)) or f"the {what}'s column"
        there = ", ".join(repr(name[:30]) for name in names[:12]) or "the rest"
        raise ColumnError(f"{wanted} is not among {there}. Name it with {flag}, or add a header.")
    return choose_columns(names, [name.strip() for name in given] or found[0])
