"""Reading questions and answers, from SQuAD's JSON file or from rows as `datasets` makes them."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..formats.sentences import LineError
from ..formats.text import NumberedLines
from .examples import Answer, Example, checked_text

Built = TypeVar("Built")

_QUESTION = re.compile(r'"question"\s*:')  # Only keys match: in a string, quotes are escaped.


def read_squad(lines: NumberedLines) -> Iterator[Example]:
    def build(line: int, entry: Any, context: Any) -> Example:
        return question_example(line, entry["question"], context, entry["answers"])

    return squad_questions(lines, build)


def squad_questions(
    lines: NumberedLines, build: Callable[[int, Any, Any], Built]
) -> Iterator[Built]:
    """Yield `build(line, entry, context)` for each entry of the file's `qas`."""
    numbered = list(lines)
    try:
        document = json.loads("\n".join(line for _, line in numbered))
    except (ValueError, RecursionError) as error:
        raise LineError(getattr(error, "lineno", 1), "this is not JSON. Mend it.") from error
    # The parser gives no positions, but it meets the questions in the file's order.
    question_lines = (number for number, line in numbered for _ in _QUESTION.finditer(line))
    line = 1
    try:
        for article in document["data"]:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    line = next(question_lines, line)
                    yield build(line, entry, paragraph["context"])
    except (KeyError, TypeError) as error:
        layout = "data, paragraphs with a context, and qas with a question and answers"
        raise LineError(line, f"from here on this is not SQuAD's layout. Give {layout}.") from error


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
