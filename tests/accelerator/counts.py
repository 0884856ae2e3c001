"""What the simulated device counts, for its tests. `python -m tests.accelerator.counts` prints it.

Layers are narrow, which changes no count. A figure is the difference between two runs' counts.
"""

from tests.accelerator.simulation import plugin  # noqa: F401  # isort: skip

import contextlib
import io
import tempfile
from pathlib import Path

import torch

from modeling_elmo import ElmoForLanguageModeling
from modeling_elmo.cli.main import main
from tests.accelerator.simulation.device import DEVICE, Counts, counting
from tests.support.models import SENTENCES, encode, small
from tests.support.runs import options

NARROW = options(char_filters=[[width, 4] for width in range(1, 8)], cell_size=8, projection_size=4)


def _each(fewer, more, units):
    return Counts((more.launches - fewer.launches) / units, (more.waits - fewer.waits) / units)


def _write(path, words):
    """Lines of 25, with 3,000 distinct words of many lengths."""
    ranks = [int(3000 ** (n * 0.618 % 1)) for n in range(words)]
    text = [f"{'w' * (rank % 13)}{rank}" for rank in ranks]
    path.write_text("\n".join(" ".join(text[first : first + 25]) for first in range(0, words, 25)))
    return path


def _pretraining(*flags, held_out=0):
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        files = [f"--train_file={_write(Path(name, 'train'), 60_000)}", f"--output_dir={name}/out"]
        files += [f"--validation_file={_write(Path(name, 'valid'), held_out)}"] * (held_out > 0)
        with counting() as counts:
            # The sample that a run ends by writing has a length that depends on the weights.
            fixed = NARROW, "--learning_rate=0", f"--cache_dir={name}/cache"
            assert main(["pretrain", *flags, *files, *fixed]) == 0
    return counts


def training_step(recipe):
    return _each(*(_pretraining(recipe, "--bf16", f"--max_steps={n}") for n in (1, 3)), 2)


def validated_word():
    return _each(*(_pretraining("--max_steps=1", held_out=n) for n in (1000, 3000)), 2000)


def forward_pass(model_class, pairs=None):
    model, tokenizer = small(model_class)
    batch = encode(tokenizer, SENTENCES, pairs).to(DEVICE)
    model.to(DEVICE)
    with counting() as counts:
        model(**batch, labels=batch["input_ids"])
    return counts


def generated_word(**settings):
    model, tokenizer = small(ElmoForLanguageModeling)
    model.to(DEVICE)

    def write(words):
        prompts = encode(tokenizer, SENTENCES).to(DEVICE)
        lengths = {"max_new_tokens": words, "min_new_tokens": words}
        with counting() as counts:
            model.generate(**prompts, **lengths, **settings, tokenizer=tokenizer)
        return counts

    return _each(write(4), write(14), 10)


if __name__ == "__main__":
    from modeling_elmo import ElmoModel

    torch.manual_seed(0)
    for name, counts in {
        "a step of paper": training_step("paper"),
        "a step of wikitext2-gpu": training_step("wikitext2-gpu"),
        "a forward pass": forward_pass(ElmoModel),
        "a generated word": generated_word(),
        "a word of validation": validated_word(),
    }.items():
        print(f"{name}: {counts.launches:,.1f} operators, {counts.waits:.2f} waits")
