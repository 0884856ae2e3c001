"""`elmo convert` reads another tool's checkpoint, and `elmo export` writes one."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..convert.catalogue import NAMES
from ..inference.options import TASK_HELP, WARM_UP_WORDS
from ..model.errors import InputError, require_extra
from ..model.words import ASSUMED_RULE, SPLITTING_RULES, refuse_proteins, split_words
from ..settings import Settings, TextFileSettings, setting
from ..tasks import TASKS


@dataclass(kw_only=True)
class ConvertSettings(TextFileSettings):
    """Turn a checkpoint of bilm-tf, AllenNLP or ELMoForManyLangs into a model folder."""

    source: tuple[str, ...] = setting(
        f"A folder, an archive, a URL, a Hub id, an options and a weights file, or one of {NAMES}.",
        (),
        positional=True,
        required=True,
    )
    out: Path = setting("A new or empty folder for the model.", positional=True, required=True)
    revision: str | None = setting("The branch, tag or commit of a model on the Hub.")
    softmax_file: str | None = setting("A bilm-tf softmax, which makes it a language model.")
    vocab_file: str | None = setting("The vocabulary of that softmax, or of a word-level model.")
    no_softmax: bool = setting("Leave any softmax out, so that no vocabulary is needed.", False)
    options_file: str | None = setting(
        "The ELMo's options.json, or a model's name, such as original."
    )
    mix: int | None = setting("Which mix of an AllenNLP model to take, from 0.", least=0)
    mix_layer_norm: bool | None = setting(
        "Whether the mix had do_layer_norm. A bare .th file does not say."
    )
    word_splitting: str | None = setting(
        "How raw text is split into words. The default is punctuation. Proteins need character.",
        choices=SPLITTING_RULES,
    )
    warm_up: Path | None = setting(
        f"Start every text from the mean state over this file's first {WARM_UP_WORDS:,} words."
    )


def convert(settings: ConvertSettings) -> None:
    from ..hub.provenance import add_provenance
    from ..inference.warm_start import first_sentences, first_texts, warm_up
    from ..loading import import_checkpoint
    from ..output_folder import check_empty, staging_new_files

    check_empty(settings.out)
    text = settings.text_file(settings.warm_up) if settings.warm_up else None
    # Read the text before a long download.
    contents = first_texts(x for record in text or () if not record.is_filler for x in record.texts)
    if text and not contents:
        raise InputError(f"{text.name} has no words. Give a text like the model's training text.")
    if text:
        text.report()
    model, tokenizer = import_checkpoint(
        settings.source,
        softmax_file=settings.softmax_file,
        vocab_file=settings.vocab_file,
        revision=settings.revision,
        options_file=settings.options_file,
        mix=settings.mix,
        mix_layer_norm=settings.mix_layer_norm,
        with_softmax=not settings.no_softmax,
        with_head=True,
        word_splitting=settings.word_splitting,
    )
    if text:
        if ASSUMED_RULE in tokenizer.init_kwargs:
            refuse_proteins(contents)
        sentences = first_sentences(
            split_words(content, tokenizer.splitting_rule) if isinstance(content, str) else content
            for content in contents
        )
        encoder: Any = model.base_model
        warm_up(encoder, tokenizer, sentences)
        facts = {"text": Path(text.name).name, "words read": sum(map(len, sentences))}
        add_provenance(model, "warm start", facts)
    with staging_new_files(settings.out, last="config.json") as temporary:
        model.save_pretrained(temporary)
        tokenizer.save_pretrained(temporary)
    print(f"The model is in {settings.out}")


@dataclass(kw_only=True)
class ExportSettings(Settings):
    """Write a model for another tool: bilm-tf files for AllenNLP, or an ONNX graph."""

    model: str = setting("A folder, a Hub id or a checkpoint.", positional=True, required=True)
    out: Path = setting(
        "A new or empty folder, or a new .onnx file.", positional=True, required=True
    )
    format: str = setting("The format to write.", required=True, choices=["bilm-tf", "onnx"])
    head: bool = setting("Put a task's head in the ONNX graph.", True)
    precision: str = setting(
        "The precision of the ONNX graph's LSTMs.", "fp32", choices=["fp32", "int8"]
    )
    task: str | None = setting(TASK_HELP, choices=list(TASKS))
    revision: str | None = setting("The branch, tag or commit of a model on the Hub.")


def export(settings: ExportSettings) -> None:
    if settings.precision != "fp32" and settings.format != "onnx":
        raise InputError("--precision is for --format onnx. Leave it out.")
    notes, result = (_export_onnx if settings.format == "onnx" else _export_bilm_tf)(settings)
    for note in notes:
        print(f"elmo export: note: {note}", file=sys.stderr)
    print(result)


def _export_bilm_tf(settings: ExportSettings) -> tuple[list[str], str]:
    from .. import output_folder
    from ..convert.bilm_tf.writer import export_bilm_tf
    from ..loading import import_checkpoint

    output_folder.check_empty(settings.out)
    model, tokenizer = import_checkpoint(settings.model, revision=settings.revision)
    if model.config.vocab_padding:  # bilm-tf has exactly one row per word, with no padding.
        model.resize_token_embeddings(len(tokenizer))
    notes = export_bilm_tf(model, tokenizer, settings.out)
    return notes, f"The options and weights are in {settings.out}"


def _export_onnx(settings: ExportSettings) -> tuple[list[str], str]:
    """Write the graph, and if the output is a folder also the programs that run it."""
    require_extra("onnx", "onnx", "--format onnx")
    from .. import output_folder
    from ..convert.onnx.export import export_onnx
    from ..convert.onnx.runner_files import write_runners
    from ..hub.provenance import History
    from ..inference.task_predictor import has_task, task_of
    from ..loading import TASK_HEAD, load
    from ..output_folder import staging_new_files

    out = settings.out
    is_file = out.suffix.lower() == ".onnx"
    if is_file and out.exists():
        raise InputError(f"{out} already exists. Name a new file for the output.")
    if not is_file:
        output_folder.check_empty(out)
    model, tokenizer = load(settings.model, settings.revision, TASK_HEAD if settings.head else ())
    if not model.reads_vocabulary:  # It lists the words of the pretraining text.
        tokenizer = tokenizer.without_vocabulary()
    task = task_of(model, settings.task) if has_task(model) or settings.task else None
    path = out if is_file else out / "model.onnx"
    with staging_new_files(path.parent, last=path.name) as temporary:
        export_onnx(model, temporary / path.name, task, settings.precision == "int8")
        if not is_file:
            model.config.save_pretrained(temporary)  # AutoTokenizer reads the model's type from it.
            tokenizer.save_pretrained(temporary)
            write_runners(model.config, tokenizer, task, temporary)
    notes = []
    if task is None:
        notes.append("the graph gives vectors, and has no softmax or task head.")
    if task and not (settings.task or History.of(model.config).task):
        notes.append(f"the graph is for --task {task.name}. For another, pass its --task.")
    if is_file:
        notes.append("the tokenizer and the labels' names are left out. A folder would get them.")
    return notes, f"The graph is {path}"
