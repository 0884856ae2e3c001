"""Training on from a head, from a dataset, and toward a number for each word."""

import json
from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset, Features, List, Value

from modeling_elmo import TaskPredictor
from tests.support.runs import pretrain
from tests.support.tasks import QUICK, TAGS, assert_evaluate_agrees, records, results
from tests.support.teachers import write_glove

BARELY = (
    "--model=first",
    "--num_train_epochs=1",
    "--learning_rate=1e-9",
    "--bilm_learning_rate=1e-9",
)


@pytest.fixture
def _uncalibrated(monkeypatch):
    """Calibration would rescale the last layer, whatever was kept of it."""
    monkeypatch.setattr("modeling_elmo.training.finetune.run.calibrate", lambda *_: None)


def predictions(folder, kind):
    rows = [{"tokens": x["tokens"]} if "tokens" in x else x for x in records(kind, 10, seed=3)]
    return TaskPredictor(folder).predict(rows)


@pytest.mark.usefixtures("_uncalibrated")
@pytest.mark.parametrize("kind", ["token", "text", "number", "qa"])
def test_a_head_that_fits_is_kept_whole(kind, finetune):
    vectors = f"--word_vectors={write_glove(Path('glove.txt'), ['the', 'cat', 'dog', 'a', '.'])}"
    rows = list(records(kind, 40))
    assert finetune(kind, vectors, "--output_dir=first", "--num_train_epochs=1", train=rows)[0] == 0
    fewer = [row for row in rows if "bee" not in str(row)]
    status, output, error = finetune(kind, *BARELY, train=fewer)
    assert (status, "head is kept." in output) == (0, True), error
    for found, expected in zip(predictions("out", kind), predictions("first", kind), strict=True):
        key = "scores" if kind == "token" else "score"
        assert found[key] == pytest.approx(expected[key], rel=1e-4)
        assert found.get("label") == expected.get("label")


@pytest.mark.parametrize(("optimizer", "rate"), [("muon", "0.0004"), ("adamw", "0.002")])
def test_the_bilms_rate_follows_how_it_was_pretrained(optimizer, rate, elmo, finetune):
    Path("text.txt").write_text("the cat saw a dog .\n" * 50)
    pretrain(elmo, "text.txt", "first", f"--optim={optimizer}", "--max_steps=2")
    assert finetune("token", "--model=first", "--num_train_epochs=1")[0] == 0
    assert f"tuned at {rate}" in Path("out/README.md").read_text("utf-8")


@pytest.mark.usefixtures("_uncalibrated")
def test_it_says_what_it_does_with_a_head_that_does_not_fit(finetune):
    rows = list(records("text", 40))
    assert finetune("text", "--output_dir=first", "--num_train_epochs=1", train=rows)[0] == 0
    renamed = [{**row, "label": row["label"].replace("bee", "wasp")} for row in rows]
    output = finetune("text", *BARELY, train=renamed, test=renamed)[1]
    assert "of its labels ['wasp'] are new and ['bee'] are dropped" in output
    old, new = (TaskPredictor(x)._model.classifier.text_scores.weight for x in ("first", "out"))
    assert new[:3].detach() == pytest.approx(old[1:].detach(), abs=1e-6)
    for name, flag, message in (
        ("number", "--seed=0", "its last layer is new"),
        ("token", "--seed=0", "new, as the starting model's is for another task"),
        ("text", "--new_head", "new, as --new_head"),
    ):
        small = list(records(name, 20))
        assert message in finetune(name, *BARELY, flag, f"--output_dir={name}", train=small)[1]


def test_a_class_label_names_and_orders_the_tags(elmo, untrained, tmp_path):
    features = Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=TAGS)))
    rows = [{"tokens": x["tokens"], "ner_tags": x["tags"]} for x in records("token", 20)]
    splits = {"train": rows, "validation": rows[:5], "test": [{"tokens": ["a"], "ner_tags": [-1]}]}
    (tmp_path / "data").mkdir()
    for name, found in splits.items():
        Dataset.from_list(found, features).to_parquet(tmp_path / f"data/{name}.parquet")
    flags = "--task=token", f"--model={untrained}", f"--dataset_name={tmp_path}/data", *QUICK
    flags += f"--output_dir={tmp_path}/out", "--validation_split=validation"
    assert (
        "data (test), row 1: the label is hidden"
        in elmo("finetune", *flags, "--test_split=test")[2]
    )
    status, output, error = elmo("finetune", *flags)
    assert (status, "20 train examples, 5 eval examples" in output) == (0, True), error
    assert TaskPredictor(tmp_path / "out").labels == TAGS


def test_a_number_for_each_word_is_a_regression(finetune, elmo, tmp_path):
    rows = [
        {"tokens": row["tokens"], "labels": [500.5 + 10 * len(word) for word in row["tokens"]]}
        for row in records("token", 120)
    ]
    assert finetune("token", train=rows, test=rows[:20])[0] == 0
    assert results(tmp_path, "test")["test_r2"] > 0.9
    assert_evaluate_agrees(elmo, tmp_path)
    found = json.loads(elmo("predict", "test.jsonl", "-", "--model=out")[1].split("\n")[0])
    assert found["tags"] == pytest.approx(rows[0]["labels"], abs=10)
    for name in ("a.csv", "a.conll"):
        assert elmo("predict", "test.jsonl", name, "--model=out")[0] == 0
        assert f"{found['tags'][0]:.6g}" in Path(name).read_text()
