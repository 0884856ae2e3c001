"""A whole pretraining run, from text files to a model folder."""

from typing import Any

import psutil
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from .. import output_folder
from ..core.card import record_provenance
from ..core.checkpointing import Checkpoints
from ..core.configuration import ElmoConfig
from ..core.errors import InputError
from ..core.language_model import ElmoForLanguageModeling
from ..core.tokenization import ElmoTokenizer
from ..core.words import UNK_ID
from ..data.corpus import Corpus, read_corpus
from ..data.streams import Streams
from ..data.text_files import check_readable
from ..data.vocabulary import frequent_characters, frequent_words, target_counts
from ..evaluation.perplexity import evaluate, unigram_perplexity
from ..evaluation.window_scorer import DIRECTIONS, describe_direction
from .arguments import PretrainingArguments
from .loop import TrainingLoop

_SUMMARY = (
    "Trained from scratch with `elmo pretrain`. The layer mix is untrained, so it is the mean of "
    "the layers. Perplexity is over words and one end marker a line, with unknown words as `<UNK>`."
)


def pretrain(arguments: PretrainingArguments) -> None:
    # All input is checked before anything is written or trained, the quickest checks first.
    config = arguments.model_config()
    output_folder.check_unused(arguments.output_dir)
    check_readable(arguments.train_file)
    held_out = None
    if arguments.validation_file is not None:
        held_out = read_corpus(arguments.validation_file, arguments.word_splitting)
    corpus = read_corpus(arguments.train_file, arguments.word_splitting, arguments.max_train_words)
    tokenizer = _new_tokenizer(corpus, config, arguments)
    config.vocab_size, config.char_vocab_size = len(tokenizer), tokenizer.char_vocab_size
    _check_fits(config)

    accelerator = Accelerator(cpu=arguments.use_cpu)
    accelerator.wait_for_everyone()  # until every process has found the folder unused
    if accelerator.is_main_process:
        output_folder.create(arguments.output_dir)

    set_seed(arguments.seed)
    counts = target_counts(corpus, tokenizer)
    model = _new_model(config, torch.from_numpy(counts))
    model.set_implementation(arguments.implementation)
    if arguments.gradient_checkpointing:
        for module in model.modules():  # transformers' method for this changes its name by version
            if isinstance(module, Checkpoints):
                module.gradient_checkpointing = True
    torch.manual_seed(arguments.seed + 1 + accelerator.process_index)  # each has its own dropout
    rows = arguments.per_device_train_batch_size * accelerator.num_processes
    streams = Streams(corpus, tokenizer, rows, arguments.window_length)
    loop = TrainingLoop(model, streams, arguments, accelerator)
    data = {
        "training file": corpus.path.name,
        "lines read": len(corpus.line_lengths),
        "words read": len(corpus.words),
        "word splitting": tokenizer.word_splitting,
        "vocabulary, with the markers": len(tokenizer),
        "words outside the vocabulary": int(counts[0, UNK_ID]),
    }
    accelerator.print("; ".join(f"{name}: {value}" for name, value in data.items()))
    accelerator.print(
        f"parameters: {model.num_parameters()}; processes: {accelerator.num_processes}; "
        f"device: {accelerator.device.type}; threads: {torch.get_num_threads()}"
    )

    def save(subfolder: str = "", **results: dict[str, Any]) -> None:
        if accelerator.is_main_process:
            training = {**loop.settings(), **_readable(loop.latest_figures, "latest ")}
            record_provenance(model, _SUMMARY, data=data, training=training, **results)
            output_folder.save_model(model, tokenizer, arguments.output_dir / subfolder)

    for step in loop.run():
        if arguments.save_steps and step % arguments.save_steps == 0:
            save(f"checkpoint-{step}")
    save()  # before validation, which takes a while and may be interrupted
    accelerator.end_training()
    if not accelerator.is_main_process:
        return

    if loop.skipped_steps:
        print(f"{loop.skipped_steps} steps were skipped, as their gradient was not finite.")
    if held_out is not None:
        batch_size = arguments.per_device_eval_batch_size
        figures = evaluate(model, tokenizer, held_out, batch_size=batch_size)
        baseline = unigram_perplexity(counts[0], target_counts(held_out, tokenizer)[0])
        for direction in DIRECTIONS:
            print(f"validation: {describe_direction(figures, direction)}")
        print(f"validation: unigram perplexity {baseline:.1f}")
        figures.update(unigram_perplexity=baseline, batch_size=batch_size)
        save(validation={"file": held_out.path.name, **_readable(figures)})
    print(f"The model is in {arguments.output_dir}")


def _new_tokenizer(
    corpus: Corpus, config: ElmoConfig, arguments: PretrainingArguments
) -> ElmoTokenizer:
    has_table = arguments.spelling == "characters"
    return ElmoTokenizer(
        frequent_words(corpus, arguments.min_count, arguments.max_vocab_size),
        word_splitting=arguments.word_splitting,
        max_word_length=config.max_word_length,
        characters=frequent_characters(corpus, arguments.min_count) if has_table else None,
    )


def _check_fits(config: ElmoConfig) -> None:
    """The model is built in main memory, wherever it is then trained."""
    with torch.device("meta"):
        needed = 4 * ElmoForLanguageModeling(config).num_parameters()
    if needed > psutil.virtual_memory().total:
        raise InputError(
            f"This model does not fit in memory: its weights alone are {needed / 1e9:,.0f} GB. "
            "Choose smaller sizes."
        )


def _new_model(config: ElmoConfig, counts: torch.Tensor) -> ElmoForLanguageModeling:
    model = ElmoForLanguageModeling(config)
    if config.share_softmax:
        model.forward_softmax.start_from_counts(counts.sum(dim=0))
    else:
        model.forward_softmax.start_from_counts(counts[0])
        model.backward_softmax.start_from_counts(counts[1])
    return model


def _readable(figures: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        prefix + name.replace("_", " "): round(value, 3) if isinstance(value, float) else value
        for name, value in figures.items()
    }
