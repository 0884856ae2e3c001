"""Test the Triton kernels on this machine's GPU, then time them beside AllenNLP and cuDNN.

Inference is timed from a tokenized batch on the GPU to all layers there, except for `Embedder`,
which goes from words to arrays in main memory. Errors are against the plain code in float64,
and ratios against AllenNLP at its fastest.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import allennlp_peer
import machine
import torch
import training
from contenders import use_stock_lstms
from random_checkpoint import preset_options, write_random_checkpoint
from texts import Sentences, read_sentences, windows
from torch import Tensor

from modeling_elmo import Embedder, import_checkpoint
from modeling_elmo.model.options import PRESETS
from modeling_elmo.ops.devices import HALVES

Run = Callable[[dict[str, Tensor]], Sequence[Tensor]]

_WORDS = 25


def layers(model: Any, batch: dict[str, Tensor]) -> Sequence[Tensor]:
    return model(**batch, output_hidden_states=True).hidden_states


def contenders(folder: Path, device: str, precision: str) -> Iterator[tuple[str, Run]]:
    peer = allennlp_peer.AllenNlpElmo(folder / "options.json", folder / "weights.hdf5").bilm
    peer.to(device)

    def run_peer(setting: str, batch: dict[str, Tensor]) -> Sequence[Tensor]:
        peer._elmo_lstm.reset_states()
        torch.set_float32_matmul_precision("high" if setting == "tf32" else "highest")
        try:
            with torch.autocast(device, HALVES.get(setting), setting in HALVES):
                return peer(batch["char_ids"][:, 1:-1])["activations"]
        finally:
            torch.set_float32_matmul_precision("highest")

    for setting in ("fp32", "tf32", precision):
        yield f"AllenNLP {setting}", partial(run_peer, setting)
    for name in ("cuDNN, no clips", "torch", "triton"):
        model = import_checkpoint(folder)[0]
        if name in ("torch", "triton"):
            model.set_implementation(name)
        else:
            use_stock_lstms(model)
        yield f"{name} {precision}", partial(layers, model.to(device, HALVES[precision]))


def median_seconds(job: Callable[[], object], device: str, repeats: int) -> float:
    """After two untimed calls, in which kernels are built and graphs recorded."""
    return statistics.median([machine.seconds(job, device) for _ in range(2 + repeats)][2:])


@torch.no_grad()
def time_inference(arguments: argparse.Namespace, folder: Path, text: Sentences) -> bool:
    """Returns whether everything ran."""
    device, precision, is_whole = arguments.device, arguments.precision, True
    timed = partial(median_seconds, device=device, repeats=arguments.repeats)
    model, tokenizer = import_checkpoint(folder)

    def batch_of(rows: int) -> Any:
        words = windows(text, rows, _WORDS)
        return tokenizer(words, is_split_into_words=True, return_tensors="pt").to(device)

    sample = batch_of(min(arguments.batch_sizes))
    expected = torch.stack(list(layers(copy.deepcopy(model).to(device, torch.float64), sample)))
    print(f"{'':22}{'words/s':>11}{'best batch':>12}{'one sentence':>14}{'error':>9}{'ratio':>7}")
    fastest_peer = 0.0
    for name, run in contenders(folder, device, precision):
        try:  # one failure should not cost the other figures
            difference = (torch.stack(list(run(sample))) - expected).norm(dim=-1)
            error = float((difference / expected.norm(dim=-1)).max())
            alone = timed(partial(run, batch_of(1)))
            rate, best = max(
                (rows * _WORDS / timed(partial(run, batch_of(rows))), rows)
                for rows in arguments.batch_sizes
            )
            fastest_peer = max(fastest_peer, rate if name.startswith("AllenNLP") else 0.0)
            figures = f"{rate:11,.0f}{best:12}{1000 * alone:11.2f} ms{error:9.1e}"
            ratio = "" if name.startswith("AllenNLP") else f"{rate / (fastest_peer or rate):7.1f}"
            print(f"{name:22}{figures}{ratio}", flush=True)
        except RuntimeError:
            print(f"{name} failed:\n{traceback.format_exc(limit=-1)}")
            is_whole = False

    rows = max(arguments.batch_sizes)
    embedder = Embedder(
        folder,
        device,
        "fp32" if device == "cpu" else precision,
        batch_words=rows * (_WORDS + 2),
        implementation="triton",
    )
    job = partial(embedder.embed, windows(text, rows, _WORDS), "all")
    print(f"{'Embedder, triton':22}{rows * _WORDS / timed(job):11,.0f}{rows:12}")
    return is_whole


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text_file", type=Path, help="a tokenized sentence a line (default: Python's manual)")
    add("--precision", choices=HALVES, default="bf16", help="fp16 for cards before Ampere")
    add("--preset", choices=PRESETS, default="original")
    add("--batch_sizes", type=int, nargs="+", default=[64, 256, 1024, 2048])
    add("--training_rows", type=int, nargs="*", default=[128, 512])
    add("--repeats", type=int, default=5)
    add("--skip_tests", action="store_true")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    arguments = parser.parse_args(argv)
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    allennlp_peer.load()
    print(machine.describe(arguments.device), flush=True)

    passed = True
    if not arguments.skip_tests:
        tests = [sys.executable, "-m", "pytest", "tests/ops/test_triton.py", "-k", "not compile"]
        environment = {**os.environ, "ELMO_TEST_GPU": "1" if arguments.device == "cuda" else ""}
        passed = subprocess.call(tests, cwd=Path(__file__).parents[2], env=environment) == 0
    with tempfile.TemporaryDirectory() as name:
        write_random_checkpoint(Path(name), preset_options(arguments.preset))
        passed &= time_inference(arguments, Path(name), read_sentences(arguments.text_file))
    # fp16 would need a loss scaler, which the training benchmark does not have.
    precision = "bf16" if arguments.precision == "bf16" else "fp32"
    flags = [f"--preset={arguments.preset}", f"--device={arguments.device}"]
    flags += [f"--precision={precision}", f"--steps={arguments.repeats}"]
    flags += [f"--text_file={arguments.text_file}"] if arguments.text_file else []
    for rows in arguments.training_rows:
        training.main([*flags, f"--rows={rows}", "--implementation=triton"])
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
