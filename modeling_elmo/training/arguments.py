"""The settings of a pretraining run. Flags have Trainer's names where Trainer has one."""

import json
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

from ..core.configuration import PRESETS, ElmoConfig
from ..core.errors import InputError
from ..core.twins import IMPLEMENTATIONS, check_implementation
from ..core.words import SPLITTING_RULES

_SET_BY_THE_RUN = {"format_version", "vocab_size", "char_vocab_size", "provenance"}


def _flag(default: Any, help: str, least: float | None = None, **parser_options: Any) -> Any:
    return field(default=default, metadata={"help": help, "least": least, **parser_options})


@dataclass
class PretrainingArguments:
    train_file: Path = field(metadata={"help": "UTF-8 text, a sentence or paragraph a line"})
    output_dir: Path = field(metadata={"help": "a new or empty folder for the model"})
    validation_file: Path | None = _flag(None, "held-out text, evaluated after training")

    preset: str = _flag("tiny", "the model's size", choices=list(PRESETS))
    config_overrides: str = _flag("{}", "ElmoConfig options as JSON: '{\"cell_size\": 512}'")
    dropout: float | None = _flag(None, "the biLM's dropout, in place of the preset's")

    word_splitting: str = _flag("punctuation", "how text is cut", choices=SPLITTING_RULES)
    spelling: str = _flag(
        "bytes", "UTF-8 bytes, or the text's own characters", choices=["bytes", "characters"]
    )
    min_count: int = _flag(2, "rarer words are predicted as <UNK>", least=1)
    max_vocab_size: int = _flag(50_000, "the most words to predict, besides the markers", least=1)
    max_train_words: int | None = _flag(None, "read only this much of the text", least=1)

    num_train_epochs: float = _flag(1.0, "passes over the text", least=0)
    max_steps: int | None = _flag(None, "train this many steps, whatever the epochs", least=1)
    per_device_train_batch_size: int = _flag(32, "rows in each process's batch", least=1)
    window_length: int = _flag(20, "words in a row of a batch", least=1)
    fresh_line_share: float = _flag(0.25, "the share of lines read from a zero state", least=0)
    learning_rate: float | None = _flag(
        None, "AdamW's peak rate; by default from the size", least=0
    )
    warmup_steps: int | None = _flag(None, "by default 5%% of the steps", least=0)
    weight_decay: float = _flag(0.01, "AdamW's weight decay", least=0)
    max_grad_norm: float = _flag(1.0, "the gradient is clipped to this; 0 for never", least=0)
    seed: int = _flag(42, "for the weights, the order of the lines and dropout", least=0)
    use_cpu: bool = _flag(False, "train on the CPU even if there is a GPU")
    implementation: str = _flag("auto", "of the model's layers", choices=IMPLEMENTATIONS)
    gradient_checkpointing: bool = _flag(False, "compute each layer twice, to save memory")

    per_device_eval_batch_size: int = _flag(1, "as `elmo evaluate --batch_size`", least=1)
    logging_steps: int = _flag(50, "print the figures every this many steps", least=1)
    save_steps: int | None = _flag(None, "save to checkpoint-N every this many steps", least=1)

    def __post_init__(self) -> None:
        for flag in fields(self):
            value, least = getattr(self, flag.name), flag.metadata.get("least")
            if value is not None and least is not None and not least <= value < math.inf:
                raise InputError(f"--{flag.name} is {value}, but must be a number from {least}.")
        check_implementation(self.implementation)
        if self.num_train_epochs == 0:
            raise InputError("--num_train_epochs is 0, but must be above 0.")
        if self.fresh_line_share > 1:
            raise InputError(f"--fresh_line_share is {self.fresh_line_share}, but 1 is the most.")
        if self.seed >= 2**32:
            raise InputError(f"--seed is {self.seed}, but must be below {2**32}.")

    def model_config(self) -> ElmoConfig:
        """The preset with the user's changes. The vocabulary's sizes are still to be set."""
        try:
            options = json.loads(self.config_overrides)
        except ValueError:
            options = None
        if not isinstance(options, dict):
            raise InputError(
                "--config_overrides must be a JSON object, such as "
                """'{"cell_size": 512, "cell_clip": null}'."""
            )
        inherited = {option.name for option in fields(PreTrainedConfig)}
        known = {option.name for option in fields(ElmoConfig)} - inherited - _SET_BY_THE_RUN
        if unknown := sorted(options.keys() - known):
            raise InputError(
                f"--config_overrides cannot set {unknown[0]!r}. It sets {', '.join(sorted(known))}."
            )
        if self.dropout is not None:
            options["dropout"] = self.dropout
        return ElmoConfig.from_preset(self.preset, **options)
