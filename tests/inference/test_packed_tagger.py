"""`TaskPredictor`'s fast path for taggers, against the model itself."""

import copy

import numpy as np
import pytest
import torch

from modeling_elmo import TaskPredictor
from modeling_elmo.inference import word_cache
from modeling_elmo.loading import TASK_HEAD, load
from modeling_elmo.model.token_classification import MARGIN, NEVER, Crf, allowed_transitions
from modeling_elmo.ops.cpu.crf import crf_logits
from modeling_elmo.ops.tagger import can_pack
from tests.support.models import story_lines
from tests.support.processes import ROOT
from tests.support.tasks import assert_same_predictions, with_head

pytestmark = pytest.mark.usefixtures("compiler")

TEXTS = [*story_lines(30, seed=0), "", "a", ["", "Zürich"], "It rained. Then it stopped."]


def assert_as_plain(model, tokenizer, texts=TEXTS, **options):
    plain = copy.deepcopy(model).double()
    plain.set_implementation("plain")
    found, expected = (
        TaskPredictor((x, tokenizer), **options).predict(texts) for x in (model, plain)
    )
    assert_same_predictions(found, expected)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("crf", {}),
        ("token", {"head_lstm_layers": 2, "head_input_layer": 1}),
        ("crf", {"head_lstm_layers": 0, "head_input_layer": 0}),
        ("crf", {"warm_start": True, "num_hidden_layers": 3}),
        ("token", {"word_embedding_size": 6, "skip_connections": False}),
        ("token", {"word_embedding_size": 6, "char_embedding_size": None}),
        ("token", {"id2label": {0: "score"}, "problem_type": "regression"}),
    ],
    ids=str,
)
def test_it_predicts_what_the_model_does(kind, options):
    model, tokenizer = with_head(kind, **options)
    for warm_state in model.buffers():
        warm_state.normal_()
    assert can_pack(model)
    assert_as_plain(model, tokenizer, batch_words=90)


def test_with_both_tables_of_word_vectors():
    model, tokenizer = load(ROOT / "tests/fixtures/format-2", keep=TASK_HEAD)
    assert can_pack(model)
    assert_as_plain(model, tokenizer)


def test_words_that_are_spelled_like_markers():
    assert_as_plain(*with_head("crf"), [["a", "<S>", "b"], ["</S>"], ["the", "cat"]])


def test_a_full_cache_is_emptied(monkeypatch):
    monkeypatch.setattr(word_cache, "_CACHE_BYTES", 1)
    model, tokenizer = with_head("crf")
    texts = [f"word{n} and word{n // 2}" for n in range(60)]
    small, large = (TaskPredictor((model, tokenizer), batch_words=n) for n in (20, 4096))
    assert_same_predictions(small.predict(texts), large.predict(texts))


@torch.no_grad()
def test_a_change_to_the_weights_is_seen_by_the_next_call():
    model, tokenizer = with_head("crf")
    (predictor := TaskPredictor((model, tokenizer))).predict(TEXTS)
    model.elmo.token_encoder.projection.weight.neg_()
    assert predictor.predict(TEXTS) == TaskPredictor((model, tokenizer)).predict(TEXTS)


def test_it_steps_aside_for_a_hook_or_a_layer_norm():
    model, _ = with_head("crf")
    model.classifier.tag_scores.register_forward_hook(lambda _, __, scores: -scores)
    assert not can_pack(model)
    assert not can_pack(with_head("crf", mix_layer_norm=True)[0])


@pytest.mark.parametrize("kinds", [1, 4, 20])
@pytest.mark.parametrize("spread", [0, 3])  # With none, every path ties.
@torch.no_grad()
def test_the_crf_kernel(instructions, kinds, spread):
    names = ["O", *(f"{part}-{kind}" for kind in range(kinds) for part in "BI")]
    crf, lengths = Crf(len(names)), np.array([7, 1, 0, 4])
    crf.transitions.normal_().mul_(spread)
    scores, firsts = spread * torch.randn(4, 7, len(names)), 7 * np.arange(4)
    moves = crf.transitions.masked_fill(~allowed_transitions(names), NEVER)
    found = crf_logits(scores.flatten(0, 1), np.c_[firsts, firsts + lengths], moves, MARGIN)
    expected = crf.logits(scores, torch.tensor(np.arange(7) < lengths[:, None]), names)
    assert torch.equal(found.view_as(expected), expected)
