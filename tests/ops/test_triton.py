"""The Triton kernels: in Triton's interpreter, or with ELMO_TEST_GPU=1 on a GPU."""

import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from modeling_elmo import Embedder
from modeling_elmo.ops import batched_lstm, cuda_graphs, token_encoder
from modeling_elmo.ops.triton import lstm as triton_lstm
from tests.support.layers import (
    LAYERS,
    assert_close,
    assert_directions_equal_plain,
    assert_equal_plain,
    lstm_layer,
    random_call,
    results,
)
from tests.support.models import SENTENCES, encode, small
from tests.support.processes import ROOT, run_python

RAGGED = [18, 5, 5, 2, 1]


@pytest.fixture
def layer_of(triton_device):
    return lambda options: lstm_layer(options, triton_device, "triton")


@pytest.fixture
def launches(triton_device, monkeypatch):
    found, tile_for = [], triton_lstm.tile_for
    monkeypatch.setattr(triton_lstm, "tile_for", lambda *a: found.append(a) or tile_for(*a))
    return found


class RerunningGraphs(cuda_graphs.Graphs):
    """Stands in for a GPU's recording: a replay reruns the first call into the first outputs."""

    def can_capture(self, tensor):
        return True

    def _stream_key(self, tensor):
        return None

    def _record(self, function, inputs, stream_key):
        outputs = cuda_graphs._copies(function(*inputs))

        def replay():
            for static, new in zip(outputs, function(*inputs), strict=True):
                if static is not None:
                    static.copy_(new)

        return cuda_graphs.Recording(SimpleNamespace(replay=replay), stream_key, inputs, outputs)


@pytest.fixture
def graphs(triton_device, monkeypatch):
    fresh = cuda_graphs.Graphs() if triton_device == "cuda" else RerunningGraphs()
    monkeypatch.setattr(triton_lstm, "GRAPHS", fresh)
    return lambda: sum(recording is not None for recording in fresh._seen.values())


@pytest.mark.parametrize("options", LAYERS, ids=str)
@pytest.mark.parametrize(("with_gradients", "distinct"), [(False, None), (False, 9), (True, 9)])
def test_outputs_state_and_gradients(layer_of, launches, options, with_gradients, distinct):
    assert_equal_plain(layer_of(options), RAGGED, distinct, with_gradients)
    assert len(launches) >= len(RAGGED)


@pytest.mark.parametrize("options", LAYERS[:3], ids=str)
@pytest.mark.parametrize(("with_gradients", "distinct"), [(False, None), (False, 9), (True, None)])
def test_both_directions_with_resets(layer_of, monkeypatch, options, with_gradients, distinct):
    monkeypatch.setattr(triton_lstm, "_ROWS_TO_FUSE_INPUTS", 2)
    monkeypatch.setattr(triton_lstm, "_GRAPH_GATES", 0)
    layers = [layer_of(options), layer_of(options)]
    assert_directions_equal_plain(layers, [5, 3, 3, 1], distinct, with_gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("size", "length"), [(4, 50), (16, 9), (3, 7)])
def test_pooling(triton_device, dtype, size, length):
    filters = [[1, 5], [2, 70], [7, 8]]
    model, tokenizer = small(char_embedding_size=size, max_word_length=length, char_filters=filters)
    model.to(triton_device, dtype).set_implementation("triton")
    cnn = model.token_encoder.char_cnn
    texts = [*SENTENCES[2], *SENTENCES[3], *map(str, range(10))]
    words = torch.from_numpy(tokenizer.spell(texts)).to(triton_device)
    wide, found = copy.deepcopy(cnn).double(), []
    for each, pooled in ((cnn, token_encoder.triton_pooling(cnn, words)), (wide, wide.pool(words))):
        weights = [each.embedding.weight, *each.convolutions.parameters()]
        found.append([pooled, *torch.autograd.grad(pooled.sin().sum(), weights)])
    assert_close(*found, 1e-5 if dtype == torch.float32 else 2e-2)
    with torch.no_grad():
        assert token_encoder.triton_pooling(cnn, words).equal(found[0][0])


@pytest.mark.parametrize("distinct", [None, 3, 50])
def test_inference_in_blocks(layer_of, monkeypatch, distinct):
    monkeypatch.setattr(batched_lstm, "_BLOCK_GATES", 7 * 4 * LAYERS[0]["cell_size"])
    monkeypatch.setattr(triton_lstm, "_GRAPH_GATES", 0)
    assert_equal_plain(layer_of(LAYERS[0]), RAGGED, distinct, with_gradients=False)


