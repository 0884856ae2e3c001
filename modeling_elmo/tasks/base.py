"""`Task` is all that `finetune`, `evaluate`, `predict` and `export` know about a task."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from ..data.formats.columns import Layout
from ..data.formats.records import Record, Text
from ..data.labelled.examples import Example, checked_label, checked_text, length_problem
from ..data.labelled.labels import LabelRules, without_unlabelled
from ..data.sentences import SplitText
from ..model.task_model import ElmoTaskModel
from ..model.words import Rule
from .labels import LabelEncoder
from .metrics import wilson_interval

Texts = Sequence[SplitText]  # an example's one or two
Prediction = dict[str, Any]  # what `TaskPredictor` returns for one example


class Scored(NamedTuple):
    example: Example
    target: Any
    prediction: Prediction


class Mistake(NamedTuple):
    score: float | None  # the model's confidence, or for a number its distance from the truth
    line: int
    expected: Any
    predicted: Any
    text: str


@dataclass
class Report:
    scores: dict[str, Any]
    mistakes: list[Mistake] = field(default_factory=list)
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)  # (expected, predicted)


class Task:
    """A subclass sets the attributes, and writes `from_examples` and the four methods named here.

    An example's `target` is what the model should predict. `label_tensors` turns a batch of targets
    into the model's arguments, `decode` turns its output into predictions, and `score` compares
    those with the targets.
    """

    name: ClassVar[str]  # the value of --task
    layout: ClassVar[Layout]  # which columns and formats its files have
    model_class: ClassVar[type[ElmoTaskModel]]  # the model with its head
    problem_type: ClassVar[str | None] = None  # as in transformers, if the head has one
    card_example: ClassVar[Any] = "The bank raised rates."  # an input for the model card
    can_have_teacher: ClassVar[bool] = False  # Only plain tags, classes and numbers can.
    has_classes: ClassVar[bool] = False  # Targets are labels' names, which --class_weights needs.
    has_confusions: ClassVar[bool] = False  # `score` counts them, which --confusion_matrix needs.
    has_class_scores: ClassVar[bool] = False  # `class_scores` gives each label's probability.
    can_annotate = False  # A prediction has `entities` or `text_labels` to show or correct.
    scores_raw_text: ClassVar[bool] = False  # `score` can compare words that were split otherwise.
    metrics: Sequence[str]  # the scores that training reports. The first chooses the best epoch.
    error_metrics: Sequence[str] = ()  # those of them for which lower is better

    def __init__(self, labels: Sequence[str] = ()) -> None:
        """`labels` name the head's outputs, in order."""
        self.labels = LabelEncoder((), labels)

    # Reading examples

    @classmethod
    def labelled(cls, records: list[Record], source: object, rules: LabelRules) -> list[Record]:
        """Leave out the records that --missing_labels says have no label."""
        return without_unlabelled(records, source, rules)

    @classmethod
    def example(cls, record: Record) -> Example:
        """Check a record of a labelled file, or raise `LineError`. Labels become strings."""
        line, label = record.line, record.label
        names = ["the first text", "the second text"] if record.texts[1:] else ["the text"]
        texts = [checked_text(x, name, line) for x, name in zip(record.texts, names, strict=True)]
        if isinstance(label, list):
            return Example(line, texts, [checked_label(each, line) for each in label])
        # An empty cell means "no labels". Whether that is allowed is for `target` to decide.
        return Example(line, texts, "" if label == "" else checked_label(label, line))

    @classmethod
    def masked(cls, examples: list[Example], rules: LabelRules) -> list[Example]:
        """Take off the labels of single words that --missing_labels says have none."""
        return examples

    # Training

    @classmethod
    def infer_problem_type(cls, examples: Sequence[Example]) -> str | None:
        """Choose among the classes of one --task. This is asked of the first."""
        return cls.problem_type

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Sequence[str] = ()) -> "Task":
        """Find the labels in the training examples. The `known` ones come first, in their order."""
        return cls(known)

    @property
    def config_options(self) -> dict[str, Any]:
        """The options that the model's config needs for this task."""
        if not (names := self.labels.names):
            return {}
        numbers = {name: number for number, name in enumerate(names)}
        labels = {"id2label": dict(enumerate(names)), "label2id": numbers}
        return {**labels, "problem_type": self.problem_type}

    def training_examples(self, example: Example, rule: Rule) -> list[Example]:
        """Return what to learn from an example, such as each sentence of a document."""
        return [example]

    def augmented(
        self, examples: Sequence[Example], targets: Sequence[Any], rule: Rule, draw: Random
    ) -> tuple[Texts, Any] | None:
        """Return another form that the first example might come in, or None to keep it as it is.

        A second example is the one that follows it in its file.
        """
        return None

    def target(self, example: Example, texts: Texts) -> Any:
        """Return what the model should predict, or raise `LineError` for an invalid label."""
        raise NotImplementedError

    def targets(self, examples: Sequence[Example], texts: Sequence[Texts]) -> list[Any]:
        return list(map(self.target, examples, texts))

    def label_tensors(self, targets: Sequence[Any], batch: Sequence[Texts]) -> dict[str, Tensor]:
        """Return the model's label arguments. A row is <S> words </S>, twice for a pair, padded."""
        raise NotImplementedError

    def to_training_scale(self, model: Any) -> None:
        """Adapt a finished head's weights, if `label_tensors` rescales the targets."""

    def to_final_scale(self, model: Any) -> None:
        """Undo that before the model is saved."""

    # Predicting and scoring

    def length_problem(self, texts: Sequence[Text], rule: Rule) -> str | None:
        """Say why the model cannot read these texts, if they are too long."""
        return length_problem(texts, rule)

    def parts(self, texts: Texts) -> Iterable[Texts]:
        """Return the pieces of an example that the model reads separately."""
        return [texts]

    def joined(self, predictions: Iterable[Prediction]) -> Prediction:
        """Return an example's prediction, from those of its `parts`."""
        (only,) = predictions
        return only

    def summary(self, prediction: Prediction) -> Prediction:
        """Return what is kept of a part's prediction, for a whole file's row."""
        return prediction

    def decode(self, output: Any, batch: Sequence[Texts]) -> list[Prediction]:
        """Turn the model's output into predictions. A text may have no words.

        If the layout labels words, a prediction has `words`, and their labels as `tags`.
        """
        raise NotImplementedError

    def score(self, rows: Sequence[Scored]) -> Report:
        """Return at least the scores that `metrics` names."""
        raise NotImplementedError

    def interval(self, scores: dict[str, Any]) -> tuple[str, tuple[float, float]]:
        """Return the name of the main score, and its 95% confidence interval."""
        return self.metrics[0], wilson_interval(scores[self.metrics[0]], scores["examples"])

    def text_labels(self, prediction: Prediction) -> list[str]:
        """Return the labels of the whole text, for an annotation tool or a page."""
        return []

    def class_scores(self, logits: Tensor) -> Tensor:
        """Return each label's probability, [batch, labels]."""
        raise NotImplementedError

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        """Return the cells that `elmo predict` adds to an example's row of a table."""
        return prediction

    def word_columns(self, prediction: Prediction) -> dict[str, list[Any]]:
        """The same for a table with a word in each row, if the layout labels words."""
        return {"prediction": prediction["tags"]}


def blank_if_empty(predictions: Sequence[Prediction], batch: Sequence[Texts]) -> list[Prediction]:
    """Set every field to None for each example that has a text without words."""
    return [
        found if all(text.words for text in texts) else dict.fromkeys(found)
        for found, texts in zip(predictions, batch, strict=True)
    ]


def rounded(probability: float | None) -> float | None:
    return probability and round(probability, 4)
