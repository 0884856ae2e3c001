"""Reading JSON lines, where each is a string, a list of words, or an object that holds either."""

import json
from collections.abc import Iterator
from typing import Any

from .sentences import LineError, Sentence
from .text import NumberedLines

_DEFAULT_FIELDS = ("text", "sentence", "tokens", "words")


def json_values(lines: NumberedLines) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = "this is not JSON. Put one whole value on each line."
            raise LineError(number, problem) from error
        yield number, record


def read_json_lines(
    lines: NumberedLines, field: str | None, id_field: str | None
) -> Iterator[Sentence]:
    for number, record in json_values(lines):
        content = _field(record, field, number) if field or isinstance(record, dict) else record
        is_words = isinstance(content, list) and all(isinstance(word, str) for word in content)
        if not (is_words or isinstance(content, str)):
            raise LineError(number, "the sentence is not a string or a list of strings. Mend it.")
        key = None if id_field is None else _field(record, id_field, number)
        if id_field is not None and (type(key) not in (str, int) or key == ""):
            raise LineError(number, f"{id_field} must be a whole number or a name. Mend it.")
        yield Sentence(number, content, None if key is None else str(key))


def _field(record: Any, field: str | None, number: int) -> Any:
    names = list(record) if isinstance(record, dict) else []
    if field in names:
        return record[field]
    wanted = _DEFAULT_FIELDS if field is None else (field.lower(),)
    found = [name for name in names if name.lower() in wanted]
    if len(found) == 1:
        return record[found[0]]
    if found:
        raise LineError(number, f"it has both {found[0]} and {found[1]}. Choose with --column.")
    hint = "Name the sentence's with --column." if field is None else "Add it, or name another."
    raise LineError(number, f"it has no field {' or '.join(wanted)}. {hint}")
