"""`finetune` goes from labelled examples to a model folder with scores and a card."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from random import Random
from typing import Any

import torch
from transformers import TrainingArguments, set_seed

from ...console import log_to_console
from ...convert.word_vectors.table import check_source, import_word_vectors
from ...distributed import Processes, own_accelerator_state
from ...hub import upload
from ...hub.credits import add_credits, source_credits
from ...hub.provenance import describe_start, weights_checksum
from ...loading import TASK_HEAD, load
from ...model.configuration import ElmoConfig
from ...model.errors import InputError
from ...model.options import label_names, problem_type_of
from ...model.task_model import ElmoTaskModel
from ...ops.devices import check_device
from ...tasks.classification import Classification
from ..run_folder import TrainingResult
from .batches import LabelledBatches
from .calibration import calibrate
from .checkpoints import FinetuningFolder
from .class_weights import weighted_loss
from .inputs import TaskData, as_trimmed_cell
from .linear_probe import fit_linear_probe, is_linear_probe
from .loop import count_epochs, find_checkpoint, make_trainer_arguments, train
from .results import Outcome, record_training, save
from .settings import FinetuningSettings
from .starting_head import why_not_kept, with_head

logger = logging.getLogger(__name__)


def finetune(**settings: Any) -> TrainingResult:
    """Train a model for a task, and save it. Calling it again resumes an interrupted run.

    Args:
        **settings: The flags of `elmo finetune`, by their names. `task`, `model`, `train_file` and
            `output_dir` are the usual ones. In place of a file, give a `datasets.Dataset`, a
            DataFrame, or a list of dictionaries or of tuples that end in the label.

    Returns:
        The model's folder, and its validation and test scores, such as `eval_f1`.

    Raises:
        InputError: If a setting or the data is wrong. The message says how to fix it.

    Examples:
        >>> from modeling_elmo import finetune
        >>> reviews = [(f"Film {n} was {x}.", x) for n in range(5) for x in ("good", "bad")]
        >>> result = finetune(task="text", model="starter", train_file=reviews, output_dir="out")
        10 train examples...
        >>> result.scores["eval_accuracy_low"] < result.scores["eval_accuracy"]
        True
    """
    with log_to_console():
        return run_finetuning(FinetuningSettings.from_python(settings))


def run_finetuning(settings: FinetuningSettings) -> TrainingResult:
    if settings.device is not None:
        check_device(settings.device)
    with own_accelerator_state():
        # The processes meet before any can refuse, or the others would wait for it for ever.
        trainer_arguments = make_trainer_arguments(settings)
        with closing(Processes(trainer_arguments.distributed_state)) as processes:
            return _run(settings, trainer_arguments, processes)


def _run(
    settings: FinetuningSettings, trainer_arguments: TrainingArguments, processes: Processes
) -> TrainingResult:
    started = time.perf_counter()
    folder = FinetuningFolder(settings.output_dir, settings.cache_dir)
    processes.on_main(folder.check)
    resumed = processes.on_main(folder.saved_run)
    # A run that release 0.3.0 began must go on with the words and the labels that it had.
    if is_earlier_run := bool(resumed) and "--augmentation" not in resumed:
        settings = replace(settings, augmentation=False, raw_text=False)
    data = TaskData(settings)
    start, tokenizer = load(settings.model, settings.revision, TASK_HEAD)
    ElmoConfig(**start.config.to_dict() | settings.config_options())  # This checks the overrides.
    has_head = isinstance(start, ElmoTaskModel)
    reason = why_not_kept(start, settings) if has_head else None
    # A linear probe is fitted in one go, so there is nothing in an earlier one to go on from.
    has_trained_head = has_head and reason is None and not is_linear_probe(start.config)
    if is_probe := data.chooses_linear_probe(may_be_default=not (has_trained_head or resumed)):
        if resumed:
            raise InputError(f"{folder.path} holds a stopped fine-tuning run. Name a new folder.")
        settings, reason = settings.for_linear_probe(), "a linear probe is fitted"
    keeps_head = has_head and reason is None
    rule = data.word_splitting(tokenizer.splitting_rule, may_learn=not is_earlier_run)
    tokenizer = tokenizer.with_word_splitting(rule)
    if not start.reads_vocabulary:  # It lists the words of the pretraining text.
        tokenizer = tokenizer.without_vocabulary()
    if keeps_head:
        labels = label_names(start.config), problem_type_of(start.config)
        data.adopt_labels(*labels, may_add=not is_earlier_run)
    if settings.word_vectors:
        check_source(settings.word_vectors)
    if start.config.head_word_vectors and not keeps_head:
        tokenizer = tokenizer._with_pieces(head_word_pieces=None)
    sources = {"starting model": describe_start(settings.model, start.config)}

    with ExitStack() as stack:
        data.prepare(tokenizer.splitting_rule, stack)
        table = None
        if settings.word_vectors:
            how = data.word_counts(), settings.compact_word_vectors, resumed.get("its word vectors")
            table = import_word_vectors(settings.word_vectors, settings.max_word_vectors, *how)
            tokenizer = tokenizer._with_pieces(head_word_pieces=table.pieces)
            coverage = round(table.check_coverage(data.word_counts(), data.name), 3)
            sources["word vectors"] = {"name": table.name, "coverage": coverage}
            add_credits(start.config, table.credits)
        processes.on_main(lambda: stack.enter_context(folder.locked()))
        if settings.teacher:
            sources["teacher"] = data.ask_teacher(trainer_arguments.device)
            credits = source_credits(settings.teacher, sources["teacher"]["name"], "teacher")
            add_credits(start.config, credits)
        task, splits, metric = data.task, data.splits, data.metric_for_best_model()
        folder.run = {
            "its examples": data.digest(),
            "its starting model": weights_checksum(start),
            "its word vectors": table and table.checksum,
            **settings.training_settings(),
        }
        if is_earlier_run:  # Its next checkpoint must be recognised as one of such a run too.
            del folder.run["--augmentation"]
        folder.also_accepted = {"its examples": data.digest(as_trimmed_cell)}
        set_seed(settings.seed)
        model, note = with_head(start, keeps_head, table, task, settings)
        del start, table  # The task model holds a copy of the weights.
        logger.info(data.describe(model.config))
        if has_head:
            logger.info(note := note or f"The head is new, as {reason}.")
            sources["starting model"]["head"] = note
        loss, class_weights = None, torch.ones(model.config.num_labels)
        if wanted := settings.class_weights:
            targets = (splits.get("train") or splits["eval"]).targets
            loss, sources["class weights"] = weighted_loss(wanted, targets, model.config)
            class_weights = torch.tensor(list(sources["class weights"].values()))
        batches = {
            name: stack.enter_context(closing(LabelledBatches(split, tokenizer)))
            for name, split in splits.items()
        }
        training: Any = batches.get("train")
        if settings.teacher:
            training = data.distillation_batches(tokenizer, training)
        elif settings.augmentation and model.config.freeze_bilm:
            training.add_augmented(Random(settings.seed))
        if not is_probe:
            trainer_arguments.num_train_epochs = count_epochs(settings, training, is_earlier_run)
            folder.run["the number of epochs"] = trainer_arguments.num_train_epochs
            saved = find_checkpoint(settings, folder, processes)
        # This follows every other check, so that a refused command makes no repository.
        repository = settings.push_to_hub and processes.on_main(
            lambda: upload.create_repository(settings.repository, settings.hub_private_repo)
        )
        if not is_probe:
            context = settings, trainer_arguments, folder, processes, saved
            progress = train(model, training, batches["eval"], metric, loss, *context)

        def finish() -> TrainingResult:
            if is_probe:
                model.to(trainer_arguments.device)  # type: ignore[arg-type]
                outcome = fit_linear_probe(model, training, batches.get("eval"), class_weights)
            else:
                outcome = Outcome.of_epochs(progress, settings, model.config)
                # A teacher's best guesses would make the model surer than the teacher is.
                if isinstance(task, Classification) and data.has_labels and not is_earlier_run:
                    calibrate(model, batches["eval"], class_weights)
            results = {"eval": outcome.metrics}
            if "test" in batches:
                results["test"] = batches["test"].evaluate(model)
            task.to_final_scale(model)
            record_training(model, settings, splits, outcome, results, sources)
            names = save(model, tokenizer, outcome, results, folder)
            logger.info(f"Saved to {folder.path} after {time.perf_counter() - started:.0f} s.")
            if repository:
                advice = "To try again, load it and its tokenizer, and call push_to_hub on each."
                upload.upload(folder.path, names, repository, "elmo finetune", advice)
                logger.info(f"It is on the Hub as {repository}")
            scores = {
                f"{split}_{name}": x for split in results for name, x in results[split].items()
            }
            return TrainingResult(folder.path, scores)

        return processes.on_main(finish)
