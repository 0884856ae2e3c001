"""Times the whole way from raw text to entities, beside the peers, with a sentence on each line.

    python scripts/benchmarks/predicting.py news.txt --models tagger --threads 1 \\
        --spacy en_core_web_sm --transformer dslim/bert-base-NER --earlier ../earlier-clone

The contenders take turns, each in a process of its own. Every round has new lines, so no cache can
have seen them. The package is imported only in those processes, as one may run an earlier release.
"""

import argparse
import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

Work = Callable[[list[str]], object]

_WARM_UP_LINES = 50
_work: Work  # This is a worker process's own contender.


class Contender(NamedTuple):
    make: Callable[..., Work]
    arguments: tuple[Any, ...]
    stride: int = 1  # A slow one reads only every so many lines.
    clone: Path | None = None  # where its release of the package is


def task_predictor(model: str, precision: str) -> Work:
    from modeling_elmo import TaskPredictor

    return TaskPredictor(model, precision=precision).predict


def file_to_file(model: str, scratch: Path) -> Work:
    """This is all that `elmo predict` does once it has loaded the model."""
    from modeling_elmo import TaskPredictor
    from modeling_elmo.data.formats.input_file import InputFile
    from modeling_elmo.inference.prediction_job import predict_file

    predictor, path = TaskPredictor(model, precision="int8"), scratch / "in.txt"

    def work(lines: list[str]) -> None:
        path.write_text("\n".join(lines), "utf-8")
        predict_file(predictor, InputFile(path, "text"), scratch / "out.jsonl", "jsonl", True)

    return work


def onnx_runner(model: str, precision: str, folder: Path, threads: int) -> Work:
    from modeling_elmo.cli.main import main as elmo

    elmo(["export", model, str(folder), "--format=onnx", f"--precision={precision}"])
    return runpy.run_path(str(folder / "elmo_onnx.py"))["Model"](folder, threads).predict


def embedder(preset: str) -> Work:
    from modeling_elmo import ElmoConfig, ElmoModel, ElmoTokenizer, Embedder

    pair = ElmoModel(ElmoConfig.from_preset(preset)), ElmoTokenizer()
    return Embedder(pair, precision="int8").embed


def spacy_recogniser(name: str) -> Work:
    import spacy

    pipeline = spacy.load(name, enable=["ner"])
    return lambda lines: [document.ents for document in pipeline.pipe(lines)]


def transformer(name: str) -> Work:
    """It gets this package's low-precision kernels, and need not turn its tags into entities."""
    import torch

    from modeling_elmo.training.teachers.task_teacher import TaskTeacher

    teacher = TaskTeacher(name, tags_words=True)
    teacher.to(torch.device("cpu"))
    return lambda lines: teacher.logits([[line.split()] for line in lines]).argmax(dim=1)


def start(contender: Contender, threads: int, warm_up: list[str]) -> None:
    global _work
    os.environ.update(OMP_NUM_THREADS=str(threads), RAYON_NUM_THREADS=str(threads))
    sys.path[:0] = [str(contender.clone)] if contender.clone else []
    _work = contender.make(*contender.arguments)
    _work(warm_up)


def seconds(lines: list[str]) -> float:
    started = time.perf_counter()
    _work(lines)
    return time.perf_counter() - started


def contenders(given: argparse.Namespace, scratch: Path) -> dict[str, Contender]:
    found = {}
    for model in given.models:
        found[f"{model}, int8"] = Contender(task_predictor, (model, "int8"))
        found[f"{model}, fp32"] = Contender(task_predictor, (model, "fp32"))
    first, last = given.models[0], given.models[-1]
    found[f"{first}, int8, file to file"] = Contender(file_to_file, (first, scratch))
    if given.earlier:
        earlier = Contender(task_predictor, (first, "int8"), clone=given.earlier)
        found[f"{first}, int8, earlier release"] = earlier
    for precision in ("int8", "fp32") if given.onnx else ():
        how = last, precision, scratch / precision, given.threads
        found[f"{last}, ONNX in {precision}"] = Contender(onnx_runner, how, 4)
    if given.spacy:
        found[given.spacy] = Contender(spacy_recogniser, (given.spacy,))
    if given.transformer:
        found[given.transformer] = Contender(transformer, (given.transformer,), 30)
    if given.embedder:
        found["`Embedder`, int8"] = own = Contender(embedder, (given.embedder,), 6)
        if given.earlier:
            found["`Embedder`, int8, earlier release"] = own._replace(clone=given.earlier)
    return found


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text_file", type=Path)
    add("--models", nargs="+", required=True, help="taggers")
    add(
        "--earlier", type=Path, help="a clone of an earlier release, which can load the first model"
    )
    add("--onnx", action="store_true", help="also time the last model's export")
    add("--spacy", help="a spaCy model, of which only the entity recogniser runs")
    add("--transformer", help="a fine-tuned transformer")
    add(
        "--embedder", metavar="PRESET", help="also time `Embedder` with random weights of this size"
    )
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=3)
    given = parser.parse_args(argv)
    lines = given.text_file.read_text("utf-8").splitlines()
    warm_up, lines = lines[:_WARM_UP_LINES], lines[_WARM_UP_LINES:]
    size = len(lines) // given.rounds

    with ExitStack() as stack:
        chosen = contenders(given, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        context = get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in chosen}
        for started in [
            workers[x].submit(start, chosen[x], given.threads, warm_up) for x in chosen
        ]:
            started.result()
        parts = [lines[n * size : (n + 1) * size] for n in range(given.rounds)]
        rounds = [
            {x: workers[x].submit(seconds, part[:: chosen[x].stride]).result() for x in chosen}
            for part in parts
        ]

    from machine import describe

    from modeling_elmo.model.words import split_words

    speeds = {}
    for name, contender in chosen.items():
        read = (line for part in parts for line in part[:: contender.stride])
        words = sum(len(split_words(line, "punctuation")) for line in read)
        speeds[name] = words / sum(times[name] for times in rounds)
    print(
        f"{describe(threads=given.threads)}\n\n| | words/s | the first, times this |\n|---|---|---|"
    )
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,.0f} | {next(iter(speeds.values())) / speed:.2f} |")


if __name__ == "__main__":
    main()
