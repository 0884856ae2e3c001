"""The settings of a pretraining run. Flags have Trainer's names where Trainer has one."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..data.formats.sentence_files import FORMATS
from ..flags import check_ranges, flag, parse_overrides
from ..model.errors import InputError
from ..model.options import HEAD_OPTIONS, IMPLEMENTATIONS, PRESETS, SOFTMAXES, check_implementation
from ..model.words import SPLITTING_RULES

_SET_BY_THE_RUN = {"format_version", "vocab_size", "char_vocab_size", "warm_start", "provenance"}
# The options that leave the token encoder's and the biLM's weights fit for use.
TUNABLE_OPTIONS = {
    *("dropout", "variational_dropout", "mix_dropout", "mix_layer_norm", "mix_l2_penalty"),
    *("softmax", "share_softmax", "num_negatives", "adaptive_cutoffs"),
}
DATA, MODEL, TRAINING, HARDWARE, OUTPUT = "data", "model", "training", "hardware", "output"


@dataclass(kw_only=True)
class PretrainingArguments:
    train_file: tuple[Path, ...] = flag(DATA, (), "files, globs or folders")
    validation_file: tuple[Path, ...] = flag(DATA, (), "held-out text, scored at each checkpoint")
    input_format: str | None = flag(DATA, None, "by default, each file's ending", choices=FORMATS)
    column: tuple[str, ...] = flag(DATA, (), "a table's text columns, unless they are the usual")
    dataset_name: str | None = flag(DATA, None, "a name for `datasets`, in place of files")
    dataset_config_name: str | None = flag(DATA, None, "that dataset's subset")
    dataset_revision: str | None = flag(DATA, None, "its branch or commit")
    data_dir: str | None = flag(DATA, None, "a folder inside it")
    train_split: str = flag(DATA, "train", "its split to train on")
    validation_split: str | None = flag(DATA, None, "its split to hold out")
    streaming: bool = flag(DATA, False, "read it without storing the download")
    max_train_words: int | None = flag(DATA, None, "read only this much of the text", least=1)
    max_sentence_length: int | None = flag(DATA, None, "train on no longer line", least=1)
    cache_dir: Path | None = flag(DATA, None, "for the prepared text; by default under HF_HOME")

    preset: str | None = flag(MODEL, None, "a new model's size; by default tiny", choices=PRESETS)
    model_name_or_path: str | None = flag(MODEL, None, "a model or checkpoint to start from")
    config_overrides: str = flag(MODEL, "{}", "ElmoConfig options as JSON: '{\"cell_size\": 512}'")
    dropout: float | None = flag(MODEL, None, "the biLM's dropout, in place of the model's")
    softmax: str | None = flag(MODEL, None, "in place of the model's", choices=SOFTMAXES)
    word_splitting: str | None = flag(
        MODEL, None, "by default punctuation, or the model's own", choices=SPLITTING_RULES
    )
    do_lower_case: bool = flag(MODEL, False, "the model reads every word in lower case")
    spelling: str | None = flag(
        MODEL, None, "by default UTF-8 bytes", choices=["bytes", "characters"]
    )
    min_count: int = flag(MODEL, 2, "rarer words are predicted as <UNK>", least=1)
    max_vocab_size: int = flag(MODEL, 50_000, "the most words, besides the markers", least=1)
    vocab_file: Path | None = flag(MODEL, None, "the words to predict, one a line, as in bilm-tf")
    new_vocabulary: bool = flag(MODEL, False, "replace a starting model's words and softmax")

    num_train_epochs: float = flag(TRAINING, 1.0, "passes over the text", least=1e-9, most=1e9)
    max_steps: int | None = flag(TRAINING, None, "steps, whatever the epochs", least=1)
    batching: str = flag(
        TRAINING, "windows", "of packed lines, or padded", choices=["windows", "sentences"]
    )
    per_device_train_batch_size: int = flag(TRAINING, 32, "rows that a process takes", least=1)
    gradient_accumulation_steps: int | None = flag(
        TRAINING, None, "such batches in a step; by default accelerate's, which is 1", least=1
    )
    window_length: int = flag(TRAINING, 20, "words in a row of a window", least=1)
    fresh_line_share: float = flag(
        TRAINING, 0.25, "the share of packed lines read from a zero state", least=0, most=1
    )
    keep_line_order: bool = flag(TRAINING, False, "shuffle only blocks of about 4,000 words")
    optim: str = flag(TRAINING, "adamw", "the optimizer", choices=["adamw", "adagrad"])
    learning_rate: float | None = flag(TRAINING, None, "at its peak; by default by size", least=0)
    lr_scheduler_type: str = flag(
        TRAINING, "linear", "how it falls", choices=["linear", "cosine", "constant"]
    )
    warmup_steps: int | None = flag(TRAINING, None, "by default a twentieth of the run", least=0)
    weight_decay: float = flag(TRAINING, 0.01, "AdamW's weight decay", least=0)
    loss_scale: float = flag(TRAINING, 1.0, "multiplies the gradient before its clip", least=1e-9)
    max_grad_norm: float = flag(TRAINING, 1.0, "the gradient's clip; 0 for none", least=0)
    word_dropout: float = flag(TRAINING, 0.0, "of a batch's distinct words", least=0, below=1)
    weight_dropout: float = flag(TRAINING, 0.0, "of the recurrent weights", least=0, below=1)
    average_last: float = flag(
        TRAINING, 0.0, "save the mean of the weights over this share of the run", least=0, most=1
    )
    seed: int = flag(TRAINING, 42, "for the weights, the order and dropout", least=0, below=2**32)

    use_cpu: bool = flag(HARDWARE, False, "train on the CPU even if there is a GPU")
    bf16: bool = flag(HARDWARE, False, "mixed precision, as accelerate's own setting")
    fp16: bool = flag(HARDWARE, False, "the same, for older GPUs")
    implementation: str = flag(HARDWARE, "auto", "of the model's layers", choices=IMPLEMENTATIONS)
    gradient_checkpointing: bool = flag(HARDWARE, False, "compute layers twice, to save memory")
    torch_compile: bool = flag(HARDWARE, False, "compile the model; needs --batching windows")
    cuda_graphs: bool = flag(HARDWARE, False, "replay steps as one graph, on one GPU; untried")
    tf32: bool = flag(HARDWARE, True, "round float32 products to TF32 on a GPU; on by default")

    output_dir: Path = flag(OUTPUT, None, "a new or empty folder, or this run's own to resume")
    save_steps: int = flag(OUTPUT, 500, "save checkpoint-N and validate this often", least=1)
    save_strategy: str = flag(OUTPUT, "steps", "or after each epoch", choices=["steps", "epoch"])
    save_total_limit: int = flag(OUTPUT, 2, "checkpoints to keep, besides the best", least=1)
    load_best_model_at_end: bool = flag(OUTPUT, False, "end with the best checkpoint's weights")
    per_device_eval_batch_size: int | None = flag(
        OUTPUT, None, "as `elmo evaluate --batch_size`; by default 1, or 32 on a GPU", least=1
    )
    logging_steps: int = flag(OUTPUT, 50, "print the figures this often", least=1)
    preview_steps: int = flag(OUTPUT, 500, "show predictions this often; 0 for never", least=0)
    report_to: tuple[str, ...] = flag(OUTPUT, (), "accelerate's trackers, such as tensorboard")
    push_to_hub: bool = flag(OUTPUT, False, "upload the finished model")
    hub_model_id: str | None = flag(OUTPUT, None, "its name there; by default the folder's")
    hub_private_repo: bool = flag(OUTPUT, False, "make a new repository private")

    def __post_init__(self) -> None:
        check_ranges(self)
        check_implementation(self.implementation)
        if self.output_dir is None:
            raise InputError("There is nowhere to save the model. Give --output_dir.")
        if bool(self.train_file) == bool(self.dataset_name):
            raise InputError("Give the text in one way: --train_file, --dataset_name or a recipe.")
        texts = (*self.train_file, *self.validation_file)
        if recipe := next((path for path in texts if path.suffix in (".yaml", ".yml")), None):
            raise InputError(f"{recipe} would be read as text. Put a recipe before the flags.")
        if self.validation_split and not self.dataset_name:
            raise InputError("--validation_split is for --dataset_name. Give --validation_file.")
        if self.bf16 and self.fp16:
            raise InputError("--bf16 and --fp16 cannot both hold. Choose one.")
        for name in ("torch_compile", "cuda_graphs"):
            if getattr(self, name) and self.batching != "windows":
                raise InputError(f"--{name} needs fixed shapes. Use --batching windows.")
        if self.cuda_graphs and self.gradient_checkpointing:
            raise InputError("--cuda_graphs cannot record --gradient_checkpointing. Choose one.")
        if self.model_name_or_path and (self.preset or self.spelling):
            raise InputError(
                "--model_name_or_path has its own size and spelling. Leave out --preset and "
                "--spelling."
            )

    def in_group(self, group: str) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["group"] == group}

    def config_options(self) -> dict[str, Any]:
        """The user's changes to the preset, or to the starting model."""
        # Help reads this file, and must not wait for transformers.
        from transformers import PreTrainedConfig

        from ..model.configuration import ElmoConfig

        options = parse_overrides(self.config_overrides)
        inherited = {option.name for option in fields(PreTrainedConfig)}
        known = {option.name for option in fields(ElmoConfig)} - inherited
        known -= _SET_BY_THE_RUN | HEAD_OPTIONS
        if self.model_name_or_path:
            known = TUNABLE_OPTIONS
        if unknown := sorted(options.keys() - known):
            whose = " of a trained model" if self.model_name_or_path else ""
            raise InputError(
                f"--config_overrides cannot set {unknown[0]!r}{whose}. It sets "
                f"{', '.join(sorted(known))}."
            )
        shortcuts = {"dropout": self.dropout, "softmax": self.softmax}
        return options | {name: value for name, value in shortcuts.items() if value is not None}
