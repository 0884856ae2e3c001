import pytest
import torch
from torch import nn

from modeling_elmo.core import products
from tests.support.models import SENTENCES, assert_same_vectors, encode, layers_of, small


@pytest.fixture(autouse=True)
def _pack_at_any_size(monkeypatch):
    monkeypatch.setattr(products, "_MIN_WEIGHTS", 0)
    monkeypatch.setattr("modeling_elmo.core.lstm._BLOCK_WORDS", 2)


def is_packed(linear):
    return products.repeated_product(linear, 100) is not linear


def test_packed_outputs_and_state_equal_the_readable_ones_and_follow_new_weights():
    model, tokenizer = small(cell_clip=0.5, projection_clip=0.2)
    batch = encode(tokenizer, SENTENCES)
    can_pack = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    for _ in range(2):
        state = model(**batch, return_state=True).state
        readable = model(**batch, state=state, output_hidden_states=True)
        with torch.inference_mode():
            assert is_packed(model.bilm.forward_stack.layers[0].state_gates) == can_pack
            packed = model(**batch, state=state, output_hidden_states=True)
        for ours, theirs in zip(
            packed.hidden_states + packed.state,
            readable.hidden_states + readable.state,
            strict=True,
        ):
            assert_same_vectors(ours, theirs)
        for weight in model.parameters():
            weight.data.mul_(1.2)  # through .data, which no version counter sees


def test_packing_steps_aside():
    class Adapted(nn.Linear):
        def forward(self, rows):
            return 2 * super().forward(rows)

    assert not is_packed(nn.Linear(4, 4))  # a gradient is needed
    with torch.no_grad():
        assert not is_packed(Adapted(4, 4))
        assert not is_packed(nn.Linear(4, 4).double())
        with torch.autocast("cpu"):
            assert not is_packed(nn.Linear(4, 4))


def test_a_hook_on_a_packed_layer_still_counts():
    model, tokenizer = small()
    batch = encode(tokenizer, SENTENCES)
    model.bilm.forward_stack.layers[0].projection.register_forward_hook(lambda *call: 0 * call[2])
    with torch.no_grad():
        assert not layers_of(model, batch)[1, ..., :12].any()
