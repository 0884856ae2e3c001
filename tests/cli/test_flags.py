"""The same thing has the same flag in every command."""

import re

import pytest

import modeling_elmo
from modeling_elmo.cli.main import COMMANDS, main
from modeling_elmo.flags import Parser
from modeling_elmo.training.recipes import with_recipe


def output_of(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 0
    return capsys.readouterr().out


def parsed(command, line):
    COMMANDS[command].add_arguments(parser := Parser())
    return parser.parse(line.split())


def test_the_version(capsys):
    assert output_of(capsys, "--version") == f"elmo {modeling_elmo.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_one_name_for_each_thing(command, capsys):
    shown = set(re.findall(r"(?m)^  --(\S+)", output_of(capsys, command, "--help")))
    assert shown
    assert not [name for name in shown if re.search("-|per_device|use_cpu|_or_path|fp?16$", name)]
    if command not in ("convert", "export", "env"):
        assert {"model", "revision", "device"} <= shown


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("--per-device-train-batch-size 3", "--batch_size 3"),
        ("--per_device_eval_batch_size 3", "--eval_batch_size 3"),
        ("--model_name_or_path m", "--model m"),
        ("--use_cpu", "--device cpu"),
        ("--fp16", "--precision fp16"),
    ],
)
def test_a_released_flag_means_what_its_new_name_does(old, new):
    def settings(flags):
        given = parsed("pretrain", f"--output_dir out {flags}").given
        found = vars(with_recipe("wikitext2-gpu", given))
        return {name: found[name] for name in found.keys() - {"use_cpu", "fp16"}}

    assert settings(old) == settings(new) != settings("")


def test_a_switch_turns_off_what_a_recipe_sets(tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("dataset_name: a/b\noutput_dir: out\nbf16: true\nstreaming: true\n")
    for flags, expected in (
        ("", ("bf16", True)),
        ("--no-bf16 --no_streaming", (None, False)),
        ("--precision fp32", ("fp32", True)),
    ):
        arguments = with_recipe(str(recipe), parsed("pretrain", flags).given)
        assert (arguments.precision, arguments.streaming) == expected
