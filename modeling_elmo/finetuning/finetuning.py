"""Runs fine-tuning from start to finish, from labelled files to a model folder with scores."""

import json
import logging
import time
from contextlib import ExitStack, closing
from typing import Any

from transformers import set_seed

from ..convert.word_vectors import WordTable, import_word_vectors
from ..hub.cards import record_provenance
from ..hub.saved_models import describe_start
from ..loading import import_encoder
from ..model.base_model import ElmoModel
from ..model.configuration import ElmoConfig
from ..model.options import HEAD_OPTIONS
from ..model.task_model import ElmoTaskModel
from ..ops.devices import check_device
from ..output_folder import check_empty, create, staging
from .arguments import FinetuningArguments
from .batches import Batches
from .classification import Regression
from .inputs import TaskData
from .loop import BestEpochCallback, format_metrics, train, training_device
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
    data = TaskData(arguments)
    encoder, tokenizer = import_encoder(arguments.model, arguments.revision)
    if arguments.word_splitting:
        tokenizer = tokenizer.with_word_splitting(arguments.word_splitting)
    table = None
    if arguments.word_vectors:
        table = import_word_vectors(arguments.word_vectors, arguments.max_word_vectors)
    if table or encoder.config.head_word_vectors:  # An earlier head's table goes with that head.
        tokenizer = tokenizer._with_pieces(head_word_pieces=table.pieces if table else None)
    sources = {"starting model": describe_start(arguments.model, encoder.config)}

    with ExitStack() as stack:
        data.prepare(tokenizer.word_splitting, stack)
        if table is not None:
            coverage = round(table.check_coverage(data.word_counts(), data.name), 3)
            sources["word vectors"] = {"name": table.name, "coverage": coverage}
        create(arguments.output_dir)
        if arguments.teacher:
            sources["teacher"] = data.ask_teacher(training_device(arguments))
        task, splits = data.task, data.splits
        set_seed(arguments.seed)
        model = _with_head(encoder, table, task, arguments)
        del encoder, table  # The task model holds a copy of the weights.
        logger.info(data.describe(model.config))
        batches = {
            name: stack.enter_context(closing(Batches(split, task, tokenizer)))
            for name, split in splits.items()
        }
        training = data.taught_batches(tokenizer) if arguments.teacher else batches["train"]
        callback, should_save = train(model, training, batches["eval"], task.main_metric, arguments)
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
    _record_training(model, arguments, splits, callback, results, layer_weights, sources)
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


def _with_head(
    encoder: ElmoModel, table: WordTable | None, task: Task, arguments: FinetuningArguments
) -> ElmoTaskModel:
    """Put a new head on the encoder, ignoring the options of any head that it had before."""
    head_options = {*HEAD_OPTIONS, "id2label", "label2id", "problem_type"}
    kept = {key: x for key, x in encoder.config.to_dict().items() if key not in head_options}
    kept["head_word_vectors"] = table and table.shape
    model = task.model_class(ElmoConfig(**(kept | task.options | arguments.config_options())))
    model.elmo.load_state_dict(encoder.state_dict())
    if table is not None:
        model.get_parameter("head_vectors.weight").copy_(table.weight)
    return model


def _record_training(
    model: ElmoTaskModel,
    arguments: FinetuningArguments,
    splits: dict[str, Split],
    callback: BestEpochCallback,
    results: dict[str, Metrics],
    layer_weights: list[float],
    sources: dict[str, dict[str, Any]],
) -> None:
    def describe_split(name: str) -> dict[str, Any]:
        metrics = {key.replace("_", " "): round(x, 4) for key, x in results.get(name, {}).items()}
        return {"file": splits[name].path.name, "examples": len(splits[name].examples), **metrics}

    config = model.config
    tuned = "frozen" if config.freeze_bilm else f"tuned at {arguments.bilm_rate(config):g}"
    sections = {
        "training": {
            "task": arguments.task,
            **(describe_split("train") if "train" in splits else {}),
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
        **sources,
    }
    record_provenance(model, _SUMMARY, **sections)
