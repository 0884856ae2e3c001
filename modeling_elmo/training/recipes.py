"""Recipes are YAML files of flags for `elmo pretrain`. The command line overrides them."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from ..data.formats.records import LineError
from ..data.formats.text import all_lines
from ..flags import Parser, parse_overrides
from ..model.errors import InputError
from .arguments import TUNABLE_OPTIONS, PretrainingArguments, declare_flags

_FOLDER = Path(__file__).parents[1] / "recipes"
_SOURCE = (
    *("train_file", "dataset_name", "dataset_config_name", "dataset_revision", "data_dir"),
    *("streaming", "train_split", "validation_split"),
)
_PRECISION, _DEVICE = ("precision", "bf16", "fp16"), ("device", "use_cpu")
# When the user gives one of these flags, the listed keys of the recipe are ignored.
_REPLACES = {
    "train_file": _SOURCE,
    "dataset_name": _SOURCE,
    "model_name_or_path": ("preset", "spelling", "revision", "tie_word_embedding"),
    "preset": ("model_name_or_path", "revision", "tie_word_embedding"),
    "num_train_epochs": ("max_steps",),
    "save_steps": ("save_strategy",),
    **dict.fromkeys(_PRECISION, _PRECISION),
    **dict.fromkeys(_DEVICE, _DEVICE),
}


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}


def with_recipe(name: str | None, flags: dict[str, Any]) -> PretrainingArguments:
    """Merge the recipe `name` (a file or a shipped one) with the flags that the user gave."""
    if name is None:
        return PretrainingArguments(**flags)
    recipe = read_recipe(_find(name))
    if "dataset_name" in recipe and flags.keys() & {"train_file", "dataset_name"}:
        recipe.pop("column", None)
    for flag in flags.keys() & _REPLACES.keys():
        recipe = {key: value for key, value in recipe.items() if key not in _REPLACES[flag]}
    options = parse_overrides(recipe.get("config_overrides", "{}"))
    if flags.keys() & {"preset", "model_name_or_path"}:  # These override the recipe's sizes.
        options = {key: value for key, value in options.items() if key in TUNABLE_OPTIONS}
    given = parse_overrides(flags.get("config_overrides", "{}"))
    recipe = {key: value for key, value in recipe.items() if key not in given}
    settings = {
        "early_stopping": False,
        **recipe,
        **flags,
        "config_overrides": json.dumps(options | given),
    }
    return PretrainingArguments(**settings)


class _RecipeLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            line, name = key.start_mark.line + 1, _flag_name(key.value)
            if name in lines:
                raise LineError(line, f"{name[:60]} is set on line {lines[name]} too. Keep one.")
            lines[name] = line
        return super().construct_mapping(node, deep)


def _flag_name(key: object) -> str:
    return str(key).lower().lstrip("-").replace("-", "_")


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load("\n".join(line for _, line in all_lines(path)), _RecipeLoader)
    except LineError as error:
        raise InputError(f"{path}, {error}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: this is not YAML. Write `flag: value` lines.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a recipe. Write `flag: value` lines.")
    declare_flags(parser := Parser())
    recipe = {}
    for key, value in content.items():
        flag = parser.flags.get(_flag_name(key))
        # A recipe says `streaming: false`, not `no_streaming`.
        if flag is None or flag.const is False:
            raise InputError(f"{path}: there is no flag {key!r}. See `elmo pretrain --help`.")
        try:
            if value is not None:
                recipe[flag.dest] = _converted(flag, value)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{path}: {key} cannot be {str(value)[:60]!r}. See `elmo pretrain --help`."
            ) from error
    return recipe


def _find(name: str) -> Path:
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    shipped = shipped_recipes()
    if (path := shipped.get(name.removeprefix("scripts/recipes/").removesuffix(".yaml"))) is None:
        raise InputError(f"{name} is not a file, or one of the recipes {', '.join(shipped)}.")
    return path


def _converted(flag: argparse.Action, value: Any) -> Any:
    if flag.dest == "config_overrides" and isinstance(value, dict):
        return json.dumps({key: _as_number(option) for key, option in value.items()})
    takes_many, choices = flag.nargs == "+", flag.choices
    values = value if takes_many and isinstance(value, list) else [value]
    kind: Any = bool if flag.nargs == 0 else flag.type or str
    for one in values:
        is_odd = isinstance(one, list | dict) or isinstance(one, bool) != (kind is bool)
        if is_odd or (choices and one not in choices):
            raise ValueError(one)
    converted = tuple(one if kind is bool else _of_type(kind, one) for one in values)
    return converted if takes_many else converted[0]


def _of_type(kind: Any, value: Any) -> Any:
    if kind is int and isinstance(number := _as_number(value), float | int) and number % 1 == 0:
        return int(number)
    # No shell reads a recipe, so none has expanded a path's "~".
    is_path = kind is Path or str(value).startswith("~/")
    return kind(os.path.expanduser(str(value)) if is_path else str(value))


def _as_number(value: Any) -> Any:
    """Convert a number such as 4e-3, which YAML parses as a string."""
    is_number = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+", value)
    if not is_number:
        return value
    return int(number) if (number := float(value)).is_integer() else number
