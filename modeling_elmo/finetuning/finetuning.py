"""Runs fine-tuning from start to finish, from labelled files to a model folder with scores."""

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
from .loop import BestEpochCallback, format_metrics, train
from .tagging import Tagging
from .task import Metrics, Split, Task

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
    del encoder  # The task model holds a copy of the weights.
    splits = {name: Split.of(*file, task, tokenizer.word_splitting) for name, file in files.items()}
    create(arguments.output_dir)
    logger.info(_describe_data(splits, task, model.config))

    with ExitStack() as stack:
        batches = {
            name: stack.enter_context(closing(Batches(split, task, tokenizer)))
            for name, split in splits.items()
        }
        training, validation = batches["train"], batches["eval"]
        callback, should_save = train(model, training, validation, task.main_metric, arguments)
        if not should_save:
            return
        results = {"eval": callback.best_metrics}
        if "test" in batches:
            results["test"] = batches["test"].evaluate(model)
    if isinstance(task, Regression):
        task.restore_scale(model)

    layer_weights = model.scalar_mix.weights.softmax(dim=0).tolist()
    if (input_layer := model.config.head_input_layer) is not None:
        layer_weights = [float(n == input_layer) for n in range(model.config.num_hidden_layers + 1)]
    _record_training(model, arguments, splits, callback, results, layer_weights, start)
    with staging(arguments.output_dir, last="config.json") as temporary:
        model.save_pretrained(temporary)
        tokenizer.save_pretrained(temporary)
        for name, metrics in results.items():
            named: dict[str, Any] = {f"{name}_{key}": value for key, value in metrics.items()}
            named |= {"epoch": callback.best_epoch, "layer_weights": layer_weights}
            (temporary / f"{name}_results.json").write_text(json.dumps(named, indent=2) + "\n")
    weights = ", ".join(f"{weight:.2f}" for weight in layer_weights)
    logger.info(f"Kept epoch {callback.best_epoch}. Layer weights: {weights}")
    for name, metrics in results.items():
        logger.info(f"{'test' if name == 'test' else 'validation'}: {format_metrics(metrics)}")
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
    """Split off the same tenth for any seed. Examples with one text or context stay together."""
    keys = [repr(example.texts[-1]) for example in examples]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) < 2:
        raise InputError(f"{path} has too few texts to hold some out. Give --validation_file.")
    chosen = set(random.Random(0).sample(distinct, math.ceil(len(distinct) / 10)))
    pairs = list(zip(keys, examples, strict=True))
    return [e for key, e in pairs if key not in chosen], [e for key, e in pairs if key in chosen]


def _with_head(encoder: ElmoModel, task: Task, arguments: FinetuningArguments) -> ElmoTaskModel:
    """Put a new head on the encoder, ignoring the options of any head that it had before."""
    head_options = {*HEAD_OPTIONS, "id2label", "label2id", "problem_type"}
    kept = {key: x for key, x in encoder.config.to_dict().items() if key not in head_options}
    model = task.model_class(ElmoConfig(**(kept | task.options | arguments.config_options())))
    model.elmo.load_state_dict(encoder.state_dict())
    return model


def _describe_data(splits: dict[str, Split], task: Task, config: Any) -> str:
    """Summarise the data as it was parsed, so that a misread file is noticed before training."""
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


def _record_training(
    model: ElmoTaskModel,
    arguments: FinetuningArguments,
    splits: dict[str, Split],
    callback: BestEpochCallback,
    results: dict[str, Metrics],
    layer_weights: list[float],
    start: dict[str, Any],
) -> None:
    def describe_split(name: str) -> dict[str, Any]:
        metrics = {key.replace("_", " "): round(x, 4) for key, x in results.get(name, {}).items()}
        return {"file": splits[name].path.name, "examples": len(splits[name].examples), **metrics}

    config = model.config
    tuned = "frozen" if config.freeze_bilm else f"tuned at {arguments.bilm_rate(config):g}"
    sections = {
        "training": {
            "task": arguments.task,
            **describe_split("train"),
            "epochs": callback.epoch,
            "epoch kept": callback.best_epoch,
            "batch size a process": arguments.per_device_train_batch_size,
            "peak learning rate": arguments.learning_rate,
            "biLM": tuned,
            "BiLSTM layers in the head": config.head_lstm_layers,
            **({"CRF": config.use_crf} if arguments.task == "token" else {}),
            "seed": arguments.seed,
            "learned layer weights": [round(weight, 3) for weight in layer_weights],
        },
        "validation": describe_split("eval"),
        **({"test": describe_split("test")} if "test" in results else {}),
        "starting model": start,
    }
    record_provenance(model, _SUMMARY, **sections)
