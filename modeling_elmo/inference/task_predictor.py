"""`TaskPredictor` applies a fine-tuned model to new text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import TokenClassifierOutput

from ..data.batching import BATCH_WORDS, count_positions, stream_in_batches
from ..data.formats.columns import ColumnError, Columns
from ..data.formats.tables import as_text, texts_of
from ..data.sentences import SplitText, check_text_list
from ..hub.provenance import History
from ..loading import TASK_HEAD, Loaded, Source, load
from ..model.errors import InputError
from ..model.options import label_names, problem_type_of
from ..model.words import rule_of, word_splitter
from ..ops.devices import Device, check_device, check_precision, computing_in, guard_forks
from ..ops.tagger import can_pack
from ..tasks import TASKS, task_class, task_classes
from ..tasks.base import Prediction, Task, Texts
from .batcher import Batcher
from .tensors import encode_examples
from .word_cache import CachingTagger

Part = tuple[Texts, Prediction]

_BATCHES_AHEAD = 8  # Among this many, texts of one length are found, which need little padding.


class TaskPredictor:
    """Tags words, labels texts or pairs, or answers questions, as the model was trained to.

    Args:
        source: "english-ner", the folder or Hub id of a fine-tuned model, or such a model and its
            tokenizer as a pair. It is put in evaluation mode, and is not copied.
        device: A PyTorch device. None leaves the model where it is, which is the CPU once loaded.
        precision: As for `Embedder`.
        task: The `--task` of a model that `finetune` did not train, if it is not the head's usual
            one. A classifier of pairs needs it.
        word_splitting: How strings are cut into words, if not by the tokenizer's own rule.
        probabilities: Give a classifier's predictions `probabilities` too, with every label's.
        batch_words: The most positions in a batch. The biLM reads a longer text in windows.
        revision: The branch, tag or commit of a Hub id.

    Attributes:
        task: The `--task` that the model was trained for.
        labels: The names of the model's labels or tags.

    Examples:
        >>> from modeling_elmo import TaskPredictor
        >>> (result,) = TaskPredictor("english-ner").predict(["Ada Lovelace lived in London."])
        >>> [(entity["text"], entity["label"]) for entity in result["entities"]]
        [('Ada Lovelace', 'PER'), ('London', 'LOC')]
    """

    def __init__(
        self,
        source: Source | Loaded,
        device: Device | None = None,
        precision: str = "fp32",
        *,
        task: str | None = None,
        word_splitting: str | None = None,
        probabilities: bool = False,
        batch_words: int = BATCH_WORDS,
        revision: str | None = None,
    ) -> None:
        if batch_words < 1:
            raise InputError(f"batch_words is {batch_words}, but must be 1 or more.")
        if word_splitting is not None:
            word_splitter(word_splitting)  # Reject an unknown rule before a long download.
        if device is not None:
            check_device(device)
        model, tokenizer = load(source, revision, TASK_HEAD)
        self._task = task_of(model, task)
        self.task, self.labels = self._task.name, self._task.labels.names
        if probabilities and not self._task.has_class_scores:
            raise InputError("--probabilities is for a classifier of texts or pairs. Leave it out.")
        self._has_probabilities = probabilities
        self._model, self._tokenizer = model.to(device).eval(), tokenizer
        check_precision(precision, model.device)
        self._precision, self._batch_words = precision, batch_words
        self._rule = word_splitting or rule_of(tokenizer)
        guard_forks()

    def predict(self, examples: Iterable[Any]) -> list[dict[str, Any]]:
        """Return a dictionary for each example, in the order given.

        Args:
            examples: Each is a string or a list of words. For a pair, or a question and its
                context, it is two of those. A dictionary with a table's column names will do too.
                A tagger splits a string into sentences, so it may be a whole document.

        Returns:
            For a tagger, `words`, `tags`, `scores` and, if the tags mark any, `entities`. A
            regression on words has its numbers as `tags`. For a
            classifier, `label` and `score`, which are lists if a text can have several labels. For
            a regression, `score`. For a question, `answer`, `start`, `end` and `score`. Those of a
            text without words are None or empty.
        """
        return list(self.predict_lazily(examples))

    def predict_lazily(self, examples: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """Yield what `predict` returns, an example at a time, reading only a few batches ahead."""
        check_text_list(examples, "examples")
        split = (self._texts(example, index) for index, example in enumerate(examples))
        return self._predict_split(split)

    def _predict_split(self, examples: Iterable[Texts]) -> Iterator[Prediction]:
        return (self._task.joined(x for _, x in parts) for parts in self._predict_parts(examples))

    def _predict_parts(self, examples: Iterable[Texts]) -> Iterator[Iterator[Part]]:
        """Yield each example's parts, such as a document's sentences, as they are predicted."""
        tagger = cache(self._caching_tagger)

        def run(batch: list[tuple[int, Texts]]) -> Iterable[tuple[int, Part]]:
            numbers, texts = zip(*batch, strict=True)
            # The model itself is quicker for one short text, and reads a long one in windows.
            found = self._predict_batch(texts, tagger() if len(texts) > 1 else None)
            return zip(numbers, zip(texts, found, strict=True), strict=True)

        parts = ((n, x) for n, texts in enumerate(examples) for x in self._task.parts(texts))
        sizes = self._batch_words, _BATCHES_AHEAD
        results = stream_in_batches(run, parts, lambda x: count_positions(*x[1]), *sizes)
        return ((part for _, part in own) for _, own in groupby(results, itemgetter(0)))

    def _caching_tagger(self) -> CachingTagger | None:
        with computing_in(self._precision, self._model):
            if can_pack(self._model):
                return CachingTagger(self._model, self._tokenizer, self._batch_words)
        return None

    def _texts(self, example: Any, index: int) -> Texts:
        layout = self._task.layout
        try:
            if isinstance(example, Mapping):
                given = texts_of(example, Columns(layout if layout.num_texts > 1 else None))
            else:
                given = example if layout.num_texts > 1 else [example]
            if not isinstance(given, list | tuple) or len(given) != layout.num_texts:
                wanted = "two texts" if layout.num_texts > 1 else "one text"
                raise InputError(f"Example {index} must be {wanted}, as the task is {self.task}.")
            texts = [as_text(list(x) if isinstance(x, tuple) else x, "it") for x in given]
        except ColumnError as error:
            problem = str(error).partition(". ")[0]
            raise InputError(f"Example {index}: {problem}. Give its text alone.") from error
        if too_long := self._task.length_problem(texts, self._rule):
            raise InputError(f"Example {index}: {too_long}")
        return [SplitText(text, self._rule) for text in texts]

    def _predict_batch(
        self, batch: Sequence[Texts], tagger: CachingTagger | None = None
    ) -> list[Prediction]:
        output = self._run(batch, tagger)
        predictions = self._task.decode(output, batch)
        if self._has_probabilities:
            rows = self._task.class_scores(output.logits.float()).tolist()
            for found, row in zip(predictions, rows, strict=True):
                pairs = zip(self.labels, row, strict=True)
                is_blank = found["label"] is None
                found["probabilities"] = {name: None if is_blank else x for name, x in pairs}
        return predictions

    @torch.no_grad()
    def _run(self, batch: Sequence[Texts], tagger: CachingTagger | None = None) -> Any:
        if tagger is not None:
            with computing_in(self._precision, self._model):
                logits: Any = tagger.logits([text.words for (text,) in batch])
            if logits is not None:
                return TokenClassifierOutput(logits=logits)
        words = [[text.words for text in texts] for texts in batch]
        inputs = encode_examples(self._tokenizer, words, self._model.device)
        if count_positions(*batch[0]) > self._batch_words:
            inputs["layers"] = self._layers_by_windows(batch[0])
        with computing_in(self._precision, self._model):
            return self._model(**inputs, return_dict=True)

    def _layers_by_windows(self, texts: Texts) -> Tensor:
        """Run the biLM over a long example in bounded memory: [1, positions, layers, width]."""
        elmo = self._model.elmo
        batcher = Batcher(elmo, self._tokenizer, self._batch_words, precision=self._precision)
        first, *second = (batcher.all_layers(text.words) for text in texts)
        return (torch.cat([first, *second]) if second else first)[None].to(elmo.device, elmo.dtype)


def has_task(model: Any) -> bool:
    return hasattr(model, "head_name")


def task_of(model: Any, wanted: str | None = None) -> Task:
    """Return the `wanted` task, or else the one it was trained for, or its head's usual one."""
    if not has_task(model):
        raise InputError("This model has no head for a task. Train one with `elmo finetune`.")
    possible = [x for x in TASKS if task_class(x).model_class.pipeline_tag == model.pipeline_tag]
    if wanted not in (None, *possible):
        raise InputError(f"This model's task is {' or '.join(possible)}, not {wanted}.")
    trained = History.of(model.config).task
    classes = task_classes(wanted or (trained if trained in possible else possible[0]))
    fitting = (each for each in classes if each.problem_type == problem_type_of(model.config))
    return next(fitting, classes[0])(label_names(model.config))
