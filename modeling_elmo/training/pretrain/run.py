"""`pretrain` goes from text to a model folder."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from huggingface_hub import constants

from ...console import log_to_console
from ...data.formats.report import report
from ...distributed import Processes, own_accelerator_state
from ...hub import upload
from ...inference.perplexity import DIRECTIONS, unigram_perplexity
from ...model.errors import InputError
from ...model.layers import CheckpointedModule
from ...model.remote_code import check_code
from ...model.words import UNK_ID
from ...ops.devices import check_device
from ..run_folder import TrainingResult
from .card import describe_data
from .checkpoints import PretrainingFolder
from .inputs import read_inputs
from .loop import TrainingLoop
from .reports import SHOWN_WORDS, check_trackers, greedy_sample, layer_shapes, log_on_main, verdict
from .settings import PretrainingSettings
from .signals import find_launcher

logger = logging.getLogger(__name__)

_MANY_UNKNOWN = 0.2

_NO_FP16 = "fp16 needs a GPU. Leave it out."


def pretrain(recipe: str | Path | None = None, **settings: Any) -> TrainingResult:
    """Train a language model, and save it. Calling it again resumes an interrupted run.

    Args:
        recipe: A YAML file of settings, or a shipped recipe's name. Keywords override it.
        **settings: The flags of `elmo pretrain`, by their names. `train_file` and `output_dir` are
            the usual ones. In place of files, give a `datasets.Dataset`, a DataFrame or a list of
            texts.

    Returns:
        The model's folder, and its losses and perplexities.

    Raises:
        InputError: If a setting or the text is wrong. The message says how to fix it.

    Examples:
        >>> from modeling_elmo import pretrain
        >>> result = pretrain(train_file=["the cat sat ."] * 100, max_steps=2, output_dir="lm")
        training text: ...
        >>> result.scores["step"]
        2
    """
    if not isinstance(recipe, str | os.PathLike | None):
        raise InputError("The first argument is a recipe. Pass the text as train_file=...")
    with log_to_console():
        return run_pretraining(PretrainingSettings.from_python({"recipe": recipe, **settings}))


@own_accelerator_state()
def run_pretraining(settings: PretrainingSettings) -> TrainingResult:
    launcher, folder = find_launcher(), PretrainingFolder(settings.output_dir)
    folder.check()
    folder.check_cache(settings.cache_dir or Path(constants.HF_ASSETS_CACHE).expanduser())
    check_trackers(settings.report_to)
    check_hardware(settings)
    saved = folder.saved_run()
    stops_early = saved["settings"].get("early_stopping", True)
    if (
        "early_stopping" in settings.left_to_the_run
    ):  # The run may have begun under another default.
        settings.early_stopping = stops_early
    # This comes before the process group starts, which would time out on a large corpus.
    inputs = read_inputs(
        settings,
        saved["text"] if settings.early_stopping == stops_early else None,
        saved.get("word_vectors"),
    )
    for text in filter(None, (inputs.training, inputs.validation)):
        report(text.corpus.description)
    processes = start_processes(settings)
    model = inputs.model
    model.to(processes.device)  # type: ignore[arg-type]
    model.set_implementation(settings.implementation)
    for module in model.modules():  # transformers' method for this is named differently by version.
        if isinstance(module, CheckpointedModule):
            module.gradient_checkpointing = settings.gradient_checkpointing

    with ExitStack() as stack:
        stack.callback(processes.close)
        processes.on_main(lambda: stack.enter_context(folder.locked()))
        if "optim" in settings.left_to_the_run:
            recorded = processes.on_main(folder.saved_run)["settings"]
            settings.optim = recorded.get("optim", settings.optim)
        loop = TrainingLoop(settings, inputs, folder, processes)
        is_saved = processes.on_main(lambda: folder.is_finished_at(loop.progress.step))
        is_finished = is_saved and loop.schedule.is_done and not loop.lacks_validation
        if not is_finished:
            processes.on_main(lambda: _check_can_save(loop))
        # This comes after every other refusal, which would leave an empty repository behind.
        repository = settings.push_to_hub and processes.on_main(
            lambda: upload.create_repository(settings.repository, settings.hub_private_repo)
        )
        _log_setup(loop)
        if not is_finished:
            loop.run(launcher)
        return processes.on_main(lambda: _deliver(loop, is_finished, repository or None))


def _deliver(loop: TrainingLoop, is_saved: bool, repository: str | None) -> TrainingResult:
    folder = loop.folder
    if is_saved:
        logger.info(f"This run has already taken its {loop.progress.step} steps.")
    else:
        _finish(loop)
    logger.info(f"The model is in {folder.path}")
    if repository:
        advice = "Run the same command to try again."
        upload.upload(folder.path, folder.model_files(), repository, "elmo pretrain", advice)
        logger.info(f"It is on the Hub as {repository}")
    elif loop.settings.hub_model_id:
        logger.info("Nothing was uploaded. For that, run the same command with --push_to_hub.")
    return TrainingResult(folder.path, folder.results())


def _check_can_save(loop: TrainingLoop) -> None:
    """Raise before training if the final save would refuse to replace one of the user's files."""
    check_code(loop.folder.path)
    if loop.folder.steps():
        loop.folder.check_replaceable(loop.folder.model_files(), loop.schedule.is_done)


