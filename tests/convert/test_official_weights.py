"""Downloads the official weights, so it runs only when asked for: pytest -m network.

The figures are those that AllenNLP's tutorial and a course notebook (begab/compsem) print. Both
used one embedder for all sentences, so state is carried from each to the next.
"""

import numpy as np
import pytest

from modeling_elmo.compat.allennlp import ElmoEmbedder
from modeling_elmo.convert.catalogue import CATALOGUE

pytestmark = pytest.mark.network


@pytest.fixture(autouse=True)
def _online(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


def embed(name, *sentences):
    embedder = ElmoEmbedder(*CATALOGUE[name].files)
    return [embedder.embed_sentence(sentence.split()) for sentence in sentences]


def distance(a, b):
    return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_original():
    apple, carrot = embed(
        "original", "I ate an apple for breakfast", "I ate a carrot for breakfast"
    )
    assert distance(apple[2, 3], carrot[2, 3]) == pytest.approx(0.180206, abs=1e-4)


def test_small():
    first, second, third = embed(
        "small",
        "The bank is located at the bank of Thames .",
        "The bank is closed on Sundays .",
        "Can you see that nice swan at the river bank ?",
    )
    published = {1: [0.302069, 0.017094, 0.232262], 2: [0.422341, 0.068163, 0.436502]}
    for layer, expected in published.items():
        others = first[layer, 6], second[layer, 1], third[layer, 9]
        found = [distance(first[layer, 1], other) for other in others]
        assert found == pytest.approx(expected, abs=1e-4)
