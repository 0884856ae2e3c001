"""Lists in a CSV file's cells, as JSON, Python or, in `datasets`, NumPy prints them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from .records import LineError

_VALUE = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?[0-9][0-9.]*(?:e[-+]?[0-9]+)?|True|False"""
# NumPy puts no commas between the items, and may name each one's type.
_ITEM = re.compile(rf"\s*(?:np\.\w+\()?({_VALUE})\)?(?:\s*,|\s+|(?=\]))")


def as_list(cell: object) -> list[Any] | None:
    """Return the list that a cell prints, or None if it is anything else."""
    if not (isinstance(cell, str) and (cell := cell.strip())[:1] + cell[-1:] == "[]"):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    items, end = [], 1
    while match := _ITEM.match(cell, end):
        items.append(match[1])
        end = match.end()
    return _evaluated(f"[{','.join(items)}]") if cell[end:].strip() == "]" else None


def as_literal(line: int, cell: str) -> Any:
    """Return the list or dict that a cell must print."""
    if (found := as_list(cell)) is not None:
        return found
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if repr(found := _evaluated(cell)) == cell:  # NumPy's ['a' 'b'] would parse as ['ab'].
        return found
    raise LineError(line, f"{cell[:40]!r} is not a whole list. Save the file as JSON lines.")


def _evaluated(text: str) -> Any:
    errors = ValueError, TypeError, SyntaxError, MemoryError, RecursionError
    with suppress(*errors), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about unknown escapes.
        return ast.literal_eval(text)
    return None
