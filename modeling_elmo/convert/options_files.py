"""Reading another tool's JSON options, with errors that name the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.formats.signatures import first_bytes, refuse_lfs_pointer
from ..model.errors import InputError


@contextmanager
def reading_options(path: Path, tool: str) -> Iterator[Any]:
    """Yield the parsed JSON. A missing key or wrong type in the block is blamed on the file."""
    refuse_lfs_pointer(path, first_bytes(path))
    try:
        options = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Download it again.") from error
    try:
        yield options
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"is not in {tool}'s form"
        raise InputError(f"{path} {cause}. Use the options published with the weights.") from error
