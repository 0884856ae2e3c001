"""The error that the user can fix."""

import importlib.util


class InputError(ValueError):
    """Raised for a bad argument or file. The message names the cause and the cure.

    Examples:
        >>> from modeling_elmo import ElmoConfig, InputError
        >>> try:
        ...     ElmoConfig(dropout=2.0)
        ... except InputError as error:
        ...     print(error)
        dropout is 2.0, but must be at least 0 and below 1.
    """


def require_extra(extra: str, module: str, what: str) -> None:
    """Raise an error that names the extra, if the `module` that `what` needs is missing."""
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f'{what} needs the {extra} extra. In a clone of modeling_elmo: pip install ".[{extra}]"'
        )
