"""The compiled kernels against the readable code, for each kind of processor."""

import copy
import random

import pytest
import torch

from modeling_elmo.model.elmo import Highway
from modeling_elmo.model.softmax import AdaptiveSoftmax, FullSoftmax
from modeling_elmo.ops import bilm as fast_bilm
from modeling_elmo.ops.autograd import run_kernel
from modeling_elmo.ops.cpu import library as cpu_library
from modeling_elmo.ops.cpu import lstm as cpu_lstm
from modeling_elmo.ops.cpu.features import cpu_features
from modeling_elmo.ops.cpu.linear import Matrix, matmul, sum_rows
from modeling_elmo.ops.cross_entropy import fused_losses, score_targets
from modeling_elmo.ops.lstm import clips_of
from modeling_elmo.ops.precision import use_precision
from modeling_elmo.ops.token_encoder import cpu_pooling, fused_highway
from tests.support.layers import (
    LAYERS,
    assert_close,
    assert_equal_plain,
    is_from_a_kernel,
    lstm_layer,
    random_call,
)
from tests.support.models import SENTENCES, encode, small

pytestmark = pytest.mark.usefixtures("instructions")

TOLERANCES = {"fp32": 2e-6, "bf16": 6e-3, "int8": 3e-2}


def forms():
    return [form for form in TOLERANCES if form != "bf16" or "avx512bf16" in cpu_features()]


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    """However little the work."""

    def run(name, work, *arguments):
        return getattr(cpu_library.library(), name)(request.param, *arguments)

    for module in ("linear", "lstm", "pooling", "cross_entropy"):
        monkeypatch.setattr(f"modeling_elmo.ops.cpu.{module}.run", run)


def test_products_of_any_shape_and_stride(threads):
    draw = random.Random(0)
    for _ in range(40):
        rows, outputs = draw.choice([1, 5, 7, 13, 30, 200]), draw.choice([9, 24, 64, 65, 192])
        inputs = draw.choice([1, 3, 16, 33, 512, 515, 1040])
        x, weight = (
            draw.choice([torch.randn(n, inputs), torch.randn(inputs, n).T]) for n in (rows, outputs)
        )
        bias = torch.randn(outputs)
        expected = x.double() @ weight.double().T
        assert_close([matmul(x, weight.T)], [expected], TOLERANCES["fp32"])
        for form in forms():
            room = torch.full((rows + 1, outputs), 7.0)
            Matrix(weight, form)(x, bias, room)
            assert_close([room[:-1]], [expected + bias], TOLERANCES[form])
            assert (room[-1] == 7).all()


def test_threads_that_take_over_each_others_work_do_it_all(threads):
    x, weight = torch.randn(400, 64), torch.randn(1000, 64)
    matrix, expected = Matrix(weight, "fp32"), x.double() @ weight.double().T
    for _ in range(20):
        assert_close([matrix(x, out=torch.full((400, 1000), torch.nan))], [expected])


