"""A command's settings as a dataclass, with a flag for each field."""

import argparse
import json
import math
from dataclasses import Field, field, fields
from typing import Any, get_args, get_origin

from .model.errors import InputError


def flag(group: str, default: Any, help: str, **checks: Any) -> Any:
    """`checks` are `least`, `most`, `below` and `choices`."""
    return field(default=default, metadata={"group": group, "help": help, **checks})


def item_type(option: "Field[Any]") -> Any:
    """The X of `X`, `X | None` or `tuple[X, ...]`."""
    return (get_args(option.type) or [option.type])[0]


def takes_many(option: "Field[Any]") -> bool:
    return get_origin(option.type) is tuple


def add_flags(parser: argparse.ArgumentParser, settings: Any) -> None:
    groups: dict[str, Any] = {}
    for option in fields(settings):
        title, description = option.metadata["group"], option.metadata["help"]
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        how: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if option.type is not bool:
            kind, choices = item_type(option), option.metadata.get("choices")
            how = {"type": kind, "choices": choices}
            how |= {} if choices else {"metavar": kind.__name__.upper()}
            how |= {"nargs": "+", "action": "extend"} if takes_many(option) else {}
            description += "" if option.default in (None, ()) else f" (default: {option.default})"
        # None stands for a flag that was not given, and so leaves a recipe's line in force.
        groups[title].add_argument(f"--{option.name}", default=None, help=description, **how)


def given_flags(arguments: argparse.Namespace, settings: Any) -> dict[str, Any]:
    return {
        option.name: tuple(value) if takes_many(option) else value
        for option in fields(settings)
        if (value := getattr(arguments, option.name)) is not None
    }


def check_ranges(settings: Any) -> None:
    for option in fields(settings):
        if "least" in option.metadata and (value := getattr(settings, option.name)) is not None:
            _check_range(option.name, value, **option.metadata)


def parse_overrides(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise InputError(
            "--config_overrides must be a JSON object, such as "
            """'{"cell_size": 512, "cell_clip": null}'."""
        )
    return options


def _check_range(
    name: str, value: float, least: float, most: float = 1e15, below: float = math.inf, **_: Any
) -> None:
    if value > most:
        raise InputError(f"--{name} is {value}, but must be at most {most:g}.")
    if value >= below:
        raise InputError(f"--{name} is {value}, but must be below {below}.")
    if not value >= least:
        wanted = "above 0" if 0 < least < 1 else f"from {least}"
        raise InputError(f"--{name} is {value}, but must be a number {wanted}.")
