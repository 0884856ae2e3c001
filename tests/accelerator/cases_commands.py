"""Every command on the simulated device, in each precision, beside what it gives in float32."""

import json
import re
from itertools import cycle

import h5py
import pytest
import torch
from transformers import TrainingArguments

from modeling_elmo import diagnostics as checks
from modeling_elmo.cli.main import COMMANDS, main
from tests.accelerator.simulation import graphs, libraries
from tests.accelerator.simulation.device import counting
from tests.support.models import assert_same_vectors
from tests.support.runs import command, pretrain
from tests.support.tasks import records, write_records

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
TOLERANCES = {"fp32": 1e-4, "bf16": 5e-2, "fp16": 1e-2}
each_precision = pytest.mark.parametrize("precision", TOLERANCES)
READERS = {
    "evaluate": ["text", "--json"],
    "score": ["text", "--json"],
    "generate": ["the cat", "--max_new_tokens=2"],
    "substitute": ["the cat wants a _ .", "--top_k=1", "--json"],
    "explore": ["a", "text", "--overwrite"],
    "probe": ["--train_file=tags.jsonl", "--test_file=tags.jsonl"],
}


def in_fp32_and_a_half(names):
    """Both halves take the same code, and the simulation is slow, so the names alternate."""
    return [(name, x) for name, half in zip(names, cycle(HALVES)) for x in ("fp32", half)]


@pytest.fixture(scope="module")
def trained(stories):
    """For fewer steps than the usual one, as the simulation is slow."""
    flags = "--max_steps=20", "--learning_rate=0.03"
    assert main(list(map(str, command(stories / "train.txt", stories / "model", *flags)))) == 0
    return stories / "model"


@pytest.fixture(autouse=True)
def _in_a_folder_with_text(stories, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("\n".join((stories / "train.txt").read_text().split("\n")[:12]))
    write_records(tmp_path / "tags.jsonl", records("token", 20))


@pytest.fixture
def on_device(elmo):
    def run(*arguments):
        with counting() as counts:
            status, output, error = elmo(*arguments)
        assert (status, counts.launches > 50) == (0, True), error
        return output

    return run


def test_no_command_is_left_out():
    only_move_files = {"convert", "export"}
    assert {*READERS, "embed", "pretrain", "finetune", "predict", "env", *only_move_files} == set(
        COMMANDS
    )


@pytest.mark.parametrize(("name", "precision"), in_fp32_and_a_half(READERS))
def test_commands_that_read_a_model(elmo, on_device, trained, name, precision):
    def arguments(device):
        folder = [f"--output_dir={device}"] if name == "probe" else []
        return name, *READERS[name], *folder, f"--model={trained}", f"--device={device}"

    # These have no flag for it, but a program may call them under autocast.
    with torch.autocast("sim", HALVES.get(precision), precision in HALVES):
        output = on_device(*arguments("sim"))
    expected = elmo(*arguments("cpu"))[1]
    if "--json" in READERS[name]:
        numbers = [
            list(map(float, re.findall(r"\d+\.[\de-]+", text))) for text in (output, expected)
        ]
        assert numbers[0] == pytest.approx(
            numbers[1], rel=TOLERANCES[precision], abs=TOLERANCES[precision]
        )
    elif precision == "fp32" or name == "generate":
        assert output.replace("sim", "cpu") == expected


@each_precision
def test_embed(elmo, on_device, trained, precision):
    common = "embed", "text", f"--model={trained}", "--all"
    on_device(*common, "sim.hdf5", "--device=sim", f"--precision={precision}")
    elmo(*common, "cpu.hdf5")
    with h5py.File("sim.hdf5") as found, h5py.File("cpu.hdf5") as expected:
        assert_same_vectors(found["11"][:], expected["11"][:], TOLERANCES[precision])


@pytest.mark.parametrize(("kind", "precision"), in_fp32_and_a_half(["crf", "text", "qa"]))
def test_predict(elmo, on_device, task_models, tmp_path, kind, precision):
    write_records(tmp_path / "rows.jsonl", records("qa" if kind == "qa" else "text", 4))
    common = "predict", "rows.jsonl", "-", f"--model={task_models[kind]}"
    outputs = on_device(*common, "--device=sim", f"--precision={precision}"), elmo(*common)[1]
    found, expected = (json.loads(output.split("\n")[0]) for output in outputs)
    key = "scores" if kind == "crf" else "score"
    assert found[key] == pytest.approx(expected[key], abs=TOLERANCES[precision])


@pytest.mark.parametrize("precision", HALVES)  # `cases_training.py` has float32.
def test_pretrain(elmo, stories, tmp_path, precision):
    flags = ["--max_steps=30", "--learning_rate=0.02", f"--validation_file={stories}/valid.txt"]
    flags += [f"--{precision}"] * (precision in HALVES)
    assert "device: sim" in pretrain(
        elmo, stories / "train.txt", "out", *flags, "--preview_steps=30"
    )
    results = json.loads((tmp_path / "out/train_results.json").read_text())
    assert results["eval_forward_perplexity"] < 0.6 * results["eval_unigram_perplexity"]


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("token", "bf16"), ("number", "fp16"), ("pair", "fp32"), ("qa", "fp16")],
)
def test_finetune(on_device, untrained, tmp_path, monkeypatch, kind, precision):
    monkeypatch.setitem(libraries.PRECISION, "launched with", precision.replace("fp32", "no"))
    write_records(tmp_path / "train.jsonl", records(kind, 32))
    task = "text" if kind == "number" else kind
    files = "--train_file=train.jsonl", "--test_file=train.jsonl", "--output_dir=out"
    sizes = '--config_overrides={"head_size": 8}', "--per_device_train_batch_size=8"
    rates = "--num_train_epochs=3", "--learning_rate=0.01"
    output = on_device("finetune", f"--task={task}", f"--model={untrained}", *files, *sizes, *rates)
    losses = [float(loss) for loss in re.findall(r"epoch \d: loss ([\d.]+)", output)]
    assert losses[2] < losses[0]


def test_a_linear_probe(on_device, untrained, tmp_path):
    write_records(tmp_path / "train.jsonl", records("text", 40))
    files = "--train_file=train.jsonl", "--test_file=train.jsonl", "--output_dir=out"
    assert "test: accuracy 1.0" in on_device(
        "finetune", "--task=text", f"--model={untrained}", *files
    )


def test_finetune_without_a_launcher_uses_one_of_several_gpus(on_device, untrained, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 4)
    monkeypatch.setattr(torch.nn, "DataParallel", type("Refused", (), {}))
    files = "--train_file=tags.jsonl", "--output_dir=out", "--num_train_epochs=1"
    assert "epoch 1" in on_device("finetune", "--task=token", f"--model={untrained}", *files)


def test_env(on_device, monkeypatch):
    monkeypatch.setattr(checks, "_SENTENCES", 4)
    monkeypatch.setattr(checks, "_CALLS", 1)
    monkeypatch.setattr(checks, "_has_cuda_graphs", lambda device: True)
    graphs.install(monkeypatch)
    output = on_device("env", "--check", "--device=sim", "--preset=tiny")
    assert "runs on: batched PyTorch" in output
    assert re.search(r"(?m)^--cuda_graphs.* ok$", output)
    assert graphs.Graph.replays
    assert len(re.findall(r"(?m)^batched PyTorch .* ok$", output)) == 9