@pytest.mark.parametrize(
    "options",
    [
        *LAYERS,
        {"num_hidden_layers": 3, "skip_connections": False},
        {"num_hidden_layers": 3, "warm_start": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("words", [1, 14, 70])
@torch.no_grad()
def test_one_short_text_in_one_call(threads, monkeypatch, options, words):
    bilm = small(**options)[0].bilm
    for weight in bilm.parameters():
        weight.mul_(0.5)  # or a long text with no clips would magnify every rounding
    for start in bilm.buffers():
        start.normal_()
    size, calls, run_short_text = bilm.forward_stack.size, [], fast_bilm.run_short_text
    monkeypatch.setattr(
        fast_bilm, "run_short_text", lambda *a: calls.append(1) or run_short_text(*a)
    )
    vectors, rows = torch.randn(size, 9).T, torch.randint(9, (1, words))

    def twice(bilm, vectors, **more):
        _, state = bilm(vectors[rows], **more)
        given = [part.transpose(1, 2).contiguous().transpose(1, 2) for part in state]
        layers, end = bilm(vectors[rows], state=given, **more)
        assert all(map(torch.equal, given, state))
        return [*layers, *end]

    assert_close(twice(bilm, vectors), twice(copy.deepcopy(bilm).double(), vectors.double()), 1e-4)
    assert len(calls) == 2
    for form in forms():  # token types send the same text through each layer's own call
        with use_precision(form):
            by_layer = twice(bilm, vectors, token_type_ids=torch.zeros_like(rows))
            assert_close(twice(bilm, vectors), by_layer, 1e-4)


@pytest.mark.parametrize("classes", [1, 7, 64, 131, 9000])
@pytest.mark.parametrize("spread", [1, 40])
def test_a_softmaxs_losses_hits_and_gradients(threads, classes, spread):
    vectors, pulls = spread * torch.randn(11, 37).T, torch.randn(37)
    for softmax in (FullSoftmax(11, classes), AdaptiveSoftmax(11, classes, [5, 70])):
        likeliest = softmax(vectors).argmax(dim=1)
        targets, found = torch.where(pulls > 0, likeliest, torch.randint(classes, (37,))), []
        for each, given in (
            (softmax, vectors),
            (copy.deepcopy(softmax).double(), vectors.double()),
        ):
            losses, hits = score_targets(each, given.requires_grad_(), targets)
            grads = torch.autograd.grad(losses, [given, *each.parameters()], pulls.to(losses))
            found.append([losses, hits.double(), torch.cat([grad.flatten() for grad in grads])])
        assert_close(*found)


def test_a_softmax_keeps_a_nan_and_leaves_odd_targets_to_pytorch():
    softmax, vectors = FullSoftmax(4, 99), torch.randn(2, 4)
    assert is_from_a_kernel(fused_losses(softmax, vectors, torch.arange(2), 99)[0])
    assert fused_losses(softmax, vectors, torch.tensor([-100, 1]), 99) is None
    with pytest.raises(IndexError):
        score_targets(softmax, vectors, torch.tensor([99, 1]))
    for bad in (torch.nan, torch.inf):
        softmax.output.bias.data[70] = bad
        assert score_targets(softmax, vectors, torch.arange(2))[0].isnan().all()


def test_the_sum_of_rows(threads):
    for matrix in (torch.randn(0, 5), torch.randn(70, 300)[:, :131], torch.randn(9, 70).T):
        assert_close([sum_rows(matrix)], [matrix.double().sum(dim=0)])


@pytest.mark.parametrize(("rows", "size"), [(1, 3), (14, 128), (200, 70), (300, 576)])
@torch.no_grad()
def test_the_highway(rows, size, threads):
    layer, features = Highway(size), 4 * torch.randn(size, rows).T
    expected = copy.deepcopy(layer).double()(features.double())
    for form in forms():
        with use_precision(form):
            assert_close([fused_highway(layer, features)], [expected], TOLERANCES[form])
    features[0, 0] = torch.nan
    assert layer(features).isnan().all(dim=1).tolist() == [True] + [False] * (rows - 1)


def test_a_row_gets_the_same_bits_in_any_batch():
    x, weight = torch.randn(40, 1024) * torch.rand(40, 1) * 100, torch.randn(128, 1024)
    for form in ["in place", *forms()]:
        matrix = Matrix(weight, form)
        assert torch.equal(matrix(x), torch.cat([matrix(some) for some in x.split([1, 3, 8, 28])]))


def test_int8_does_not_saturate_at_its_extremes():
    x = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 1024)
    weight = torch.tensor([[1.0], [-1.0]]).repeat(1024, 1024)
    assert_close([Matrix(weight, "int8")(x)], [x @ weight.T])


def test_int8_weights_of_one_sign_get_all_eight_bits():
    weight = torch.rand(64, 256)
    for signed in (weight, -weight):
        assert (Matrix(signed, "int8")(torch.eye(256)) - signed.T).abs().max() < 0.51 / 254


def test_a_nan_spoils_its_own_row_and_no_other():
    x = torch.randn(3, 64)
    x[1, 5] = torch.nan
    for form in forms():
        is_nan = Matrix(torch.randn(64, 64), form)(x).isnan()
        assert is_nan[1].all()
        assert not is_nan[::2].any()
    layer = lstm_layer(LAYERS[1] | {"cell_clip": 1, "projection_clip": 1})
    assert layer(x[:, None])[0].isnan().all(dim=2).flatten().tolist() == [False, True, False]


@pytest.mark.parametrize("options", LAYERS, ids=str)
@pytest.mark.parametrize("with_gradients", [False, True])
def test_the_lstm(options, with_gradients, threads):
    for batch_sizes in ([1], [1] * 9, [7, 7, 4, 2, 2, 1], [200, 30]):
        for distinct in (None, 9):
            assert_equal_plain(lstm_layer(options), batch_sizes, distinct, with_gradients)


def test_the_lstm_in_blocks_with_a_table_too_small_for_its_words(monkeypatch):
    row_bytes = 16 * LAYERS[0]["cell_size"]
    monkeypatch.setattr(cpu_lstm, "_BLOCK_WORDS", 5)
    monkeypatch.setattr(cpu_lstm, "_TABLE_BYTES", 3 * row_bytes)
    for distinct in (None, 3, 12, 500):
        assert_equal_plain(lstm_layer(LAYERS[0]), [7, 7, 4, 2, 2, 1, 1], distinct, False)


@pytest.mark.parametrize("options", LAYERS[:3], ids=str)
@torch.no_grad()
def test_the_lstm_when_rounded(options, threads):
    layer, batch_sizes = lstm_layer(options), [70, 7, 4, 2, 2, 1]
    (inputs, *state), _ = random_call(layer, batch_sizes)
    outputs, end = layer(inputs, state, batch_sizes)
    for form in forms()[1:]:
        with use_precision(form):
            rounded, rounded_end = layer(inputs, state, batch_sizes)
        assert_close([rounded, *rounded_end], [outputs, *end], 2 * TOLERANCES[form])


def test_an_lstm_of_one_number():
    layer, inputs = lstm_layer({"cell_size": 5, "projection_size": 1}), torch.randn(1, 6).T
    expected = copy.deepcopy(layer).double()(inputs.double(), None, [3, 3])[0]
    with torch.no_grad():
        assert_close([layer(inputs, None, [3, 3])[0]], [expected])


def with_resets(layer, batch_sizes, resets):
    """The kernel, and random operands for it."""
    parts = layer.input_gates, layer.state_gates, layer.projection
    weights = [parts[0].weight, parts[0].bias, parts[1].weight, parts[2] and parts[2].weight]
    tensors = [t.requires_grad_() for t in random_call(layer, batch_sizes)[0]]
    kernel = cpu_lstm.CpuLstm(batch_sizes, clips_of(layer), None, "fp32", resets=resets)
    return kernel, [*tensors, *weights]


@pytest.mark.parametrize("options", LAYERS, ids=str)
def test_the_lstm_with_resets(options, threads, monkeypatch):
    monkeypatch.setattr(cpu_lstm, "_BLOCK_WORDS", 9)
    for batch_sizes in ([1] * 9, [7, 7, 4, 2, 2, 1], [200, 30]):
        resets = (torch.rand(sum(batch_sizes), 2) < 0.3)[:, 0]
        kernel, operands = with_resets(lstm_layer(options), batch_sizes, resets)
        expected = kernel.reference(*(t if t is None else t.double() for t in operands))
        with torch.no_grad():
            assert_close(run_kernel(kernel, *operands), expected)
        actual = run_kernel(kernel, *operands)
        assert_close(actual, expected)
        pulls, wanted = list(map(torch.randn_like, actual)), [t for t in operands if t is not None]
        assert_close(*(torch.autograd.grad(found, wanted, pulls) for found in (actual, expected)))


def test_a_reset_starts_a_new_text():
    layer = lstm_layer(LAYERS[0])
    kernel, operands = with_resets(layer, [1] * 5, torch.arange(5) == 2)
    for outputs, *_ in (run_kernel(kernel, *operands), kernel.reference(*operands)):
        assert_close([outputs[2:]], [layer(operands[0][None, 2:])[0][0]])
        d_inputs, *d_state = torch.autograd.grad(outputs[2:].sum(), operands[:3])
        assert not any(gradient.any() for gradient in (d_inputs[:2], *d_state))


@pytest.mark.parametrize("scale", [1e-4, 1, 30, 1e30])
@torch.no_grad()
def test_the_gates_are_exact_at_any_size(scale):
    layer = lstm_layer(LAYERS[2] | {"cell_clip": None})
    layer.input_gates.weight.zero_()
    layer.input_gates.bias.normal_(std=scale)
    inputs = torch.zeros(1, 1, layer.size)
    expected = copy.deepcopy(layer).double()(inputs.double())[0]
    torch.testing.assert_close(layer(inputs)[0].double(), expected, rtol=3e-6, atol=1e-30)
    with use_precision("int8"):  # which has rougher gates, and here nothing to round
        torch.testing.assert_close(layer(inputs)[0].double(), expected, rtol=3e-4, atol=3e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"char_embedding_size": 5, "char_filters": [[1, 3], [4, 70], [7, 200]]},
        {"char_embedding_size": 21},
        {"max_word_length": 7},
        {"max_word_length": 250},
    ],
    ids=str,
)
def test_the_character_cnn(options, threads):
    model, tokenizer = small(**options)
    draw = random.Random(0)
    long_word = "".join(draw.choices("abcdefghij", k=300))
    char_ids = encode(tokenizer, [*SENTENCES, [long_word]])["char_ids"]  # with padding's zeros
    cnn = model.token_encoder.char_cnn
    pull = torch.randn(*char_ids.shape[:2], cnn.output_size)
    found = []
    for module in (cnn, copy.deepcopy(cnn).double()):
        features = module(char_ids)
        found.append([features, *torch.autograd.grad((features * pull).sum(), module.parameters())])
    assert_close(*found)


def test_pooling_steps_aside_for_what_it_cannot_read():
    cnn = small()[0].token_encoder.char_cnn
    words, lengths = torch.randint(1, 99, (3, 50), dtype=torch.int32), torch.full((3,), 50)
    assert_close([cpu_pooling(cnn, words, lengths)], [cnn.pool(words)])
    assert cpu_pooling(cnn, words, lengths + 1) is None
    for wrong in (-1, cnn.embedding.num_embeddings):
        with pytest.raises(IndexError):
            cnn(words.index_fill(1, torch.tensor([7]), wrong))
    cnn.embedding.padding_idx = 5
    assert cpu_pooling(cnn, words, lengths) is None
