"""Every public name, argument, flag and weight name of release 0.1.0 is still there.

The fixture was written by that release's own code, and is never regenerated.
"""

import inspect
import itertools
import json
import pkgutil
import re

import pytest

import modeling_elmo
from modeling_elmo import ElmoConfig
from modeling_elmo.cli.main import COMMANDS, main
from tests.support.processes import ROOT

RELEASED = json.loads((ROOT / "tests/fixtures/interface-0.1.0.json").read_text())


@pytest.mark.parametrize(
    "owner", sorted({re.match(r".*:\w+", name)[0] for name in RELEASED["names"]})
)
def test_every_released_call_is_still_valid(owner):
    for name, old in RELEASED["names"].items():
        if not f"{name}.".startswith(f"{owner}."):
            continue
        found = pkgutil.resolve_name(name)
        if old is None:  # It is a class or a property.
            continue
        new = inspect.signature(found).parameters
        for position, (argument, kind, default) in enumerate(old):
            if kind.startswith("VAR_"):
                assert kind in [each.kind.name for each in new.values()], (name, argument)
                continue
            if kind == "POSITIONAL_OR_KEYWORD":
                assert list(new)[position] == argument, name
                assert new[argument].kind.name == kind, (name, argument)
            assert default in (None, repr(new[argument].default)), (name, argument)
        for argument in new.keys() - {each[0] for each in old}:
            is_optional = new[argument].default is not inspect.Parameter.empty
            assert is_optional or new[argument].kind.name.startswith("VAR_"), (name, argument)


def test_every_option_has_its_released_default():
    config = ElmoConfig()
    assert {name: getattr(config, name) for name in RELEASED["config"]} == RELEASED["config"]


@pytest.mark.parametrize("model", RELEASED["models"], ids=lambda model: model["class"])
def test_every_weight_has_its_released_name_and_shape(model):
    weights = getattr(modeling_elmo, model["class"])(ElmoConfig(**model["options"])).state_dict()
    assert {name: list(weight.shape) for name, weight in weights.items()} == model["weights"]


def spellings(flag):
    """The release took any mixture of hyphens and underscores."""
    first, *rest = re.split("[-_]", flag[2:])
    for separators in itertools.product("-_", repeat=len(rest)):
        yield f"--{first}" + "".join(map(str.__add__, separators, rest))


def values_for(declared):
    if declared["nargs"] == 0:
        return [[]]
    value = "0.5" if declared["type"] == "float" else "1"
    count = 2 if declared["nargs"] == "+" else 1
    return [[each] * count for each in declared["choices"] or [value]]


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_released_flag_is_taken_in_every_spelling(command, monkeypatch):
    calls = []
    monkeypatch.setattr(COMMANDS[command], "run", calls.append)
    flags = RELEASED["commands"][command]
    needed = ["x" for name in flags if not name.startswith("-")]
    for name, declared in flags.items():
        if name.startswith("-") and declared["required"]:
            needed += [name, *values_for(declared)[0]]
    for name, declared in flags.items():
        for values in values_for(declared) if name.startswith("-") else ():
            calls.clear()
            for spelling in spellings(name):
                assert main([command, *needed, spelling, *values]) == 0
            assert len(calls) == len(list(spellings(name)))
            assert all(vars(call) == vars(calls[0]) for call in calls), name
