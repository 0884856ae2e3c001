"""A whole fine-tuning run: from labelled files to a model folder with its scores."""

import json
import logging
import math
import random
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from transformers import set_seed

from ..data.formats.sentences import errors_with_filename
from ..data.tasks.examples import Example
from ..data.tasks.task_files import read_examples
from ..hub.cards import record_provenance
from ..hub.saved_models import describe_start
from ..loading import import_encoder
from ..model.base_model import ElmoModel
from ..model.configuration import ElmoConfig
from ..model.errors import InputError
from ..model.options import HEAD_OPTIONS
from ..model.task_model import ElmoTaskModel
from ..ops.devices import check_device
from ..output_folder import check_empty, create, staging
from .answering import Answering
from .arguments import FinetuningArguments
from .batches import Batches
from .classification import Regression, text_task
from .loop import Epochs, describe, train
from .tagging import Tagging
from .task import Figures, Split, Task

logger = logging.getLogger(__name__)

_SUMMARY = (
    "Fine-tuned with `elmo finetune`. The validation examples chose the epoch, so their scores "
    "flatter it a little."
)


def finetune(arguments: FinetuningArguments) -> None:
    started = time.perf_counter()
    check_empty(arguments.output_dir)
    if arguments.device is not None:
        check_device(arguments.device)
    task, files = _read(arguments)
    encoder, tokenizer = import_encoder(arguments.model, arguments.revision)
    if arguments.word_splitting:
        tokenizer = tokenizer.with_word_splitting(arguments.word_splitting)
    start = describe_start(arguments.model, encoder.config)
    set_seed(arguments.seed)
    model = _with_head(encoder, task, arguments)
    del encoder  # the model has its own copy of the weights
    splits = {name: Split.of(*file, task, tokenizer.word_splitting) for name, file in files.items()}
    create(arguments.output_dir)
    logger.info(_as_understood(splits, task, model.config))

    with ExitStack() as stack:
        batches = {
            name: stack.enter_context(closing(Batches(split, task, tokenizer)))
            for name, split in splits.items()
        }
        epochs, saves = train(model, batches["train"], batches["eval"], task.main_figure, arguments)
        if not saves:
            return
        results = {"eval": epochs.figures}
        if "test" in batches:
            results["test"] = batches["test"].evaluate(model)
    if isinstance(task, Regression):
        task.restore_scale(model)

    shares = model.scalar_mix.weights.softmax(dim=0).tolist()
    if (only := model.config.head_input_layer) is not None:
        shares = [float(depth == only) for depth in range(model.config.num_hidden_layers + 1)]
    _record(model, arguments, splits, epochs, results, shares, start)
    with staging(arguments.output_dir, last="config.json") as aside:
        model.save_pretrained(aside)
        tokenizer.save_pretrained(aside)
        for name, figures in results.items():
            named: dict[str, Any] = {f"{name}_{key}": value for key, value in figures.items()}
            named |= {"epoch": epochs.best, "layer_weights": shares}
            (aside / f"{name}_results.json").write_text(json.dumps(named, indent=2) + "\n")
    logger.info(f"Kept epoch {epochs.best}. Layer weights: {', '.join(f'{x:.2f}' for x in shares)}")
    for name, figures in results.items():
        logger.info(f"{'test' if name == 'test' else 'validation'}: {describe(figures)}")
    logger.info(f"Saved to {arguments.output_dir} after {time.perf_counter() - started:.0f} s.")


def _read(arguments: FinetuningArguments) -> tuple[Task, dict[str, tuple[Path, list[Example]]]]:
    paths = {
        "train": arguments.train_file,
        "eval": arguments.validation_file,
        "test": arguments.test_file,
    }
    options = arguments.task, arguments.input_format, arguments.column, arguments.label_column
    files = {name: (path, read_examples(path, *options)) for name, path in paths.items() if path}
    path, examples = files["train"]
    task: Task
    with errors_with_filename(path):
        if arguments.task in ("text", "pair"):
            task = text_task(examples, arguments.problem_type)
        else:
            task = Tagging(examples) if arguments.task == "token" else Answering()
    if "eval" not in files:
        kept, held_out = hold_out(path, examples)
        files |= {"train": (path, kept), "eval": (path, held_out)}
    return task, files


def hold_out(path: Path, examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """The same tenth for every seed. Examples that share a text or a context stay together."""
    keys = [repr(example.texts[-1]) for example in examples]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) < 2:
        raise InputError(f"{path} has too few texts to hold some out. Give --validation_file.")
    chosen = set(random.Random(0).sample(distinct, math.ceil(len(distinct) / 10)))
    pairs = list(zip(keys, examples, strict=True))
    return [e for key, e in pairs if key not in chosen], [e for key, e in pairs if key in chosen]


def _with_head(encoder: ElmoModel, task: Task, arguments: FinetuningArguments) -> ElmoTaskModel:
    """A model that had a head before passes nothing of it on."""
    old = {*HEAD_OPTIONS, "id2label", "label2id", "problem_type"}
    kept = {name: value for name, value in encoder.config.to_dict().items() if name not in old}
    model = task.model_class(ElmoConfig(**(kept | task.options | arguments.config_options())))
    model.elmo.load_state_dict(encoder.state_dict())
    return model


def _as_understood(splits: dict[str, Split], task: Task, config: Any) -> str:
    """So that a file that was misread is seen before it is trained on."""
    first = splits["train"].examples[0]
    lines = [
        ", ".join(f"{len(split.examples):,} {name} examples" for name, split in splits.items()),
        f"line {first.line}: {str(first.texts)[:150]}",
        f"  labelled {str(first.label)[:150]}",
    ]
    if "label2id" in task.options:
        kind = config.problem_type or ("tags, with a CRF" if config.use_crf else "tags")
        lines.append(f"{kind}: {str(list(config.label2id))[:300]} ({config.num_labels})")
    return "\n".join(lines)


def _record(
    model: ElmoTaskModel,
    arguments: FinetuningArguments,
    splits: dict[str, Split],
    epochs: Epochs,
    results: dict[str, Figures],
    shares: list[float],
    start: dict[str, Any],
) -> None:
    def about(name: str) -> dict[str, Any]:
        figures = {key.replace("_", " "): round(x, 4) for key, x in results.get(name, {}).items()}
        return {"file": splits[name].path.name, "examples": len(splits[name].examples), **figures}

    config = model.config
    tuned = "frozen" if config.freeze_bilm else f"tuned at {arguments.bilm_rate(config):g}"
    sections = {
        "training": {
            "task": arguments.task,
            **about("train"),
            "epochs": epochs.done,
            "epoch kept": epochs.best,
            "batch size a process": arguments.per_device_train_batch_size,
            "peak learning rate": arguments.learning_rate,
            "biLM": tuned,
            "BiLSTM layers in the head": config.head_lstm_layers,
            **({"CRF": config.use_crf} if arguments.task == "token" else {}),
            "seed": arguments.seed,
            "learned layer weights": [round(share, 3) for share in shares],
        },
        "validation": about("eval"),
        **({"test": about("test")} if "test" in results else {}),
        "starting model": start,
    }
    record_provenance(model, _SUMMARY, **sections)