@pytest.mark.parametrize(
    ("options", "by_autocast"), [*((x, True) for x in LAYERS[:3]), (LAYERS[0], False)], ids=str
)
def test_half_precision_with_every_tile(layer_of, triton_device, launches, options, by_autocast):
    # The interpreter has no bfloat16.
    for dtype in [torch.float16, torch.bfloat16][: 2 if triton_device == "cuda" else 1]:
        if dtype == torch.bfloat16 and torch.cuda.get_device_capability()[0] < 8:
            continue
        layer, sizes = layer_of(options), [515, 40, 3]
        tensors, _ = random_call(layer, sizes)
        expected = results(copy.deepcopy(layer).double(), tensors, sizes, None, True)
        with torch.autocast(triton_device, dtype, by_autocast):
            actual = results(layer if by_autocast else layer.to(dtype), tensors, sizes, None, True)
        assert actual[0].dtype == launches[-1][2] == dtype
        assert_close(actual[:3], expected[:3], 2 * torch.finfo(dtype).eps)
        # Rounding moves some numbers across a clip, where the gradient jumps.
        assert_close(actual[3:], expected[3:], 2 * torch.finfo(dtype).eps ** 0.5)


def test_the_whole_model(triton_device, launches):
    model, tokenizer = small(cell_clip=0.5, projection_clip=0.3)
    batch = encode(tokenizer, SENTENCES, SENTENCES[::-1]).to(triton_device)
    model.to(triton_device).set_implementation("triton")
    found = []
    for each in (model, copy.deepcopy(model).double()):
        output = each(**batch, return_state=True)
        gradients = torch.autograd.grad(output[0].sin().sum(), each.parameters())
        found.append([output[0], *output.state, *gradients])
    assert_close(*found, 1e-4)
    assert launches


def test_a_sentence_longer_than_a_batch(triton_device):
    pair, words = small(), [f"w{number % 7}" for number in range(13)]
    expected = Embedder(pair).embed([words], "all")
    embedder = Embedder(pair, triton_device, batch_words=8, implementation="triton")
    actual = embedder.embed([words], "all")
    assert_close(map(torch.from_numpy, actual), map(torch.from_numpy, expected))


@pytest.mark.parametrize("with_gradients", [False, True])
def test_graphs_follow_new_inputs_and_weights(layer_of, graphs, with_gradients):
    layer, each = layer_of(LAYERS[0]), 1 + with_gradients
    for recorded in (0, each, each):
        assert_equal_plain(layer, [3, 2], 4, with_gradients)
        assert graphs() == recorded
        for weight in layer.parameters():
            weight.data.mul_(0.9)
    old = [weight.data for weight in layer.parameters()]  # so that the new ones lie elsewhere
    layer.load_state_dict(layer_of(LAYERS[0]).state_dict(), assign=True)
    for _ in range(2):
        assert_equal_plain(layer, [3, 2], 4, with_gradients)
    assert graphs() == each + 1  # the backward pass takes its weights from the tape
    del old


def test_a_replay_leaves_earlier_results_and_tapes_alone(layer_of, graphs):
    layer = layer_of(LAYERS[0])
    inputs = torch.randn(3, 2, 2, 11, device=layer.state_gates.weight.device)
    with torch.inference_mode():
        for _ in range(2):
            layer(inputs[0])
    found = []
    for each in (layer, copy.deepcopy(layer).double()):
        outputs = torch.stack([each(x.to(each.state_gates.weight))[0] for x in inputs])
        found.append([outputs, *torch.autograd.grad(outputs.sin().sum(), each.parameters())])
    assert_close(*found)
    assert graphs() == 3


def test_graphs_are_shared_by_threads_and_bounded(triton_device, graphs, monkeypatch):
    def double(size):
        values = torch.randn(size, device=triton_device)
        (result,) = triton_lstm.GRAPHS.run("double", lambda x: [2 * x], [values], [])
        return torch.equal(result, 2 * values)

    monkeypatch.setattr(cuda_graphs, "_MAX_BYTES", 3 * 8 * 110)
    assert all(map(double, [size for size in range(100, 110) for _ in range(2)]))
    assert graphs() == 3
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(double, 20 * [107, 108, 109]))


def test_the_kernels_compile_for_new_and_old_cards(triton_device, tmp_path):
    script = ROOT / "tests/support/compile_for_gpus.py"
    variables = {"TRITON_INTERPRET": 0, "TRITON_CACHE_DIR": tmp_path, "PYTHONPATH": ROOT}
    output = run_python(script, imported=None, **variables)
    assert output.count("fits") == len(output.splitlines()) > 10
