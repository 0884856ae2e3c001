"""The simulation is strict, and the model's path for accelerators is right and launches little."""

import copy

import pytest
import torch

from modeling_elmo import ElmoForLanguageModeling, ElmoModel
from modeling_elmo.ops import batched_lstm, token_encoder
from tests.accelerator.counts import forward_pass, generated_word
from tests.accelerator.simulation.device import DEVICE, counting
from tests.support.layers import LAYERS, assert_close, assert_directions_equal_plain, lstm_layer
from tests.support.models import SENTENCES, encode, small


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.numpy(),
        lambda x: x.double(),
        lambda x: x.normal_(generator=torch.Generator()),
        lambda x: x.long().scatter_reduce(0, x.long(), x.long(), "amin"),
    ],
)
def test_the_device_refuses_what_a_gpu_would(fault):
    with pytest.raises((RuntimeError, TypeError), match=r"sim|MPS|generator"):
        fault(torch.ones(3, device=DEVICE))


def test_the_device_counts_and_casts():
    x = torch.ones(3, 3, device=DEVICE)
    with counting() as counts:
        (x.T + 1)[x > 0].sum().item(), x.cpu()
    assert (counts.launches, counts.waits) == (6, 3)
    with torch.autocast("sim", torch.bfloat16):
        assert ((x @ x).dtype, (x @ x).softmax(1).dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("options", LAYERS, ids=str)
@pytest.mark.parametrize(("with_gradients", "distinct"), [(False, None), (False, 4), (True, 4)])
@pytest.mark.parametrize("block_words", [6, 99])
def test_the_batched_layer(monkeypatch, options, with_gradients, distinct, block_words):
    monkeypatch.setattr(batched_lstm, "_BLOCK_GATES", block_words * 8 * options["cell_size"])
    layers = [lstm_layer(options, DEVICE), lstm_layer(options, DEVICE)]
    assert_directions_equal_plain(layers, [5, 3, 3, 3, 1], distinct, with_gradients)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("change", [None, "hook", "checkpointing"])
def test_outputs_state_and_gradients(monkeypatch, dtype, change):
    monkeypatch.setattr(token_encoder, "_ACCELERATOR_BLOCK_CHARACTERS", 500)
    model, tokenizer = small(cell_clip=0.8, word_embedding_size=4, dropout=0)
    if change == "hook":
        model.bilm.backward_stack.layers[1].register_forward_hook(lambda _, x, y: (-y[0], y[1]))
    if change == "checkpointing":
        model.train().gradient_checkpointing_enable()
    found = []
    for each in (copy.deepcopy(model).to(DEVICE), model.double()):
        batch = encode(tokenizer, SENTENCES, SENTENCES[::-1]).to(each.device)
        with torch.autocast("sim", dtype, dtype is not None):
            output = each(**batch, state=each(**batch, return_state=True).state)
        gradients = torch.autograd.grad(output[0].sin().sum(), each.parameters())
        whole = torch.cat([gradient.flatten() for gradient in gradients])
        found.append([t.cpu() for t in (output[0], *output.state, whole)])
    assert_close(*found, 1e-5 if dtype is None else torch.finfo(dtype).eps ** 0.5)


@pytest.mark.parametrize(
    ("model_class", "pairs", "waits"),
    [(ElmoModel, None, 2), (ElmoModel, SENTENCES, 3), (ElmoForLanguageModeling, None, 2)],
)
def test_a_forward_pass_seldom_waits(model_class, pairs, waits):
    assert forward_pass(model_class, pairs).waits == waits


@pytest.mark.parametrize("do_sample", [False, True])
def test_generation_waits_twice_a_word_and_writes_the_same(do_sample):
    assert generated_word(do_sample=do_sample).waits <= 2
    (model, tokenizer), written = small(ElmoForLanguageModeling), []
    for device in ("cpu", DEVICE):
        torch.manual_seed(0)
        prompts = encode(tokenizer, SENTENCES).to(device)
        settings = {"max_new_tokens": 14, "do_sample": do_sample, "tokenizer": tokenizer}
        written.append(model.to(device).generate(**prompts, **settings).tolist())
    assert written[0] == written[1]
