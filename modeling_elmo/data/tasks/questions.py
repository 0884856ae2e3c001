"""A question and its answers, as SQuAD's file or a row of `datasets` gives them."""

import re
from typing import Any

from ..formats.records import LineError
from .examples import Answer, Example, checked_text


def question_example(
    line: int, question: Any, context: Any, answers: Any, start: Any = None
) -> Example:
    """Build a question's example. An empty list of answers means that the context has none."""
    for value, what in ((question, "the question"), (context, "the context")):
        if not isinstance(checked_text(value, what, line), str):
            raise LineError(line, f"{what} is a list. Give it as one string.")
    if not isinstance(answers, dict | list):
        answers = {"text": answers, "answer_start": start}
    if isinstance(answers, dict):
        texts, starts = (_as_list(answers.get(key)) for key in ("text", "answer_start"))
        starts += [None] * len(texts)
        answers = [{"text": x, "answer_start": y} for x, y in zip(texts, starts, strict=False)]
    found = [_locate(answer, question, context, line) for answer in _as_list(answers)]
    return Example(line, [question, context], found)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


def _locate(answer: Any, question: str, context: str, line: int) -> Answer:
    """Find the answer's text nearest to its given offset, which drifts if a context is cleaned."""
    given = answer if isinstance(answer, dict) else {"text": answer}
    text, start = given.get("text"), given.get("answer_start")
    if not isinstance(text, str | int | float) or not (text := str(text).strip()):
        raise LineError(line, f"the answer to {question[:60]!r} is empty. Fill it in.")
    offsets = [match.start() for match in re.finditer(re.escape(text), context)]
    if not offsets:
        raise LineError(
            line,
            f"the answer {text[:60]!r} to {question[:60]!r} is not in its context. Copy it from "
            "there, or remove the question.",
        )
    if str(start).isdecimal():
        return Answer(text, min(offsets, key=lambda offset: abs(offset - int(str(start)))))
    whole_words = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context)
    return Answer(text, whole_words.start() if whole_words else offsets[0])