def _log_setup(loop: TrainingLoop) -> None:
    inputs, processes = loop.inputs, loop.processes
    data, at_most = describe_data(inputs), " at most" * loop.schedule.stops_early
    log_on_main(processes, "; ".join(f"{name}: {value}" for name, value in data.items()))
    log_on_main(
        processes,
        f"parameters: {inputs.model.num_parameters()}; steps: {loop.schedule.last_step}{at_most}; "
        f"processes: {processes.size}; device: {processes.device.type}; "
        f"threads: {torch.get_num_threads()}",
    )
    advice = "Raise --max_vocab_size, lower --min_count, or check --word_splitting."
    if inputs.keeps_vocabulary:
        log_on_main(processes, "The starting model's vocabulary is kept.")
        advice = "Pass --new_vocabulary."
    unknown = inputs.training.target_counts[0, UNK_ID] / inputs.training.corpus.num_words
    if unknown > _MANY_UNKNOWN:
        problem = f"{unknown:.0%} of the words are predicted as <UNK>, which flatters the figures."
        log_on_main(processes, f"Warning: {problem} {advice}")


def _finish(loop: TrainingLoop) -> None:
    inputs, progress = loop.inputs, loop.progress
    model, tokenizer = inputs.model, inputs.tokenizer
    validation = progress.validations[-1] if inputs.validation else None
    if loop.settings.load_best_model_at_end or loop.settings.early_stopping:
        validation = loop.best_validation()
    step = validation["step"] if validation else progress.step
    loop.folder.load_weights(step, model)  # With averaging, a checkpoint holds the average.

    results: dict[str, Any] = {"step": progress.step, "weights_of_step": step}
    results["skipped_steps"] = progress.skipped_steps
    results.update({f"train_{name}": value for name, value in progress.latest_figures.items()})
    if validation and inputs.validation:
        counts = inputs.training.target_counts[0], inputs.validation.target_counts[0]
        validation = {**validation, "unigram_perplexity": unigram_perplexity(*counts)}
        wanted = (*DIRECTIONS, "unigram")
        results.update({f"eval_{k}": v for k, v in validation.items() if k.startswith(wanted)})
        logger.info(f"validation: unigram perplexity {validation['unigram_perplexity']:.1f}")
    loop.record_in_card(validation)
    loop.folder.save_model(model, tokenizer, results)

    if step != progress.step:
        logger.info(f"The weights are those of step {step}, which did best on the held-out text.")
    if skipped := progress.skipped_steps:
        logger.info(f"{skipped} steps were skipped, as their gradient was not finite.")
    words = (inputs.validation or inputs.training).corpus.sample_line(0, SHOWN_WORDS)
    logger.info(f"Written greedily: {greedy_sample(model, tokenizer, words[:2])}")
    logger.info(layer_shapes(model, tokenizer, words))
    if loop.settings.early_stopping:
        logger.info(verdict(progress.comparable_validations, validation))


def check_hardware(settings: PretrainingSettings) -> None:
    """Refuse what is plain without starting accelerate, before the text is prepared."""
    if settings.device is not None:
        check_device(settings.device)
    for plugin in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
        if os.environ.get(f"ACCELERATE_USE_{plugin}", "").lower() == "true":
            raise InputError(f"Pretraining does not use {plugin}. Launch it with --multi_gpu.")
    has_gpu = settings.device != "cpu" and torch.accelerator.is_available()
    if settings.precision == "fp16" and not has_gpu:
        raise InputError(_NO_FP16)
    if settings.cuda_graphs and not has_gpu:
        raise InputError("--cuda_graphs is for one process on an NVIDIA GPU. Leave it out.")


def start_processes(settings: PretrainingSettings) -> Processes:
    try:
        accelerator = Accelerator(
            cpu=settings.device == "cpu",
            mixed_precision="no" if settings.precision == "fp32" else settings.precision,
            log_with=[name for name in settings.report_to if name != "none"] or None,
            project_dir=settings.output_dir / "runs",
            dynamo_backend="no",  # --torch_compile compiles only `BatchLoss`.
            kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        )
    except ValueError as error:
        raise InputError(f"accelerate cannot start: {error}") from error
    if accelerator.mixed_precision == "fp16" and accelerator.device.type == "cpu":
        raise InputError(_NO_FP16)
    return Processes(accelerator)
