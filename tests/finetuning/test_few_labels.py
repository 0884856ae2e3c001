"""The linear probe, calibration, confidence intervals, and every label's probability."""

import csv
import json
import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from transformers import pipeline

from modeling_elmo import InputError, TaskPredictor, evaluate, finetune
from modeling_elmo.tasks.metrics import correlation_interval, wilson_interval
from modeling_elmo.training.finetune import inputs, linear_probe
from modeling_elmo.training.finetune.calibration import best_scale
from tests.support.tasks import ANIMALS, records, write_records


def noisy(count, seed, right=0.75):
    """Random words, whose label follows from the first of them only this often."""
    draw = random.Random(seed)
    for _ in range(count):
        word, other = draw.sample(["cat", "flower"], 2)
        yield f"{word} {draw.randrange(10**6)}", word if draw.random() < right else other


@pytest.fixture
def train(untrained, tmp_path):
    def run(rows, name="out", **settings):
        settings = {"task": "text", "model": untrained, **settings}
        return finetune(train_file=list(rows), output_dir=tmp_path / name, **settings)

    return run


def is_probe(result):
    return "logistic regression" in (result.output_dir / "README.md").read_text("utf-8")


@pytest.mark.parametrize("penalty", [0.3, 0.01])
def test_the_fit_is_scikit_learns(penalty):
    vectors, labels = torch.randn(60, 5).double(), torch.arange(60) % 3
    vectors[:, 0] += labels
    importance = torch.rand(2, 60)
    (_, weight), (_, bias) = linear_probe._fit(vectors, labels, 3, importance, penalty)
    with_ones = np.hstack([vectors, np.ones((60, 1))])
    peer = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-8, max_iter=999)
    expected = peer.fit(with_ones, labels, importance[1]).predict_proba(with_ones)
    np.testing.assert_allclose((vectors @ weight.T + bias).softmax(1), expected, atol=2e-3)


def test_few_labels_give_a_probe_that_is_scored_on_all_of_them_and_runs_anywhere(train):
    result = train(records("text", 60))
    assert is_probe(result)
    assert result.scores["eval_accuracy_low"] == pytest.approx(
        wilson_interval(result.scores["eval_accuracy"], 60)[0]
    )
    texts = [f"the {animal} wants a bone ." for animal in ANIMALS]
    found = TaskPredictor(result).predict(texts)
    assert [x["label"] for x in found] == ANIMALS
    piped = pipeline("text-classification", str(result.output_dir))(texts)
    assert [x["score"] for x in piped] == pytest.approx([x["score"] for x in found], abs=1e-3)


def test_cross_validation_never_scores_a_text_that_was_learned_from(train):
    rows = list(noisy(60, seed=0, right=0.5))
    scores = train(rows * 3).scores
    assert scores["eval_accuracy"] < 0.7


@pytest.mark.parametrize("settings", [{}, {"num_train_epochs": 3, "learning_rate": 0.02}])
def test_confidence_is_near_accuracy(train, settings):
    result = train(noisy(300, seed=0), validation_file=list(noisy(300, seed=1)), **settings)
    assert is_probe(result) == (not settings)
    texts, labels = zip(*noisy(600, seed=2), strict=True)
    found = TaskPredictor(result).predict(texts)
    accuracy = np.equal([x["label"] for x in found], labels).mean()
    assert accuracy > 0.68
    assert np.mean([x["score"] for x in found]) == pytest.approx(accuracy, abs=0.05)


def test_the_temperature_undoes_overconfidence_and_two_right_answers_give_no_certainty():
    logits = torch.randn(4000, 3)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    assert best_scale(5 * logits, labels, torch.ones(3))[1] == pytest.approx(0.2, rel=0.1)
    sure = torch.tensor([[9.0, 0], [0, 9]])
    scale = best_scale(sure, torch.tensor([0, 1]), torch.ones(2))[1]
    assert float((scale * sure).softmax(dim=1).max()) == pytest.approx(0.75, abs=0.02)


