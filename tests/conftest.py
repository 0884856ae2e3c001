import gc
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

# Before any Hugging Face import: no test may reach the real Hub, the user's cache or a GPU.
_HF_HOME = tempfile.TemporaryDirectory()
os.environ.update(
    HF_HOME=_HF_HOME.name,
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    ACCELERATE_USE_CPU="true",
)
# Only scripts/benchmarks/gpu.py asks for the Triton tests to run on a real GPU.
if not os.environ.get("ELMO_TEST_GPU"):
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")

import pytest  # noqa: E402
import torch  # noqa: E402
from random_checkpoint import write_random_checkpoint  # noqa: E402

from modeling_elmo import ElmoConfig, ElmoModel, ElmoTokenizer  # noqa: E402
from modeling_elmo.ops.cpu import build, features  # noqa: E402
from modeling_elmo.ops.cpu import library as cpu_library  # noqa: E402
from tests.support.models import SMALL, SMALL_BILM_TF, SMALL_FLAGS, story_lines  # noqa: E402

REFERENCES = Path(os.environ.get("ELMO_REFERENCES") or Path(__file__).parents[2] / "shared")


def _unavailable(reason):
    if os.environ.get("ELMO_REQUIRE_REFERENCES"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="module")
def _quick_garbage_collection():
    """`Trainer` collects twice in each run, and would scan every library's objects each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def references():
    if not (REFERENCES / "checkpoints").is_dir():
        _unavailable("needs the reference checkpoints, which are not shipped: see CONTRIBUTING.md")
    return REFERENCES


@pytest.fixture(scope="session")
def allennlp():
    import allennlp_peer

    if not allennlp_peer.is_installed():
        _unavailable(f"compares with AllenNLP: {allennlp_peer.INSTALL}")
    return allennlp_peer


@pytest.fixture(scope="session")
def manylangs():
    if importlib.util.find_spec("elmoformanylangs") is None:
        _unavailable(
            "compares with ELMoForManyLangs: "
            "pip install --no-deps elmoformanylangs==0.0.4.post2 overrides==3.1.0"
        )
    return importlib.import_module("elmoformanylangs")


@pytest.fixture(scope="session")
def tensorflow():
    if importlib.util.find_spec("tensorflow") is None:
        _unavailable('reads TensorFlow checkpoints: pip install ".[tensorflow]"')


@pytest.fixture(scope="session")
def triton_device():
    if importlib.util.find_spec("triton") is None:
        _unavailable("needs Triton, which is only for Linux: pip install triton")
    return "cuda" if os.environ.get("ELMO_TEST_GPU") else "cpu"


@pytest.fixture(scope="session")
def program():
    """Skips the test unless the program that it is called with is installed."""
    return lambda name: shutil.which(name) or _unavailable(f"needs {name}: see CONTRIBUTING.md")


@pytest.fixture(scope="session")
def node_modules(program):
    program("node")
    if not (folder := Path(sys.prefix, "node_modules")).is_dir():
        packages = "onnxruntime-node @huggingface/tokenizers"
        _unavailable(f"runs in Node: npm install --ignore-scripts --prefix {sys.prefix} {packages}")
    return folder


@pytest.fixture(scope="session")
def compiler():
    if sys.platform not in build.SYSTEMS or not (features.cpu_features() and build.has_compiler()):
        _unavailable("the CPU kernels need Linux or macOS, AVX2 or ARM, and g++ or clang++")


@pytest.fixture(params=["own", "avx2", "avx-vnni", "plain avx512"])
def instructions(request, compiler, monkeypatch):
    """Makes this processor pass for each kind that it can stand in for."""
    if request.param != "own" and "neon" in features.cpu_features():
        pytest.skip("needs an x86 processor")
    has = dict(torch.cpu.get_capabilities())
    if request.param == "plain avx512":
        has.update(avx512_vnni=False, avx512_bf16=False)
    elif request.param != "own":
        has.update(avx512_f=False, avx_vnni=has.get("avx_vnni") and request.param == "avx-vnni")
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    features.cpu_features.cache_clear()
    assert cpu_library.library() is not None
    yield
    features.cpu_features.cache_clear()


@pytest.fixture
def published(tmp_path):
    """A folder with a small bilm-tf checkpoint."""
    write_random_checkpoint(tmp_path / "published", SMALL_BILM_TF)
    return tmp_path / "published"


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """A model folder whose vectors tell all words apart, which those of `trained` need not."""
    folder = tmp_path_factory.mktemp("untrained")
    torch.manual_seed(0)
    tokenizer = ElmoTokenizer(" ".join([*story_lines(50, seed=0), "who what when"]).split())
    sizes = {"word_embedding_size": 16, "projection_size": 32, "cell_size": 64}
    for part in ElmoModel(ElmoConfig(**{**SMALL, **sizes}, vocab_size=len(tokenizer))), tokenizer:
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def task_models(tmp_path_factory):
    """The folders of task models with random weights, by kind."""
    from tests.support.tasks import HEADS, with_head

    torch.manual_seed(0)
    pairs = {kind: with_head(kind) for kind in HEADS}
    names = {"id2label": dict(enumerate("012")), "problem_type": "multi_label_classification"}
    pairs["multi"] = with_head("text", **names)
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in pairs}
    for kind, parts in pairs.items():
        for part in parts:
            part.save_pretrained(folders[kind])
    return folders


@pytest.fixture
def elmo(capsys):
    """Runs the command in this process, and returns its exit status, output and error output."""
    from modeling_elmo.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def stories(tmp_path_factory):
    """A folder with train.txt and valid.txt. Only the second has the word "heldout"."""
    folder = tmp_path_factory.mktemp("stories")
    (folder / "train.txt").write_text("\n".join(story_lines(400, seed=0)))
    (folder / "valid.txt").write_text("\n".join([*story_lines(40, seed=1), "heldout heldout ."]))
    return folder


@pytest.fixture(scope="session")
def trained(stories):
    """The output folder of a short pretraining run on `stories`."""
    from modeling_elmo.cli.main import main

    files = [f"--train_file={stories}/train.txt", f"--validation_file={stories}/valid.txt"]
    options = ["--max_steps=120", "--save_steps=100", "--learning_rate=0.02"]
    assert main(["pretrain", *files, f"--output_dir={stories}/model", *options, *SMALL_FLAGS]) == 0
    return stories / "model"
