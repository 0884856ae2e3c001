"""The settings of a fine-tuning run, and the checks on them that need no file."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from ...convert.catalogue import built_in_or_given
from ...data.batching import BATCH_WORDS
from ...data.formats.detection import FORMATS
from ...model.errors import InputError
from ...model.options import HEAD_OPTIONS, PROBLEM_TYPES
from ...model.words import SPLITTING_RULES
from ...settings import Data, LabelledFileSettings, flags_of
from ...tasks import TASKS, task_class
from ..settings import TrainingSettings, data, hardware, output, starting, teaching, training

if TYPE_CHECKING:
    from ...model.configuration import ElmoConfig

_FINETUNING_DROPOUT = 0.25  # It is high, as a task has far less text than pretraining.
FEW_LABELS = 1000  # At about this many, fine-tuning catches up with a linear probe.
_MIX_OPTIONS = ("mix_dropout", "mix_layer_norm", "mix_norm_by_sentence", "mix_l2_penalty")
_OVERRIDABLE = {*HEAD_OPTIONS, "dropout", "share_word_vectors", *_MIX_OPTIONS}


@dataclass(kw_only=True)
class FinetuningSettings(TrainingSettings, LabelledFileSettings):
    """Train a tagger, a classifier or a question answerer on labelled examples."""

    usage = "elmo finetune --task TASK --model MODEL --train_file FILE --output_dir FOLDER"

    task: str = data(
        "What is labelled, such as each word or each text.", required=True, choices=list(TASKS)
    )
    train_file: Data | None = data("The labelled training examples.")
    validation_file: Data | None = data(
        "The examples that choose the best epoch. The default is a tenth of the training file."
    )
    test_file: Data | None = data("The examples to score once, at the end.")
    test_split: str | None = data("The dataset's test split.")
    stratify: bool = data("Hold each label out in proportion, and not at random.", True)
    problem_type: str | None = data(
        "The kind of label, if it is not to be inferred.", choices=PROBLEM_TYPES
    )

    model: str = starting("The folder, Hub id or checkpoint to start from.", required=True)
    new_head: bool = starting("Start a new head, even if the model has one that fits.", False)
    freeze_bilm: bool = starting("Train only the head, on vectors that are computed once.", False)
    linear_probe: bool = starting(
        "Classify texts by logistic regression on frozen vectors. This is on for up to "
        f"{FEW_LABELS:,} examples, unless you set a flag of fine-tuning."
    )
    config_overrides: dict[str, Any] = starting(
        "Options of ElmoConfig, as in '{\"head_lstm_layers\": 2}'.", {}
    )
    word_splitting: str | None = starting(
        "How raw text is split into words. By default it is learned from the given words.",
        choices=SPLITTING_RULES,
    )

    teacher: str | None = teaching("A fine-tuned model to distil: a name, a Hub id or a folder.")
    unlabelled_file: Data | None = teaching("Raw text for the teacher to label.")
    unlabelled_format: str | None = teaching(
        "Its format, if it is not to be detected.", choices=FORMATS
    )
    teacher_labels: dict[str, str] = teaching(
        'New names for the teacher\'s labels or entity types, as in \'{"MISC": "O"}\'.', {}
    )

    num_train_epochs: int | None = training(
        "The number of epochs. The default is usually 3 to 10, by the amount of data.", least=1
    )
    learning_rate: float = training("The head's peak learning rate.", 2e-3, least=1e-12)
    bilm_learning_rate: float | None = training(
        "The biLM's. The default is 0.0001 to 0.002, by how it was pretrained.", least=1e-12
    )
    warmup_steps: float = training(
        "The warm-up's steps or, below 1, its fraction of the run.", 0.05, least=0
    )
    gradient_accumulation_steps: int = training("The number of batches in a step.", 1, least=1)
    augmentation: bool = training(
        "Also show a tagger its sentences in lower case, in capitals, and split as raw text is.",
        True,
    )
    metric_for_best_model: str | None = training(
        "The score that chooses the best epoch. The default is the task's first."
    )
    early_stopping_patience: int | None = training(
        "Stop after this many epochs without a better score.", least=1
    )
    class_weights: dict[str, float] | str | None = training(
        "The classes' weights in the loss: `balanced`, or as in '{\"spam\": 5}'.",
        choices=["balanced"],
    )

    batch_words: int = hardware(
        "The most words to compute at once, which sets the memory used.", BATCH_WORDS, least=1
    )
    save_steps: int = output(
        "The steps between checkpoints. Each epoch also ends with one.", 1000, least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher and not self.unlabelled_file:
            raise InputError("--unlabelled_file is missing. Give it.")
        if not (self.teacher or self.dataset_name or self.train_file):
            raise InputError("--train_file is missing. Give it.")
        if self.dataset_name and self.train_file:
            raise InputError("Give the examples in one way: --train_file or --dataset_name.")
        if self.test_split and not self.dataset_name:
            raise InputError("--test_split is for --dataset_name. Give --test_file.")
        if not self.teacher and (self.unlabelled_file or self.teacher_labels):
            raise InputError("--unlabelled_file and --teacher_labels need a --teacher. Give one.")
        if self.linear_probe and (name := self.finetuning_flag()):
            raise InputError(f"--{name} is for fine-tuning, not --linear_probe. Leave one out.")
        weights = self.class_weights.values() if isinstance(self.class_weights, dict) else ()
        if not all(
            isinstance(x, Real) and not isinstance(x, bool) and 0 < float(x) < 1e9 for x in weights
        ):
            raise InputError("--class_weights must give each class a number above 0.")
        if unknown := sorted(self.config_overrides.keys() - _OVERRIDABLE):
            known = ", ".join(sorted(_OVERRIDABLE))
            raise InputError(f"--config_overrides cannot set {unknown[0]!r}. It sets {known}.")
        self.teacher = self.teacher and built_in_or_given(self.teacher)
        self.teacher_labels = {str(old): str(new) for old, new in self.teacher_labels.items()}
        if isinstance(given := self.class_weights, dict):
            self.class_weights = {str(name): float(weight) for name, weight in given.items()}

    def finetuning_flag(self) -> str | None:
        """Return the name of a flag that is set, and that a linear probe would have to ignore."""
        flags = flags_of(type(self))
        names = [name for name, flag in flags.items() if flag.group == "training"]
        names += ["teacher", "freeze_bilm", "config_overrides", "report_to"]
        changed = (name for name in names if getattr(self, name) != flags[name].default)
        return next(
            (x for x in changed if x not in ("seed", "class_weights", "augmentation")), None
        )

    def for_linear_probe(self) -> "FinetuningSettings":
        """Return the settings that build its model, whose head is one layer."""
        options = {"freeze_bilm": True, "head_lstm_layers": 0}
        return replace(self, linear_probe=None, config_overrides=options)  # type: ignore[arg-type]

    def training_settings(self) -> dict[str, Any]:
        """Return the settings that decide which steps the run takes, as checkpoints store them."""
        names = [name for name, flag in flags_of(type(self)).items() if flag.group == "training"]
        names += ["task", "problem_type", "new_head", "word_splitting", "raw_text"]
        values = {f"--{name}": getattr(self, name) for name in names}
        return values | {"--config_overrides or --freeze_bilm": self.config_options()}

    def config_options(self) -> dict[str, Any]:
        options = {"freeze_bilm": self.freeze_bilm, **self.config_overrides}
        return options if options["freeze_bilm"] else {"dropout": _FINETUNING_DROPOUT, **options}

    def bilm_rate(self, config: "ElmoConfig") -> float:
        from ...hub.provenance import History

        # The higher learning rate erases what was distilled, and Muon's models diverge with it.
        history = History.of(config)
        rate = 4e-4 if history.had_teacher or history.had_muon else 2e-3
        if history.had_teacher and config.share_word_vectors:
            # Such a model, as `english` is, knows more names that it could forget. A tagger that
            # has a teacher keeps meeting them in the raw text.
            rate = 3e-4 if self.teacher and task_class(self.task).layout.labels_words else 1e-4
        return self.bilm_learning_rate or rate * min(1, 128 / config.projection_size)
