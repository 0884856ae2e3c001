"""The kernels as clang builds them, and on ARM under an emulator, against the readable code."""

import copy

import pytest
import torch

from modeling_elmo import ElmoForLanguageModeling, InputError, TaskPredictor
from modeling_elmo.ops.cpu import build, features, library
from modeling_elmo.ops.cpu.linear import Matrix
from modeling_elmo.ops.cross_entropy import score_targets
from tests.support.emulator import CROSS_COMPILER, QEMU, EmulatedLibrary
from tests.support.layers import LAYERS, assert_close, assert_equal_plain, lstm_layer
from tests.support.models import SENTENCES, encode, layers_of, small
from tests.support.tasks import assert_same_predictions, with_head

# The Cortex-A72 has no dot products, so it shows that the plain build uses none.
BUILDS = {
    "clang on x86": ("clang++", None, None),
    "GCC on ARM": (CROSS_COMPILER, ("neon",), "cortex-a72"),
    "clang on ARM": ("clang++ --target=aarch64-linux-gnu", ("neon", "dotprod"), "neoverse-n1"),
}


@pytest.fixture(scope="module", params=BUILDS)
def built(request, compiler, program, tmp_path_factory):
    command, wanted, cpu = BUILDS[request.param]
    for name in (command.split()[0], *([CROSS_COMPILER, QEMU] if cpu else [])):
        program(name)
    wanted, path = wanted or features.cpu_features(), tmp_path_factory.mktemp("build") / "a.so"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", command)
        build.build(wanted, path)
    loaded = EmulatedLibrary(path, cpu) if cpu else library._open(path)
    yield loaded, wanted
    if cpu:
        loaded.process.communicate()


@pytest.fixture(autouse=True)
def kernels(built, monkeypatch):
    """Every call has three threads, however little its work."""
    loaded, wanted = built
    if isinstance(loaded, EmulatedLibrary):
        loaded.watch_tensors(monkeypatch)
        has = {**torch.cpu.get_capabilities(), "dot": "dotprod" in wanted}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
        monkeypatch.setattr(features.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(library, "_load", lambda _: (loaded, None))
    for module in ("linear", "lstm", "pooling", "cross_entropy", "crf"):
        monkeypatch.setattr(
            f"modeling_elmo.ops.cpu.{module}.run", lambda name, _, *x: getattr(loaded, name)(3, *x)
        )
    features.cpu_features.cache_clear()
    assert features.cpu_features() == wanted
    yield
    features.cpu_features.cache_clear()


@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 9, 3), (13, 65, 515), (7, 64, 32)])
def test_products(rows, outputs, inputs):
    x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    expected = x.double() @ weight.double().T + bias
    matrices = {Matrix.of(weight, 1): 2e-6, Matrix(weight, "fp32"): 2e-6}
    for matrix, tolerance in (matrices | {Matrix(weight, "int8"): 3e-2}).items():
        for given in (x, x.T.contiguous().T):
            assert_close([matrix(given, bias)], [expected], tolerance)


def test_int8_at_its_extremes():
    x = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 512)
    weight = torch.tensor([[1.0], [-1.0]]).repeat(8, 512)
    assert_close([Matrix(weight, "int8")(x)], [x @ weight.T])


@pytest.mark.parametrize("options", LAYERS, ids=str)
def test_the_lstms_outputs_state_and_gradients(options):
    for with_gradients in (False, True):
        assert_equal_plain(lstm_layer(options), [7, 7, 4, 2, 1], 9, with_gradients)


@pytest.mark.parametrize("sentences", [SENTENCES, SENTENCES[:1]])
def test_a_whole_language_model(sentences):
    model, tokenizer = small(ElmoForLanguageModeling)
    batch, found = encode(tokenizer, sentences), []
    for each in (model, copy.deepcopy(model).double()):
        with torch.no_grad():
            layers = layers_of(each.elmo, batch)
        vectors = layers_of(each.elmo, batch)[-1].flatten(0, 1)[:, : each.config.projection_size]
        losses, _ = score_targets(each.softmaxes[0], vectors, batch["input_ids"].flatten())
        trained = [weight for weight in each.parameters() if weight.requires_grad]
        grads = torch.autograd.grad(losses.sum(), trained, materialize_grads=True)
        found.append([layers, losses, torch.cat([grad.flatten() for grad in grads])])
    assert_close(*found, 1e-4)


def test_a_tagger(built):
    model, tokenizer = with_head("crf")
    plain = copy.deepcopy(model)
    plain.set_implementation("plain")
    expected = TaskPredictor((plain, tokenizer)).predict(SENTENCES)
    assert_same_predictions(TaskPredictor((model, tokenizer)).predict(SENTENCES), expected)
    if built[1] == ("neon",):
        with pytest.raises(InputError, match="no fast int8"):
            TaskPredictor((model, tokenizer), precision="int8")
        return
    rounded = TaskPredictor((model, tokenizer), precision="int8").predict(SENTENCES)
    for ours, theirs in zip(rounded, expected, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=0.05)
