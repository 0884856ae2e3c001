"""The settings of a fine-tuning run. Flags have Trainer's names where Trainer has one."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.tasks.task_files import TASK_FORMATS, TASKS
from ..flags import check_ranges, flag, parse_overrides
from ..model.errors import InputError
from ..model.options import HEAD_OPTIONS
from ..model.words import SPLITTING_RULES

if TYPE_CHECKING:
    from ..model.configuration import ElmoConfig

PROBLEM_TYPES = ("single_label_classification", "multi_label_classification", "regression")
DATA, MODEL, TRAINING = "data", "model", "training"
_TUNED_DROPOUT = 0.25  # a task has far less text than pretraining
_SETTABLE = {*HEAD_OPTIONS, "dropout", "mix_dropout", "mix_layer_norm", "mix_l2_penalty"}


@dataclass(kw_only=True)
class FinetuningArguments:
    task: str = flag(DATA, None, "what is labelled: words, a text, a pair, a span", choices=TASKS)
    train_file: Path = flag(DATA, None, "labelled examples")
    validation_file: Path | None = flag(DATA, None, "by default, a tenth of the training file")
    test_file: Path | None = flag(DATA, None, "scored once, at the end")
    input_format: str | None = flag(DATA, None, "if it is not recognised", choices=TASK_FORMATS)
    column: tuple[str, ...] = flag(DATA, (), "the text's, or a pair's two; in CoNLL a number")
    label_column: str | None = flag(DATA, None, "by default the usual name, UPOS, or CoNLL's last")
    problem_type: str | None = flag(
        DATA, None, "by default, what the labels look like", choices=PROBLEM_TYPES
    )

    model: str = flag(MODEL, None, "a model folder, a Hub id or a checkpoint")
    output_dir: Path = flag(MODEL, None, "a new or empty folder for the result")
    freeze_bilm: bool = flag(MODEL, False, "train only the head, on vectors that are computed once")
    config_overrides: str = flag(MODEL, "{}", "options as JSON: '{\"head_lstm_layers\": 2}'")
    word_splitting: str | None = flag(MODEL, None, "in place of its own", choices=SPLITTING_RULES)

    num_train_epochs: int | None = flag(
        TRAINING, None, "by default 10, or fewer for a large file; the best is kept", least=1
    )
    per_device_train_batch_size: int = flag(TRAINING, 32, "examples in a batch", least=1)
    learning_rate: float = flag(TRAINING, 2e-3, "the head's peak", least=1e-12)
    bilm_learning_rate: float | None = flag(
        TRAINING, None, "the biLM's peak; by default 0.002, or less for a wide one", least=1e-12
    )
    weight_decay: float = flag(TRAINING, 0.01, "of AdamW", least=0)
    seed: int = flag(TRAINING, 42, "of the head, the order and dropout", least=0, below=2**32)
    use_cpu: bool = flag(TRAINING, False, "even if there is a GPU")

    def __post_init__(self) -> None:
        for name in ("task", "model", "train_file", "output_dir"):
            if getattr(self, name) is None:
                raise InputError(f"--{name} is missing. Give it.")
        check_ranges(self)
        if self.problem_type and self.task not in ("text", "pair"):
            raise InputError("--problem_type is for --task text or pair. Leave it out.")
        self.config_options()

    def config_options(self) -> dict[str, Any]:
        options = parse_overrides(self.config_overrides)
        if unknown := sorted(options.keys() - _SETTABLE):
            known = ", ".join(sorted(_SETTABLE))
            raise InputError(f"--config_overrides cannot set {unknown[0]!r}. It sets {known}.")
        options = {"freeze_bilm": self.freeze_bilm, **options}
        return options if options["freeze_bilm"] else {"dropout": _TUNED_DROPOUT, **options}

    def bilm_rate(self, config: "ElmoConfig") -> float:
        return self.bilm_learning_rate or 2e-3 * min(1, 128 / config.projection_size)
