"""The one error that is the user's to fix."""

import importlib.util


class InputError(ValueError):
    """Bad input. The message gives the cause and the cure, so commands print nothing else."""


def require_extra(extra: str, module: str, what: str) -> None:
    """Name the extra that `what` needs, if its `module` is not installed."""
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f'{what} needs the {extra} extra. In a clone of modeling_elmo: pip install ".[{extra}]"'
        )
