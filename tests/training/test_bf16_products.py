"""On a processor without bf16, these run the same bf16 products in PyTorch's slower code."""

import pytest
import torch

from modeling_elmo import ElmoConfig, ElmoForLanguageModeling, ElmoTokenizer
from modeling_elmo.ops.cpu import bf16_products
from tests.support.models import SMALL, story_lines
from tests.support.runs import perplexities, pretrain, stored_weights

FLAGS = "bf16_products", "no_bf16_products"


@pytest.fixture(autouse=True)
def _for_every_product(compiler, monkeypatch):
    monkeypatch.setattr(bf16_products, "cpu_features", lambda: ("avx512bf16",))
    monkeypatch.setattr(bf16_products, "_MIN_SIDE", 1)
    monkeypatch.setattr(bf16_products, "_MIN_MULTIPLICATIONS", 1)


def test_the_loss_and_gradients_are_near_the_plain_ones():
    lines = story_lines(8, seed=0)
    tokenizer = ElmoTokenizer(" ".join(lines).split())
    config = ElmoConfig(**{**SMALL, "dropout": 0.0}, vocab_size=len(tokenizer))
    model = ElmoForLanguageModeling(config)
    batch = tokenizer(lines, padding=True, return_tensors="pt")
    weights = [w for name, w in model.named_parameters() if "scalar_mix" not in name]

    def run(implementation):
        model.set_implementation(implementation)
        with bf16_products.allow_bf16_products(True):
            loss = model(**batch, labels=batch["input_ids"]).loss
            return [loss, *torch.autograd.grad(loss, weights)]

    errors = [(a - b).norm() / b.norm() for a, b in zip(run("auto"), run("plain"), strict=True)]
    assert 1e-3 < max(errors) < 0.05


def test_turning_them_off_gives_the_run_of_another_processor(elmo, stories, tmp_path, monkeypatch):
    text = stories / "train.txt"
    for flag in FLAGS:
        pretrain(elmo, text, tmp_path / flag, "--max_steps=10", f"--{flag}")
    monkeypatch.setattr(bf16_products, "cpu_features", tuple)
    pretrain(elmo, text, tmp_path / "other", "--max_steps=10")
    rounded, exact, other = (stored_weights(tmp_path / x) for x in (*FLAGS, "other"))
    assert rounded != exact == other
    ours, theirs = (perplexities(elmo, text, tmp_path / name) for name in FLAGS)
    assert ours == pytest.approx(theirs, rel=0.02)