def test_what_chooses_between_a_probe_and_fine_tuning(train, monkeypatch):
    monkeypatch.setattr(inputs, "FEW_LABELS", 6)
    few, many = list(noisy(6, seed=0)), list(noisy(7, seed=0))
    assert is_probe(first := train(few, "a", seed=1, class_weights="balanced"))
    assert is_probe(train(many, "b", linear_probe=True))
    assert not is_probe(train(many, "c"))
    assert not is_probe(train(few, "e", num_train_epochs=1))
    assert is_probe(train(few, "f", model=first.output_dir))
    with pytest.raises(InputError, match="--learning_rate is for fine-tuning"):
        train(few, "g", linear_probe=True, learning_rate=0.1)
    with pytest.raises(InputError, match="--linear_probe is for --task text"):
        train(records("pair", 9), "g", linear_probe=True, task="pair")


def test_a_stopped_fine_tuning_run_is_resumed_and_never_replaced_by_a_probe(train, monkeypatch):
    rows = list(noisy(6, seed=0))
    with monkeypatch.context() as patch:
        patch.setattr("modeling_elmo.training.finetune.run.calibrate", Mock(side_effect=EOFError))
        with pytest.raises(EOFError):
            train(rows, linear_probe=False)
    with pytest.raises(InputError, match="holds a stopped fine-tuning run"):
        train(rows, linear_probe=True)
    assert not is_probe(train(rows))


@pytest.mark.parametrize("texts", [["cat", "bone"], ["a cat", "cat", "bone"]])
def test_a_class_may_have_one_example(train, texts):
    result = train(zip(texts, "abc", strict=False))
    assert result.scores["eval_accuracy_high"] > 0.5
    assert all(0 < x["score"] < 0.9 for x in TaskPredictor(result).predict(texts))


def test_intervals_are_scipys():
    for right, count in (14, 20), (20, 20), (0, 3), (870, 1000):
        expected = stats.binomtest(right, count).proportion_ci(method="wilson")
        assert wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-4)
    found = stats.pearsonr(*np.random.default_rng(0).normal(size=(2, 20)))
    expected = found.confidence_interval()
    assert correlation_interval(found.statistic, 20) == pytest.approx(expected, abs=1e-4)


def test_a_taggers_interval_counts_entities_and_is_printed(elmo, task_models, tmp_path):
    file = write_records(tmp_path / "tags.jsonl", records("token", 7))
    scores = evaluate(file, model=task_models["crf"])
    low, high = wilson_interval(scores["f1"], 7)
    assert (scores["f1_low"], scores["f1_high"]) == (low, high)
    output = elmo("evaluate", file, "--model", task_models["crf"])[1]
    assert f"f1 {scores['f1']:.4f} (95% interval {low:.3f} to {high:.3f})" in output


@pytest.mark.parametrize("kind", ["text", "multi"])
def test_every_labels_probability(elmo, task_models, tmp_path, kind):
    texts, folder = ["", "the cat wants"], task_models[kind]
    empty, found = TaskPredictor(folder, probabilities=True).predict(texts)
    (piped,) = pipeline("text-classification", str(folder), top_k=None)(texts[1:])
    assert found["probabilities"] == pytest.approx({x["label"]: x["score"] for x in piped})
    assert empty["probabilities"] == dict.fromkeys(found["probabilities"])

    file = write_records(tmp_path / "in.jsonl", ({"text": text} for text in texts))
    flags = "--model", folder, "--probabilities"
    assert elmo("predict", file, tmp_path / "out.csv", *flags)[0] == 0
    blank, row = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    for name, chance in found["probabilities"].items():
        assert blank[f"probability_{name}"] == ""
        assert float(row[f"probability_{name}"]) == pytest.approx(chance, abs=1e-4)
    last = elmo("predict", file, "-", *flags)[1].splitlines()[-1]
    assert json.loads(last)["probabilities"] == pytest.approx(found["probabilities"])
    assert "no place for" in elmo("predict", file, tmp_path / "out.html", *flags)[2]
    with pytest.raises(InputError, match="is for a classifier"):
        TaskPredictor(task_models["crf"], probabilities=True)


def test_folds_keep_neighbours_and_equal_texts_together_and_spread_each_label():
    texts, targets = [*range(59), 0], [0] * 20 + [1, 2] * 19 + [3, 0]
    split = Mock(examples=[Mock(texts=[text]) for text in texts], targets=targets)
    folds = linear_probe._folds(split).tolist()
    assert folds[:20] == [n // 2 for n in range(20)]
    assert folds[-1] == folds[0]
    for own in (folds[20:58:2], folds[21:58:2]):
        assert own == sorted(own)
        assert set(own) == set(range(10))
