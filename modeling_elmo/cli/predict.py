"""`elmo predict` applies a fine-tuned model to a file."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ..data.batching import BATCH_WORDS
from ..data.formats.columns import Columns
from ..inference.options import PREDICTION_FORMATS, TASK_HELP, TOOLS
from ..model.errors import InputError
from ..model.options import PRECISIONS
from ..model.words import SPLITTING_RULES
from ..settings import ExampleFileSettings, ModelSettings, setting
from ..tasks import TASKS


@dataclass(kw_only=True)
class PredictSettings(ModelSettings, ExampleFileSettings):
    """Apply a fine-tuned model to a file: tag words, label texts or answer questions."""

    input: Path = setting(
        "A file, labelled or not, a folder of documents, or - for standard input.",
        positional=True,
        required=True,
    )
    output: Path = setting(
        "A .jsonl, .json, .csv, .tsv, .conll, .conllu or .html file, or - for standard output.",
        positional=True,
        required=True,
    )
    output_format: str | None = setting(
        "The output's format, whatever its extension, or the annotation tool to import it.",
        choices=PREDICTION_FORMATS + TOOLS,
    )
    overwrite: bool = setting("Replace the output.", False)
    probabilities: bool = setting("Write a classifier's probability of every label.", False)
    task: str | None = setting(TASK_HELP, choices=list(TASKS))
    precision: str = setting("The precision of matrix multiplications.", "fp32", choices=PRECISIONS)
    batch_words: int = setting("The most words in a batch, with padding.", BATCH_WORDS, least=1)
    word_splitting: str | None = setting(
        "How raw text is split into words. The default is the model's rule.",
        choices=SPLITTING_RULES,
    )


def predict(settings: PredictSettings) -> None:
    from ..inference.prediction_job import check_output, predict_file
    from ..inference.task_predictor import TaskPredictor

    source, output = (None if x == Path("-") else x for x in (settings.input, settings.output))
    kind = check_output(output, settings.output_format, source, settings.overwrite)
    if settings.probabilities and kind in ("html", *TOOLS):
        raise InputError(f"{kind} has no place for --probabilities. Write .jsonl or .csv.")
    predictor = TaskPredictor(
        settings.model,
        settings.device,
        settings.precision,
        task=settings.task,
        word_splitting=settings.word_splitting,
        probabilities=settings.probabilities,
        batch_words=settings.batch_words,
        revision=settings.revision,
    )
    columns = Columns(predictor._task.layout, settings.column)
    file = settings.input_file(
        source, columns, keeps_spaces=True, needs_all_columns=True, left_out=[settings.output]
    )
    count = predict_file(predictor, file, output, kind, settings.overwrite)
    where, noun = output or "The output", "document" if file.format == "document" else "example"
    print(f"{where} has predictions for {count:,} {noun}{'s' * (count != 1)}", file=sys.stderr)
