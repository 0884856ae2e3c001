"""Small task models, and tasks that they can learn in seconds."""

import json
import random

import pytest

from modeling_elmo import (
    ElmoForQuestionAnswering,
    ElmoForSequenceClassification,
    ElmoForTokenClassification,
)
from tests.support.models import small

TAGS = ["O", "B-pet", "I-pet"]
HEADS = {
    "text": (ElmoForSequenceClassification, {"num_labels": 3}),
    "token": (ElmoForTokenClassification, {"id2label": dict(enumerate(TAGS))}),
    "crf": (ElmoForTokenClassification, {"id2label": dict(enumerate(TAGS)), "use_crf": True}),
    "qa": (ElmoForQuestionAnswering, {}),
}
ANIMALS, FOODS = ["cat", "dog", "cow", "bee"], ["mouse", "bone", "grass", "flower"]
QUICK = [
    '--config_overrides={"head_size": 16, "head_dropout": 0, "dropout": 0}',
    "--per_device_train_batch_size=8",
    "--learning_rate=0.01",
    "--num_train_epochs=4",
]


def with_head(kind, **options):
    model_class, own = HEADS[kind]
    return small(model_class, head_size=8, **{**own, **options})


def records(task, count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        animal, food = draw.choice(ANIMALS), draw.choice(FOODS)
        verb = draw.choice(["wants", "has found"])
        text = f"the {animal} {verb} a {food} ."
        other = draw.choice([animal, draw.choice([each for each in ANIMALS if each != animal])])
        who, what = ("who eats ?", animal), ("what is eaten ?", f"a {food}")
        question, answer = draw.choice([who, what, ("when ?", None)])
        yield {
            "token": {"tokens": text.split(), "tags": [*TAGS[1:], *"O" * (len(text.split()) - 2)]},
            "text": {"text": text, "label": animal},
            "multi": {"text": text, "labels": [verb, *["pet"] * (animal in ("cat", "dog"))]},
            "number": {"text": text, "score": 1000.5 + 100 * ANIMALS.index(animal)},
            "pair": {"sentence1": text, "sentence2": f"a {other}", "label": int(other == animal)},
            "qa": {"question": question, "context": text, "answers": [answer] if answer else []},
        }[task]


def write_records(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def results(folder, name):
    return json.loads((folder / f"out/{name}_results.json").read_text())


def assert_evaluate_agrees(elmo, folder):
    status, output, error = elmo("evaluate", "test.jsonl", "--model=out", "--json", "--mistakes=3")
    assert status == 0, error
    found = {f"test_{name}": value for name, value in json.loads(output).items()}
    expected = {name: value for name, value in results(folder, "test").items() if name in found}
    assert len(expected) >= 2
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def assert_same_predictions(found, expected, tolerance=1e-4):
    """Everything is equal, in its type and its order, but for the rounding of numbers."""
    if isinstance(expected, float):
        assert abs(found - expected) <= tolerance * max(1, abs(expected))
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same_predictions(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, list):
        assert len(found) == len(expected), (found, expected)
        for ours, theirs in zip(found, expected, strict=True):
            assert_same_predictions(ours, theirs, tolerance)
    else:
        assert (found, type(found)) == (expected, type(expected))
