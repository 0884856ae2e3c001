import json
import random

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from modeling_elmo.evaluation.window_scorer import WindowScorer
from tests.support.models import SMALL, SMALL_FLAGS
from tests.support.processes import ROOT, launch_two


def pretrain(elmo, train_file, output_dir, *flags):
    files = ["--train_file", train_file, "--output_dir", output_dir]
    status, output, error = elmo("pretrain", *files, *SMALL_FLAGS, *flags)
    assert status == 0, error
    return output


def perplexities(elmo, file, model, *flags):
    figures = json.loads(elmo("evaluate", file, "--model", model, "--json", *flags)[1])
    return figures["forward_perplexity"], figures["backward_perplexity"]


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_training_learns_and_its_card_tells_the_truth(elmo, trained, stories):
    forward, backward = perplexities(elmo, stories / "valid.txt", trained)
    assert (
        max(forward, backward, *perplexities(elmo, stories / "valid.txt", trained, "--reset_state"))
        < 2.5
    )
    card = (trained / "README.md").read_text()
    assert f"- forward perplexity: `{round(forward, 3)}`" in card
    assert f"- backward perplexity: `{round(backward, 3)}`" in card
    assert f"- words read: `{len((stories / 'train.txt').read_text().split())}`" in card
    assert "- steps: `120`" in card
    assert "- steps: `100`" in (trained / "checkpoint-100/README.md").read_text()
    assert str(stories) not in card + (trained / "config.json").read_text()


@pytest.mark.parametrize("subfolder", ["", "checkpoint-100"])
def test_the_output_is_a_whole_model_folder(trained, subfolder):
    _, report = AutoModel.from_pretrained(trained / subfolder, output_loading_info=True)
    assert not any(report.values())
    tokenizer = AutoTokenizer.from_pretrained(trained / subfolder)
    assert tokenizer.tokenize("cat heldout") == ["cat", "<UNK>"]


def test_a_seed_fixes_the_weights_and_progress_is_shown(elmo, stories, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        output = pretrain(
            elmo, stories / "train.txt", tmp_path / name, "--max_steps=3", f"--seed={seed}"
        )
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    (line,) = (line for line in output.splitlines() if "step 3:" in line)
    for word in ("forward loss", "backward loss"):
        assert word in line
    assert line.count("accuracy") == line.count("perplexity") == 2


def test_independent_random_words_cannot_be_predicted(elmo, tmp_path):
    draw = random.Random(0)
    vocabulary = [f"w{index}" for index in range(20)]
    for name, count in (("train", 300), ("test", 30)):
        lines = (" ".join(draw.choices(vocabulary, k=100)) for _ in range(count))
        (tmp_path / name).write_text("\n".join(lines))
    # The settings with which `trained` learns its stories.
    pretrain(
        elmo, tmp_path / "train", tmp_path / "model", "--max_steps=120", "--learning_rate=0.02"
    )
    chance = 20 ** (100 / 101)  # even if every end marker were certain
    for flags in ([], ["--reset_state"]):
        for perplexity in perplexities(elmo, tmp_path / "test", tmp_path / "model", *flags):
            assert chance < perplexity < 1.2 * chance


def test_other_architectures_and_splitting_rules_train(elmo, tmp_path):
    (tmp_path / "text").write_text("银行利率\n银行\n", "utf-8")
    options = {**SMALL, "word_embedding_size": 6, "share_softmax": False, "cell_clip": None}
    flags = ["--word_splitting=character", "--spelling=characters", "--num_train_epochs=2"]
    pretrain(
        elmo, tmp_path / "text", tmp_path / "m", f"--config_overrides={json.dumps(options)}", *flags
    )
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "m")
    assert (len(model.softmaxes), model.config.vocab_size, model.config.char_vocab_size) == (
        2,
        6,
        9,
    )
    figures = json.loads(
        elmo("evaluate", tmp_path / "text", "--model", tmp_path / "m", "--json")[1]
    )
    assert (figures["targets"], figures["unknown_words"]) == (8, 2)


@pytest.mark.parametrize("bad_steps", [1, 20])
def test_steps_with_a_non_finite_gradient_are_skipped(
    elmo, stories, tmp_path, monkeypatch, bad_steps
):
    factors, forward = iter([torch.nan] * bad_steps), WindowScorer.forward

    def spoiled(*arguments):
        sums, states = forward(*arguments)
        return sums * next(factors, 1), states

    monkeypatch.setattr(WindowScorer, "forward", spoiled)
    files = ["--train_file", stories / "train.txt", "--output_dir", tmp_path]
    status, output, error = elmo("pretrain", *files, "--max_steps=21", *SMALL_FLAGS)
    if bad_steps == 1:
        assert "1 steps were skipped" in output
        assert all(weight.isfinite().all() for weight in weights(tmp_path).values())
    else:
        assert (status, list(tmp_path.iterdir())) == (1, [])
        assert "Lower --learning_rate" in error


def test_two_processes_equal_one_with_the_doubled_batch(elmo, stories, tmp_path):
    # 81 targets in 8 rows of 10: the second window of each epoch leaves one process with nothing.
    words = (stories / "train.txt").read_text().split()[:72]
    (tmp_path / "text").write_text("\n".join(" ".join(words[i : i + 8]) for i in range(0, 72, 8)))
    # Without clipping, a gradient that is scaled wrongly cannot be hidden by it.
    flags = ["--max_steps=7", "--dropout=0", "--max_grad_norm=0"]
    pretrain(elmo, tmp_path / "text", tmp_path / "start", *flags, "--learning_rate=0")
    pretrain(elmo, tmp_path / "text", tmp_path / "one", *flags)

    output = launch_two(
        ROOT / "scripts/pretrain.py",
        *[f"--train_file={tmp_path}/text", f"--validation_file={tmp_path}/text"],
        *[f"--output_dir={tmp_path}/two", *SMALL_FLAGS, *flags, "--per_device_train_batch_size=4"],
    )
    assert "processes: 2" in output
    start, one, two = (weights(tmp_path / name) for name in ("start", "one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-5)
    assert all((one[name] - start[name]).abs().max() > 1e-3 for name in one if "mix" not in name)
