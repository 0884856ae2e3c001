"""The settings of a pretraining run, and the checks on them that need no file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ...convert.catalogue import built_in_or_given
from ...model.errors import InputError
from ...model.options import HEAD_OPTIONS, IMPLEMENTATIONS, PRESETS, SOFTMAXES, check_implementation
from ...model.words import SPLITTING_RULES
from ...settings import Data, FileSettings, flags_of, setting
from ..settings import TrainingSettings, data, hardware, output, starting, teaching, training
from .recipes import TUNABLE_OPTIONS, shipped_recipes, with_recipe

_SET_BY_THE_RUN = {
    *("format_version", "vocab_size", "vocab_padding", "char_vocab_size", "warm_start"),
    *("word_vectors", "head_word_vectors", "share_word_vectors", "provenance"),
}
_MAX_ROWS = 2**20  # The paper's steps had 384.


@dataclass(kw_only=True)
class PretrainingSettings(TrainingSettings, FileSettings):
    """Train a language model on text, from scratch or from another model."""

    usage = "elmo pretrain [recipe] --train_file TEXT --output_dir FOLDER [flags]"

    recipe: str | None = setting(
        f"A YAML file of flags, or one of {', '.join(shipped_recipes())}. Flags override it.",
        positional=True,
    )
    train_file: tuple[Data, ...] = data("The training text: files, globs or folders.", ())
    validation_file: tuple[Data, ...] = data(
        "Held-out text, which is scored at each checkpoint.", ()
    )
    streaming: bool = data("Read the dataset without storing the download.", False)
    max_train_words: int | None = data("Read only this many words of the text.", least=1)
    max_sentence_length: int | None = data("Leave out lines with more words than this.", least=1)
    column: tuple[str, ...] = setting("A table's text columns.", (), group="input")

    preset: str | None = starting("A new model's size. The default is tiny.", choices=list(PRESETS))
    model: str | None = starting(
        "A folder, Hub id or checkpoint to start from, in place of a new model.",
        aliases=["model_name_or_path"],
    )
    config_overrides: dict[str, Any] = starting(
        "Options of ElmoConfig, as in '{\"cell_size\": 512}'.", {}
    )
    dropout: float | None = starting("The biLM's dropout rate.")
    softmax: str | None = starting("The kind of softmax.", choices=SOFTMAXES)
    word_splitting: str | None = starting(
        "How raw text is split into words. The default is punctuation, or --model's rule.",
        choices=SPLITTING_RULES,
    )
    do_lower_case: bool = starting("Make the model read every word in lower case.", False)
    spelling: str | None = starting(
        "Spell words in UTF-8 bytes (the default) or in characters.",
        choices=["bytes", "characters"],
    )
    min_count: int = starting("Predict rarer words as <UNK>.", 2, least=1)
    max_vocab_size: int = starting("The most words to predict.", 50_000, least=1)
    vocab_file: Path | None = starting("The words to predict, one on each line.")
    new_vocabulary: bool = starting("Replace --model's vocabulary and softmax.", False)

    teacher: str | None = teaching("An encoder whose vectors to distil: a Hub id or a folder.")
    teacher_layer: int | None = teaching(
        "Its layer. The default is two thirds of the way up.", least=1
    )

    num_train_epochs: float | None = training(
        "The most epochs. The default is 1, or more for a short text.", least=1e-9, most=1e9
    )
    max_steps: int | None = training("The most steps, in place of epochs.", least=1)
    early_stopping: bool = training(
        "Hold text out, stop when its loss stops falling, and keep the best weights. This is on "
        "unless there is a recipe."
    )
    batching: str = training(
        "Cut the joined lines into windows, or pad whole sentences.",
        "windows",
        choices=["windows", "sentences"],
    )
    gradient_accumulation_steps: int | None = training(
        "The number of batches in a step. The default is accelerate's setting, or 1.", least=1
    )
    window_length: int = training("The words in each row of a window.", 20, least=1)
    fresh_line_share: float = training(
        "The fraction of lines that start from a zero state, and not a carried one.",
        0.25,
        least=0,
        most=1,
    )
    keep_line_order: bool = training(
        "Shuffle only blocks of about 4,000 words, and not lines.", False
    )
    optim: str = training(
        "The optimizer. The default is muon, adamw with --model, or a resumed run's own.",
        choices=["muon", "adamw", "adagrad"],
    )
    learning_rate: float | None = training(
        "The peak learning rate. The default depends on the size.", least=0
    )
    warmup_steps: int | None = training(
        "The warm-up's steps. The default is 5% of the run.", least=0
    )
    loss_scale: float = training(
        "Multiply the gradient by this before it is clipped.", 1.0, least=1e-9
    )
    max_grad_norm: float = training("Clip the gradient to this norm, unless it is 0.", 1.0, least=0)
    word_dropout: float = training(
        "The fraction of a batch's distinct words to drop.", 0.0, least=0, below=1
    )
    weight_dropout: float = training(
        "The fraction of the recurrent weights to drop.", 0.0, least=0, below=1
    )
    tie_word_embedding: bool = training("Tie the word embedding to the softmax's weights.", False)
    average_last: float = training(
        "Average the weights over this last fraction of the run.", 0.0, least=0, most=1
    )
    teacher_weight: float = training("The weight of the distillation loss.", 10.0, least=0)

    implementation: str = hardware("The code that runs the model.", "auto", choices=IMPLEMENTATIONS)
    gradient_checkpointing: bool = hardware("Compute the layers twice, to save memory.", False)
    torch_compile: bool = hardware("Compile the model. This needs --batching windows.", False)
    cuda_graphs: bool = hardware(
        "Replay each step as one graph, on one GPU. This is untried.", False
    )
    tf32: bool = hardware("Multiply float32 matrices in TF32 on a GPU.", True)

    save_steps: int | None = output(
        "The steps between checkpoints. The default is 500, or an epoch if that is shorter.",
        least=1,
    )
    save_strategy: str = output(
        "Save by --save_steps, or after each epoch.", "steps", choices=["steps", "epoch"]
    )
    save_total_limit: int = output("How many checkpoints to keep, besides the best.", 2, least=1)
    load_best_model_at_end: bool = output("End with the best checkpoint's weights.", False)
    eval_batch_size: int = output(
        "The batch size of validation. It changes only the speed.",
        32,
        least=1,
        aliases=["per_device_eval_batch_size"],
    )
    logging_steps: int = output("The steps between reports of the loss.", 50, least=1)
    preview_steps: int = output(
        "The steps between sample predictions, or 0 for none.", 500, least=0
    )

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> "PretrainingSettings":
        values = cls.with_field_names(given)
        return cls(**with_recipe(cls, values) if "recipe" in values else values)

    def __post_init__(self) -> None:
        super().__post_init__()
        defaults = {"early_stopping": True, "optim": "adamw" if self.model else "muon"}
        # For these, a resumed run's own values take the place of the defaults.
        self.left_to_the_run = {name for name in defaults if getattr(self, name) is None}
        vars(self).update({name: defaults[name] for name in self.left_to_the_run})
        check_implementation(self.implementation)
        if bool(self.train_file) == bool(self.dataset_name):
            raise InputError("Give the text in one way: --train_file, --dataset_name or a recipe.")
        texts = (*self.train_file, *self.validation_file)
        if recipe := next(
            (path for path in texts if isinstance(path, Path) and path.suffix in (".yaml", ".yml")),
            None,
        ):
            raise InputError(f"{recipe} would be read as text. Put a recipe before the flags.")
        if self.batch_size * (self.gradient_accumulation_steps or 1) > _MAX_ROWS:
            raise InputError(
                f"--batch_size times --gradient_accumulation_steps must be at most {_MAX_ROWS:,}."
            )
        for name in ("torch_compile", "cuda_graphs"):
            if getattr(self, name) and self.batching != "windows":
                raise InputError(f"--{name} needs fixed shapes. Use --batching windows.")
        if self.cuda_graphs and self.gradient_checkpointing:
            raise InputError("--cuda_graphs cannot record --gradient_checkpointing. Choose one.")
        if self.model and (self.preset or self.spelling):
            raise InputError(
                "--model has its own size and spelling. Leave out --preset and --spelling."
            )
        if self.model and self.tie_word_embedding:
            raise InputError("--tie_word_embedding would discard --model's own. Leave it out.")
        if self.teacher_layer and not self.teacher:
            raise InputError("--teacher_layer is for --teacher. Give that too, or leave it out.")
        if self.revision and not self.model:
            raise InputError("--revision is for --model. For a dataset, give --dataset_revision.")
        self.teacher = self.teacher and built_in_or_given(self.teacher)

    def training_settings(self) -> dict[str, Any]:
        """Return the settings that decide which steps the run takes, as checkpoints store them."""
        names = (name for name, flag in flags_of(type(self)).items() if flag.group == "training")
        values = {name: getattr(self, name) for name in names}
        values["per_device_train_batch_size"] = values.pop("batch_size")
        if not self.early_stopping:
            values["num_train_epochs"] = self.num_train_epochs or 1.0
        return values

    def config_options(self) -> dict[str, Any]:
        """Return the user's changes to the preset, or to the starting model."""
        # `--help` imports this module, and importing transformers at the top would make it slow.
        from transformers import PreTrainedConfig

        from ...model.configuration import ElmoConfig

        options = self.config_overrides
        inherited = {option.name for option in fields(PreTrainedConfig)}
        known = {option.name for option in fields(ElmoConfig)} - inherited
        known -= _SET_BY_THE_RUN | HEAD_OPTIONS
        if self.model:
            known = TUNABLE_OPTIONS
        if unknown := sorted(options.keys() - known):
            whose = " of a trained model" if self.model else ""
            raise InputError(
                f"--config_overrides cannot set {unknown[0]!r}{whose}. It sets "
                f"{', '.join(sorted(known))}."
            )
        shortcuts = {"dropout": self.dropout, "softmax": self.softmax}
        return options | {name: value for name, value in shortcuts.items() if value is not None}
