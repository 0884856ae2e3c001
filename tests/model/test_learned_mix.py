"""Every way of getting vectors from a fine-tuned model gives the mix that its head learned."""

import pytest
import torch
from transformers import AutoModel

import modeling_elmo
from modeling_elmo import Embedder
from tests.support.models import SENTENCES, assert_same_vectors, encode, layers_of, small


@pytest.mark.parametrize(
    "task", ["TokenClassification", "SequenceClassification", "QuestionAnswering"]
)
@pytest.mark.parametrize(
    ("options", "shard_size"),
    [
        ({"head_lstm_layers": 0}, "1GB"),
        ({"head_input_layer": 1}, "1GB"),
        ({"mix_layer_norm": True}, "20KB"),
    ],
)
@torch.no_grad()
def test_the_heads_mix_is_the_models(task, options, shard_size, tmp_path):
    model, tokenizer = small(getattr(modeling_elmo, f"ElmoFor{task}"), head_size=4, **options)
    batch = encode(tokenizer, SENTENCES[:1])
    layers = list(layers_of(model.elmo, batch))
    expected = model.scalar_mix(layers[1:2] if "head_input_layer" in options else layers)
    assert not torch.allclose(expected, model.elmo(**batch).last_hidden_state, atol=1e-2)

    model.save_pretrained(tmp_path / "tuned", max_shard_size=shard_size)
    tokenizer.save_pretrained(tmp_path / "tuned")
    base, report = AutoModel.from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not [key for key in report["unexpected_keys"] if "scalar_mix" in key]
    base.save_pretrained(tmp_path / "again")
    for name in ("tuned", "again"):
        assert_same_vectors(AutoModel.from_pretrained(tmp_path / name)(**batch)[0], expected)
    for source in (tmp_path / "tuned", (model.train(), tokenizer)):
        assert_same_vectors(Embedder(source).embed(SENTENCES[:1])[0], expected[0, 1:-1])
