"""Labels a whole file in constant memory. The output appears whole or not at all."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import tee
from pathlib import Path
from typing import IO

import fsspec
from tqdm.auto import tqdm

from ..data.formats.detection import format_of
from ..data.formats.input_file import InputFile
from ..data.formats.records import Record, errors_with_filename
from ..model.errors import InputError
from ..output_folder import atomic_file, check_output_file
from .options import OUTPUT_FORMATS
from .task_outputs import Prediction
from .task_predictor import TaskPredictor
from .writers import copy_with_tags, write_conll, write_json_lines, write_table


def check_output(
    output: Path | None, given: str | None, source: Path | None, overwrite: bool
) -> str:
    """Return the output's format. None stands for standard output or input."""
    if output is None:
        return given or "jsonl"
    kind = given or {"json": "jsonl"}.get(named := format_of(output), named)
    if kind not in OUTPUT_FORMATS:
        endings = ", ".join(f".{name}" for name in OUTPUT_FORMATS)
        raise InputError(f"{output} must end in one of {endings}. Or set --output_format.")
    check_output_file(output, source, overwrite)
    return kind


def predict_file(predictor: TaskPredictor, file: InputFile, output: Path | None, kind: str) -> int:
    """Write the predictions in the format `kind`, and return how many there are."""
    if kind in ("conll", "conllu") and predictor.task != "token":
        raise InputError(f"{kind} holds a tag for each word. Write .jsonl, .csv or .tsv.")
    # Reading the input once first reports a bad line now, and not hours into the run.
    if (total := sum(1 for _ in file) if file.can_reread else None) == 0:
        raise InputError(f"{file.name} holds no examples. Give a file with text.")
    if file.can_reread:
        file.report()
    lines = file.open()
    is_copy = kind in ("conll", "conllu") and kind == file.format
    lines, to_copy = tee(lines) if is_copy else (lines, lines)
    records, to_predict = tee(file.read(lines))
    is_single = predictor.task in ("token", "text")
    predictions = predictor.predict_lazily(r.texts[0] if is_single else r.texts for r in to_predict)
    count = 0

    def results() -> Iterator[tuple[Record, Prediction]]:
        nonlocal count
        for pair in tqdm(zip(records, predictions, strict=True), "Predicting", total, disable=None):
            count += 1
            yield pair

    with _writing(output) as stream, errors_with_filename(file.name):
        if is_copy:
            copy_with_tags(results(), to_copy, stream, kind == "conllu")
        elif kind in ("conll", "conllu"):
            write_conll(results(), stream, kind == "conllu")
        elif kind == "jsonl":
            write_json_lines(results(), stream)
        else:
            write_table(results(), stream, "," if kind == "csv" else "\t")
    if not file.can_reread:
        file.report()
    return count


@contextmanager
def _writing(output: Path | None) -> Iterator[IO[str]]:
    if output is None:
        yield sys.stdout
        return
    compress = fsspec.compression.compr[fsspec.utils.infer_compression(output.name)]
    with (
        atomic_file(output) as temporary,
        temporary.open("wb") as raw,
        io.TextIOWrapper(compress(raw, mode="wb"), "utf-8", "backslashreplace", "") as stream,
    ):
        yield stream
