"""Describes this machine's devices, and checks their fast paths against the plain one."""

import importlib.util
import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .data.corpus.cache import temporary_corpus
from .data.corpus.sources import Files
from .data.corpus.windows import EncodedCorpus, Epoch, PackedBatches
from .data.corpus.writer import Preprocessing
from .model.configuration import ElmoConfig
from .model.elmo import ElmoModel
from .model.language_model import ElmoForLanguageModeling
from .model.softmax import FullSoftmax
from .model.tokenization import ElmoTokenizer
from .ops.cpu.features import cpu_features
from .ops.cpu.library import kernel_status, library
from .ops.cpu.onednn import has_onednn
from .ops.cross_entropy import score_targets
from .ops.devices import check_device, computing_in, precisions_of
from .ops.linear import repeated_product
from .training.pretrain.run import start_processes
from .training.pretrain.settings import PretrainingSettings
from .training.pretrain.train_step import TrainStep

_PACKAGES = (
    *("modeling-elmo", "torch", "transformers", "tokenizers", "accelerate", "datasets"),
    *("huggingface-hub", "safetensors", "numpy", "triton"),
)

Job = Callable[[], Sequence[Tensor]]

HEADER = f"{'path':36}{'error':>9}{'limit':>9}{'ms':>9}{'plain ms':>10}"
# These limit the relative error. Gradients get more, as rounding can change what max pooling picks.
_LIMITS = {"fp32": 1e-4, "bf16": 3e-2, "fp16": 4e-3, "int8": 6e-2}
_GRADIENT_LIMITS = {"fp32": 5e-3, "bf16": 0.3, "fp16": 0.1}
_CALLS = 4  # The first call builds kernels, and the second captures CUDA graphs.
_SENTENCES, _STEPS, _CLASSES = 64, 8, 1000


def devices_to_describe(chosen: str | None) -> list[torch.device]:
    if chosen is not None:
        check_device(chosen)
        return [torch.device(chosen)]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return [torch.device("cpu"), *([accelerator] if accelerator else [])]


def describe(devices: Sequence[torch.device]) -> Iterator[str]:
    yield f"python: {platform.python_version()} on {platform.platform()}"
    for name in _PACKAGES:
        try:
            # Only torch itself knows its build, such as "+cu130".
            yield f"{name}: {torch.__version__ if name == 'torch' else metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield f"{name}: not installed"
    for device in devices:
        yield f"{device}: {_hardware(device)}"
        yield f"  precisions: {', '.join(precisions_of(device))}"
        yield f"  runs on: {_default_path(device)}"
        if device.type == "cpu":
            yield f"  compiled kernels: {kernel_status()}"


def _default_path(device: torch.device) -> str:
    if device.type == "cpu":
        plain = "PyTorch with oneDNN" if has_onednn() else "plain PyTorch"
        return "the compiled kernels" if library() else plain
    more = ", or with --implementation triton the Triton kernels" if device.type == "cuda" else ""
    return f"batched PyTorch{more}"


def _hardware(device: torch.device) -> str:
    if device.type == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        features = " ".join(cpu_features()) or platform.machine()
        return f"{name} ({features}), threads: {torch.get_num_threads()}"
    if device.type != "cuda":
        return "an accelerator that this package has never run on"
    card, count = torch.cuda.get_device_properties(device), torch.cuda.device_count()
    return (
        f"{card.name}, compute capability {card.major}.{card.minor}, "
        f"{card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}; {count} visible"
    )


@dataclass(frozen=True)
class Result:
    name: str
    error: float
    limit: float
    seconds: float
    plain_seconds: float
    problem: str = ""  # This describes the exception, if the path raised one.

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        times = f"{1000 * self.seconds:9.1f}{1000 * self.plain_seconds:10.1f}"
        verdict = "ok" if self.passed else f"FAILED {self.problem}"
        return f"{self.name:36}{self.error:9.1e}{self.limit:9.0e}{times}  {verdict}"


def check_fast_paths(device: torch.device, preset: str) -> Iterator[Result]:
    sentences = _sentences(_SENTENCES)
    many, one = (
        ElmoTokenizer()(some, padding=True, return_tensors="pt").to(device)
        for some in (sentences, sentences[:1])
    )
    torch.manual_seed(0)
    model: Any = ElmoModel(ElmoConfig.from_preset(preset)).eval()
    model.softmax = FullSoftmax(model.config.hidden_size, _CLASSES)
    model.to(device)
    for kind, job, batch, limits in (
        ("vectors", _vectors, many, _LIMITS),
        ("one sentence", _vectors, one, _LIMITS),
        ("gradients", _gradients, many, _GRADIENT_LIMITS),
    ):
        model.set_implementation("plain")
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            plain = _timed(partial(job, model, batch, "fp32"))
        for name, implementation, precision in _paths(device, job is _gradients):
            model.set_implementation(implementation)
            if name == "oneDNN" and precision == "fp32" and not _is_large_for_onednn(model):
                continue
            fast = partial(job, model, batch, precision)
            yield _compare(f"{name} {precision}, {kind}", fast, *plain, limits[precision])
    if _has_cuda_graphs(device):
        yield _check_replayed_steps(preset)


