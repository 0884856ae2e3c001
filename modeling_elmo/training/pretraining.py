"""A whole pretraining run, from text to a model folder."""

from contextlib import ExitStack
from typing import Any

import torch

from ..distributed import Team
from ..evaluation.perplexity import unigram_perplexity
from ..evaluation.window_scorer import DIRECTIONS
from ..model.checkpointing import Checkpoints
from ..model.words import UNK_ID
from . import previews, upload
from .arguments import PretrainingArguments
from .checkpoint import RunFolder
from .inputs import read_inputs
from .loop import TrainingLoop
from .metrics import check_trackers, say
from .provenance import describe_data
from .signals import find_launcher

_MANY_UNKNOWN = 0.2


def pretrain(arguments: PretrainingArguments) -> None:
    launcher, folder = find_launcher(), RunFolder(arguments.output_dir)
    folder.check()
    check_trackers(arguments.report_to)
    # Before the processes meet, as they would not wait long for one that prepares a large corpus.
    inputs = read_inputs(arguments)
    team = Team(arguments)
    model = inputs.model
    model.to(team.device)  # type: ignore[arg-type]
    model.set_implementation(arguments.implementation)
    for module in model.modules():  # transformers' method for this changes its name by version
        if isinstance(module, Checkpoints):
            module.gradient_checkpointing = arguments.gradient_checkpointing

    with ExitStack() as stack:
        stack.callback(team.close)
        team.on_main(lambda: stack.enter_context(folder.claimed()))
        loop = TrainingLoop(arguments, inputs, folder, team)
        repository = arguments.push_to_hub and team.on_main(
            lambda: upload.create_repository(arguments)
        )
        _introduce(loop)
        is_saved = team.on_main(lambda: folder.is_finished_at(loop.progress.step))
        is_finished = is_saved and loop.schedule.is_done and not loop.lacks_validation
        if not is_finished:
            loop.run(launcher)
        team.close()
        team.accelerator.state.destroy_process_group()
        if not team.is_main:
            return
        if is_finished:
            print(f"This run has already taken its {loop.progress.step} steps.")
        else:
            _finish(loop)
        print(f"The model is in {folder.path}")
        if repository:
            upload.upload(folder, repository)
            print(f"It is on the Hub as {repository}")
        elif arguments.hub_model_id:
            print("Nothing was uploaded. For that, run the same command with --push_to_hub.")


def _introduce(loop: TrainingLoop) -> None:
    inputs, team = loop.inputs, loop.team
    say(team, "; ".join(f"{name}: {value}" for name, value in describe_data(inputs).items()))
    say(
        team,
        f"parameters: {inputs.model.num_parameters()}; steps: {loop.schedule.last_step}; "
        f"processes: {team.size}; device: {team.device.type}; threads: {torch.get_num_threads()}",
    )
    cure = "Raise --max_vocab_size, lower --min_count, or check --word_splitting."
    if inputs.keeps_vocabulary:
        say(team, "The starting model's vocabulary is kept.")
        cure = "Pass --new_vocabulary."
    unknown = inputs.training.target_counts[0, UNK_ID] / inputs.training.corpus.num_words
    if unknown > _MANY_UNKNOWN:
        problem = f"{unknown:.0%} of the words are predicted as <UNK>, which flatters the figures."
        say(team, f"Warning: {problem} {cure}")


def _finish(loop: TrainingLoop) -> None:
    inputs, progress = loop.inputs, loop.progress
    model, tokenizer = inputs.model, inputs.tokenizer
    validation = progress.validations[-1] if inputs.validation else None
    if loop.arguments.load_best_model_at_end:
        validation = loop.best_validation()
    step = validation["step"] if validation else progress.step
    loop.folder.load_weights(step, model)  # a checkpoint's are the averaged ones, if any

    results: dict[str, Any] = {"step": progress.step, "weights_of_step": step}
    results["skipped_steps"] = progress.skipped_steps
    results.update({f"train_{name}": value for name, value in progress.latest_figures.items()})
    if validation and inputs.validation:
        counts = inputs.training.target_counts[0], inputs.validation.target_counts[0]
        validation = {**validation, "unigram_perplexity": unigram_perplexity(*counts)}
        wanted = (*DIRECTIONS, "unigram")
        results.update({f"eval_{k}": v for k, v in validation.items() if k.startswith(wanted)})
        print(f"validation: unigram perplexity {validation['unigram_perplexity']:.1f}")
    loop.record_in_card(validation)
    loop.folder.save_model(model, tokenizer, results)

    if step != progress.step:
        print(f"The weights are those of step {step}, which did best on the held-out text.")
    if progress.skipped_steps:
        print(f"{progress.skipped_steps} steps were skipped, as their gradient was not finite.")
    words = (inputs.validation or inputs.training).corpus.sample_line(0, previews.SHOWN_WORDS)
    print(f"Written greedily: {previews.greedy_sample(model, tokenizer, words[:2])}")
    print(previews.layer_shapes(model, tokenizer, words))
