import random

import pytest
from sklearn.metrics import f1_score

from modeling_elmo.evaluation.task_metrics import answer_scores, class_f1, entities, entity_f1


@pytest.mark.parametrize(
    "tags", ["B-a I-a B-a O B-b", "I-a I-a B-a O I-b", "B-a E-a S-a O S-b", "B-a L-a U-a O U-b"]
)
def test_every_scheme_gives_the_same_entities(tags):
    assert entities(tags.split()) == [(0, 2, "a"), (2, 3, "a"), (4, 5, "b")]


def test_an_entity_counts_only_when_whole_of_the_right_kind_and_in_its_own_sentence():
    predicted = [["B-a", "O", "B-b"], ["O", "B-a", "I-b"]]
    expected = [["B-a", "I-a", "O"], ["O", "B-a", "O"]]
    assert entity_f1(predicted, expected) == pytest.approx(2 * 1 / (4 + 2))


@pytest.mark.parametrize(("names", "average"), [("01", "binary"), ("0123", "macro")])
def test_class_f1_is_scikit_learns(names, average):
    ours, theirs = (random.Random(seed).choices(names[:3], k=50) for seed in (0, 1))
    expected = f1_score([*map(int, theirs)], [*map(int, ours)], average=average)
    assert class_f1(ours, theirs, names) == pytest.approx(expected)


def test_answers():
    assert answer_scores("The  Cat!", ["dog", "cat"]) == (1, 1)
    assert answer_scores("a big cat", ["cat", "big black cat"]) == (0, 0.8)
    assert (answer_scores("", []), answer_scores("cat", [])) == ((1, 1), (0, 0))
