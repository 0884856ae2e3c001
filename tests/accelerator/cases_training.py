"""Pretraining on the simulated device: its counts, its padding, its loss scaler and resuming."""

import json

import pytest
import torch

from modeling_elmo.model.elmo import TokenEncoder
from modeling_elmo.training.pretrain import loop, run
from modeling_elmo.training.pretrain.batch_loss import BatchLoss
from modeling_elmo.training.pretrain.train_step import TrainStep
from tests.accelerator import counts
from tests.accelerator.simulation import graphs
from tests.support.runs import options, pretrain, stored_weights, weights


@pytest.fixture(autouse=True)
def _without_the_closing_sample(monkeypatch):
    """It would take most of a short run's time. `cases_commands.py` has it."""
    monkeypatch.setattr(run, "greedy_sample", lambda *_: "")


@pytest.mark.parametrize(("recipe", "launches"), [("paper", 2000), ("wikitext2-gpu", 6000)])
def test_a_training_step_launches_little_and_never_waits(recipe, launches):
    step = counts.training_step(recipe)
    assert 100 < step.launches <= launches
    assert step.waits == 0


def test_validation_launches_little():
    assert 0 < counts.validated_word().launches <= 5


@pytest.mark.parametrize(
    "flags",
    [
        [options(softmax="sampled", num_negatives=5, word_embedding_size=4), "--optim=adagrad"],
        [options(softmax="sampled", num_negatives=5, share_softmax=False), "--weight_dropout=0.2"],
        [options(softmax="adaptive", adaptive_cutoffs=[8, 12]), "--gradient_accumulation_steps=2"],
        ["--batching=sentences", "--average_last=0.5"],
    ],
)
def test_padded_steps_end_with_the_weights_of_plain_ones(
    elmo, stories, tmp_path, monkeypatch, flags
):
    flags = [*flags, "--max_steps=6", "--dropout=0", "--max_train_words=300"]
    pretrain(elmo, stories / "train.txt", tmp_path / "padded", *flags)
    monkeypatch.setattr(TrainStep, "prepare", lambda *_: None)
    pretrain(elmo, stories / "train.txt", tmp_path / "plain", *flags)
    found = weights(tmp_path / "padded"), weights(tmp_path / "plain")
    torch.testing.assert_close(*found, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    "flags",
    [
        [options(softmax="sampled", num_negatives=5, word_embedding_size=4), "--optim=adagrad"],
        [options(softmax="sampled", num_negatives=5), "--fp16", "--gradient_accumulation_steps=2"],
        [options(softmax="adaptive", adaptive_cutoffs=[8, 12]), "--weight_dropout=0.2", "--bf16"],
    ],
)
def test_replayed_steps_are_the_same(elmo, stories, tmp_path, monkeypatch, flags):
    graphs.install(monkeypatch)
    flags = [*flags, "--max_steps=5", "--dropout=0.1", "--save_steps=3", "--average_last=0.5"]
    pretrain(elmo, stories / "train.txt", tmp_path / "plain", *flags)
    assert graphs.Graph.replays == 0
    pretrain(elmo, stories / "train.txt", tmp_path / "replayed", *flags, "--cuda_graphs")
    assert graphs.Graph.replays == 4
    assert stored_weights(tmp_path / "replayed") == stored_weights(tmp_path / "plain")


@pytest.mark.parametrize("flag", ["--tf32", "--no-tf32"])
def test_only_steps_use_tf32(elmo, stories, tmp_path, monkeypatch, flag):
    seen, forward = set(), TokenEncoder.forward

    def watched(encoder, *inputs, **options):
        seen.add((encoder.training, torch.backends.cuda.matmul.allow_tf32))
        return forward(encoder, *inputs, **options)

    monkeypatch.setattr(TokenEncoder, "forward", watched)
    flags = flag, "--max_steps=2", f"--validation_file={stories}/valid.txt"
    pretrain(elmo, stories / "train.txt", tmp_path, *flags)
    assert seen == {(True, flag == "--tf32"), (False, False)}


@pytest.mark.parametrize(
    ("optim", "precision"), [("adamw", "--fp16"), ("adagrad", "--precision=fp32")]
)
def test_a_resumed_run_is_the_same(elmo, stories, tmp_path, optim, precision):
    model = options(softmax="sampled", num_negatives=5, word_embedding_size=4, dropout=0.1)
    flags = [
        model,
        precision,
        f"--optim={optim}",
        "--lr_scheduler_type=constant",
        "--warmup_steps=0",
    ]
    for folder, steps in (("whole", 5), ("cut", 2), ("cut", 5)):
        pretrain(elmo, stories / "train.txt", tmp_path / folder, *flags, f"--max_steps={steps}")
    assert stored_weights(tmp_path / "cut") == stored_weights(tmp_path / "whole")


@pytest.mark.parametrize("optim", ["adamw", "adagrad"])
def test_overflows_while_the_scaler_comes_down_are_no_divergence(
    elmo, stories, tmp_path, monkeypatch, optim
):
    forward = BatchLoss.forward
    monkeypatch.setattr(loop, "_MAX_SKIPPED_IN_A_ROW", 2)
    monkeypatch.setattr(BatchLoss, "forward", lambda *a: (forward(*a)[0] * 200, a[2]))
    flags = [options(softmax="sampled", num_negatives=5), f"--optim={optim}", "--max_steps=10"]
    pretrain(elmo, stories / "train.txt", tmp_path, *flags, "--fp16")
    assert 2 < json.loads((tmp_path / "train_results.json").read_text())["skipped_steps"] < 10
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())
