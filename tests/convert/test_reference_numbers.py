"""Every layer beside the real AllenNLP and TensorFlow, within 1e-5 of each vector's length."""

import json

import h5py
import numpy as np
import pytest
import torch
from random_checkpoint import write_random_checkpoint

from modeling_elmo import import_checkpoint
from tests.support.models import SENTENCES, SMALL_BILM_TF, assert_same_vectors, encode, layers_of


@torch.no_grad()
def assert_equals_allennlp(allennlp, folder, sentences):
    model, tokenizer = import_checkpoint(folder)
    peer = allennlp.AllenNlpElmo(folder / "options.json", folder / "weights.hdf5")
    assert_same_vectors(
        layers_of(model, encode(tokenizer, sentences)), torch.stack(peer(sentences))
    )


def test_a_trained_model_equals_allennlp(references, allennlp):
    lines = (references / "data/benchmark-sentences.txt").read_text("utf-8").splitlines()
    sentences = [*SENTENCES, ["", "<S>", "x" * 10_000], *(line.split() for line in lines[:128])]
    assert_equals_allennlp(allennlp, references / "checkpoints/english-mini", sentences)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_random_weights_with_tight_clips_equal_allennlp(allennlp, tmp_path, depth):
    lstm = {**SMALL_BILM_TF["lstm"], "n_layers": depth}
    write_random_checkpoint(tmp_path, {**SMALL_BILM_TF, "lstm": lstm})
    assert_equals_allennlp(allennlp, tmp_path, SENTENCES)


def test_passing_the_state_on_equals_stateful_tensorflow(references):
    folder = references / "checkpoints/allennlp-fixture"
    model, tokenizer = import_checkpoint(folder)
    columns = json.loads((folder / "sentences.json").read_text("utf-8"))
    state = None
    for number, texts in enumerate(zip(*columns, strict=True)):
        sentences = [text.split() for text in texts]
        batch = encode(tokenizer, sentences)
        output = model(**batch, state=state, return_state=True, output_hidden_states=True)
        state = output.state
        for row, words in enumerate(sentences):
            with h5py.File(folder / f"lm_embeddings_{row}.hdf5") as file:
                top = output.hidden_states[-1][row, 1 : len(words) + 1]
                # The file has [direction, words, size].
                assert_same_vectors(top, np.concatenate(file[str(number)][...], axis=1))
    assert number == 9


@pytest.mark.parametrize(
    "name", ["short_words_261", "tanh_no_highway", "tight_clips", "unprojected"]
)
def test_each_variant_equals_tensorflow(references, name):
    folder = references / "checkpoints/bilm-variants"
    model, tokenizer = import_checkpoint(folder / name)
    sentences = json.loads((folder / "sentences.json").read_text("utf-8"))
    layers = layers_of(model, encode(tokenizer, sentences))
    with np.load(folder / name / "expected.npz") as expected:
        for row, words in enumerate(sentences):
            assert_same_vectors(layers[:, row, 1 : len(words) + 1], expected[str(row)])