@torch.no_grad()
def _is_large_for_onednn(model: Any) -> bool:
    """Return whether oneDNN is used in float32. For small layers there is nothing to compare."""
    linear = model.bilm.forward_stack.layers[0].state_gates
    return repeated_product(linear, 1) is not linear


def _has_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _paths(device: torch.device, with_gradients: bool) -> list[tuple[str, str, str]]:
    """Return the name, implementation and precision of each fast path on the device."""
    precisions = precisions_of(device)
    if device.type == "cpu":  # The CPU uses low precision and oneDNN only without gradients.
        has = {
            ("compiled", "auto"): library(),
            ("oneDNN", "torch"): has_onednn() and not with_gradients,
        }
        precisions = ["fp32"] if with_gradients else precisions
    else:
        has_triton = device.type == "cuda" and importlib.util.find_spec("triton") is not None
        has = {("batched PyTorch", "torch"): True, ("Triton", "triton"): has_triton}
    return [(*path, precision) for path in has if has[path] for precision in precisions]


def _vectors(model: ElmoModel, batch: Any, precision: str) -> list[Tensor]:
    with torch.no_grad(), computing_in(precision, model):
        output = model(**batch, output_hidden_states=True, return_state=True)
    return [*output.hidden_states, *output.state]


def _gradients(model: Any, batch: Any, precision: str) -> Sequence[Tensor]:
    with computing_in(precision, model):
        vectors = model(**batch).last_hidden_state.flatten(0, 1)
        targets = batch["char_ids"].sum(dim=2).flatten() % _CLASSES
        loss = vectors.float().square().sum()
        loss = loss + score_targets(model.softmax, vectors, targets)[0].sum()
    parts = model.token_encoder, model.bilm, model.softmax
    return torch.autograd.grad(loss, [weight for part in parts for weight in part.parameters()])


def _check_replayed_steps(preset: str) -> Result:
    """Compare padded training steps that are replayed as a CUDA graph with eager, unpadded ones."""
    sentences = _sentences(16 * _SENTENCES)
    tokenizer = ElmoTokenizer(sorted({word for text in sentences for word in text.split()}))
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder, "text")).write_text("\n".join(sentences))
        corpus = temporary_corpus(Files([text]), Preprocessing("whitespace"))
        encoded = EncodedCorpus(corpus, tokenizer)
    settings = PretrainingSettings(train_file=(text,), output_dir=text, optim="adagrad", tf32=False)
    processes = start_processes(settings)
    streams = PackedBatches(encoded, settings.batch_size, settings.window_length)
    windows = list(islice(streams.windows(Epoch(encoded.corpus), range(streams.rows)), _STEPS))

    def training(is_replayed: bool) -> Job:
        torch.manual_seed(0)
        options = {"softmax": "sampled", "num_negatives": 256, "dropout": 0}
        config = ElmoConfig.from_preset(preset, vocab_size=len(tokenizer), **options)
        model: Any = ElmoForLanguageModeling(config)
        model.to(processes.device)
        chosen = replace(settings, cuda_graphs=is_replayed)
        train_step = TrainStep(model, encoded.target_counts, chosen, processes)
        if is_replayed:
            train_step.prepare(windows)

        def steps() -> list[Tensor]:
            for number, window in enumerate(windows):
                train_step.run(window, number, 0.05)
            return [torch.stack([sums for sums, _ in train_step.read_results()])[..., 0]]  # type: ignore[misc]

        return steps

    name = f"--cuda_graphs, {_STEPS} steps' losses"
    return _compare(name, training(True), *_timed(training(False)), _LIMITS["fp32"])


def _sentences(count: int) -> list[str]:
    """Return sentences of made-up words whose frequencies follow Zipf's law."""
    draw = np.random.default_rng(0)
    ranks = (draw.zipf(1.2, length) % 10**6 for length in draw.integers(10, 30, count))
    return [" ".join(f"{rank**2:x}" for rank in some.tolist()) for some in ranks]


def _timed(job: Job) -> tuple[Sequence[Tensor], float]:
    """Run `job` several times. Return its last results and its shortest time in seconds."""
    seconds = []
    for _ in range(_CALLS):
        started = time.perf_counter()
        results = job()
        results[-1].flatten()[0].item()  # This waits for the device.
        seconds.append(time.perf_counter() - started)
    return results, min(seconds)


def _compare(
    name: str, job: Job, expected: Sequence[Tensor], plain_seconds: float, limit: float
) -> Result:
    try:
        found, seconds = _timed(job)
    except Exception as error:  # One path that cannot run must not hide the others.
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        return Result(name, torch.nan, limit, torch.nan, plain_seconds, cause)
    pairs = zip(found, expected, strict=True)
    errors = torch.stack([(ours.float() - plain).norm() / plain.norm() for ours, plain in pairs])
    return Result(name, float(errors.max()), limit, seconds, plain_seconds)
