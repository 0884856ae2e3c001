"""Reads a run's examples, from labelled files and from a teacher, and finds their task."""

import hashlib
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from ...data.datasets import NamedDataset
from ...data.formats.records import errors_with_filename, place
from ...data.labelled.examples import Example
from ...model.errors import InputError
from ...model.options import MULTI_LABEL
from ...model.tokenization import ElmoTokenizer
from ...model.words import Rule, refuse_proteins
from ...settings import Data
from ...tasks import task_class
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...tasks.entities import are_bio
from ...tasks.examples import Split, read_examples
from ...tasks.labels import as_number
from ..teachers.labels import TeacherLabels
from ..teachers.task_teacher import LogitCache, TaskTeacher, UnlabelledTexts, load_task_config
from .batches import DistillationBatches, LabelledBatches
from .settings import FEW_LABELS, FinetuningSettings
from .splitting import learned_rule

_SPLITS = {"train": "train", "eval": "validation", "test": "test"}
_MAX_SAMPLE = 2000  # This many of a teacher's examples stand for all, as in validation.


class TaskData:
    """Its methods are called in their order here, which is that of their cost."""

    task: Task  # Without any labelled file, this is known only after `ask_teacher`.

    def __init__(self, settings: FinetuningSettings) -> None:
        self._settings = settings
        kind = task_class(settings.task, settings.problem_type)
        if settings.class_weights and not kind.has_classes:
            raise InputError("--class_weights needs classes, which this task lacks. Leave it out.")
        if settings.teacher and not kind.can_have_teacher:
            raise InputError(f"--teacher is not for this kind of --task {kind.name}. Leave it out.")
        self._layout, self._is_held_out = kind.layout, False
        self._validation_rule: Rule | None = None
        self.splits: dict[str, Split] = {}
        self._files: dict[str, tuple[Any, list[Example]]] = {}  # each split's source and examples
        self._class_names: Sequence[str] = ()  # These are a dataset's `ClassLabel`'s.
        self._read("train", settings.train_file, settings.train_split)
        self._read("eval", settings.validation_file, settings.validation_split)
        self._read("test", settings.test_file, settings.test_split)
        source: Any = self._files.get("train", [settings.unlabelled_file])[0]
        self.name = source.name
        if settings.teacher:
            config, tags_words = load_task_config(settings.teacher, kind), kind.layout.labels_words
            self._labels = TeacherLabels(
                settings.teacher, config, tags_words, settings.teacher_labels
            )
        if self._files:
            self._first_file = next(iter(self._files.values()))
            self.task = self._labelled_task(*self._first_file)
        if "train" in self._files and "eval" not in self._files:
            source, examples = self._whole_file = self._files["train"]
            kept, held_out = hold_out(source, examples, settings.stratify)
            self._is_held_out = True
            self._files |= {"train": (source, kept), "eval": (source, held_out)}

    @property
    def has_labels(self) -> bool:
        """Whether any labels, and so the validation examples', are not a teacher's."""
        return bool(self._files.keys() & {"train", "eval"})

    def chooses_linear_probe(self, may_be_default: bool) -> bool:
        """Return whether the classifier is a linear probe, which needs no examples held out."""
        is_possible = "train" in self._files and type(self.task) is Classification
        if (wanted := self._settings.linear_probe) and not is_possible:
            raise InputError("--linear_probe is for --task text with one label each. Leave it out.")
        if wanted is None and is_possible and may_be_default:
            _, examples = self._whole_file if self._is_held_out else self._files["train"]
            wanted = len(examples) <= FEW_LABELS and not self._settings.finetuning_flag()
        if wanted and self._is_held_out:
            self._files["train"], self._is_held_out = self._whole_file, False
            del self._files["eval"]
        return bool(wanted)

    def word_splitting(self, models_rule: Rule, may_learn: bool) -> Rule:
        """Return the rule for raw text. Lists of residues, as FASTA's are, make it "character"."""
        if self._settings.word_splitting:
            return self._settings.word_splitting
        texts = [example.texts[0] for _, found in self._files.values() for example in found[:100]]
        words = [word for text in texts for word in ([""] if isinstance(text, str) else text)]
        if words and all(len(word) == 1 and "A" <= word <= "Z" for word in words):
            return "character"
        if models_rule != "character":
            refuse_proteins(texts)
        if models_rule == "character" or not may_learn:
            return models_rule
        _, examples = self._files.get("train") or self._files.get("eval") or (None, [])
        if self._is_held_out:  # The model learns from the whole file, but is not scored so.
            self._validation_rule = learned_rule(examples, models_rule)
            examples = [*examples, *self._files["eval"][1]]
        return learned_rule(examples, models_rule)

    def adopt_labels(self, names: list[str], problem_type: str, may_add: bool) -> None:
        """Take a starting head's labels, in their order, if the examples have no others.

        An entity tagger keeps its types beside new ones too. It would still find the entities of a
        type that it had lost, and would have to give them a wrong one.
        """
        if not self._files or self.task.problem_type != problem_type:
            return
        own = self.task.labels.names
        adds_types = may_add and self._layout.labels_words and are_bio(names) and are_bio(own)
        if adds_types or set(own) <= set(names):
            self.task = self.task.from_examples(self._first_file[1], [*names, *own])

    def prepare(self, rule: Rule, stack: ExitStack) -> None:
        """Split the texts into words by `rule`, and make every check that needs no long work."""
        settings, self._rule = self._settings, rule
        for name, (source, examples) in self._files.items():
            if name == "train":
                examples = [x for each in examples for x in self.task.training_examples(each, rule)]
            from_raw_text = settings.raw_text and name != "train"
            own = (self._validation_rule or rule) if name == "eval" else rule
            self.splits[name] = Split(source, examples, self.task, own, from_raw_text)
        if "eval" in self.splits:
            self.metric_for_best_model()
        if not settings.teacher:
            return
        assert settings.unlabelled_file is not None
        how = replace(settings, input_format=settings.unlabelled_format)
        texts = UnlabelledTexts(settings.unlabelled_file, self._layout, rule, how)
        stack.enter_context(closing(texts))
        if len(texts) < 2 and "eval" not in self.splits:
            raise too_few_texts(texts.source)
        count = min(math.ceil(len(texts) / 10), _MAX_SAMPLE)
        self._sample = random.Random(0).sample(range(len(texts)), count)
        teacher = TaskTeacher(settings.teacher, self._layout.labels_words)
        self._cache = LogitCache(teacher, texts, settings.cache_dir)

    def word_counts(self) -> Iterator[tuple[Sequence[str], Sequence[int]]]:
        """Yield the words of the labelled examples, or else of a sample of the raw ones."""
        split = self.splits.get("train")
        examples = split.texts if split else map(self._cache.texts.words, self._sample)
        counts = Counter(word for texts in examples for text in texts for word in text.words)
        yield list(counts), list(counts.values())

    def ask_teacher(self, device: torch.device) -> dict[str, Any]:
        """Have the raw text labelled, and return the facts about that for the model card."""
        cache, texts = self._cache, self._cache.texts
        cache.fill(device)
        self._raw: Any = np.arange(len(texts))
        facts = {"name": cache.name, "raw text": texts.source.name, "words": sum(texts.word_counts)}
        if "eval" not in self.splits:
            examples = [
                self._labels.example(n + 1, texts.texts(n), cache.read(n)) for n in self._sample
            ]
            if not self._files:
                self.task = self._task(examples, self._labels.problem_type, self._labels.names)
            self.splits["eval"] = Split(texts.source, examples, self.task, self._rule)
            self._raw = np.delete(self._raw, self._sample)
            facts["validation labels"] = "the teacher's, so the scores are of agreement with it"
        return facts

    def metric_for_best_model(self) -> str:
        wanted, names = self._settings.metric_for_best_model, self.task.metrics
        if (name := (wanted or names[0]).removeprefix("eval_")) not in names:
            raise InputError(f"--metric_for_best_model must be one of {', '.join(names)}.")
        return name

    def digest(self, convert: Callable[[Any], Any] = lambda text: text) -> str:
        """Return a hash of all that is learned from or chooses the epoch."""
        digest = hashlib.sha256()
        for split in (self.splits[name] for name in ("train", "eval") if name in self.splits):
            for example in split.examples:
                digest.update(ascii((list(map(convert, example.texts)), example.label)).encode())
        if self._settings.teacher:
            digest.update(ascii((self._cache.identity, self._labels.names)).encode())
        return digest.hexdigest()

    def distillation_batches(
        self, tokenizer: ElmoTokenizer, labelled: LabelledBatches | None
    ) -> DistillationBatches:
        return DistillationBatches(
            self._cache, self._raw, self._labels, labelled, self.task, tokenizer
        )

    def describe(self, config: Any) -> str:
        """Summarise the data as it was parsed, so that a misread file is noticed early."""
        counts = [f"{len(split.examples):,} {name} examples" for name, split in self.splits.items()]
        shown = []
        if split := self.splits.get("train"):
            if len(split.examples) > (texts := len(self._files["train"][1])):
                counts[0] += f" (the sentences of {texts:,} texts)"
            tagged = (x for x in split.examples if x.raw and len(set(x.label)) > 1)
            example = next(tagged, split.examples[0])  # A document often starts with a greeting.
            shown.append((place(example.line), example))
        if self._settings.teacher:
            counts.append(f"{len(self._raw):,} labelled by the teacher")
            example = self._labels.example(1, self._cache.texts.texts(0), self._cache.read(0))
            shown.append(("the teacher's first", example))
        lines = [", ".join(counts)]
        for title, example in shown:
            lines += [
                f"{title}: {str(example.texts)[:150]}",
                f"  labelled {str(example.label)[:150]}",
            ]
        if self.task.labels.names:
            kind = config.problem_type or ("tags, with a CRF" if config.use_crf else "tags")
            lines.append(f"{kind}: {str(list(config.label2id))[:300]} ({config.num_labels})")
        if self._settings.teacher and "eval" not in self._files:
            lines.append("Validation scores are of agreement with the teacher, on held-out text.")
        return "\n".join(lines)

    def _read(self, name: str, given: Data | None, split: str | None) -> None:
        settings, source = self._settings, given
        if source is None and settings.dataset_name and split:
            where = settings.dataset_config_name, settings.dataset_revision, settings.data_dir
            source = NamedDataset(settings.dataset_name, split, *where)  # type: ignore[assignment]
        if source is None:
            return
        earlier = [example.label for _, found in self._files.values() for example in found]
        lists = [label for label in earlier if isinstance(label, list)]
        known = {label for label in chain(earlier, *lists) if isinstance(label, str)}
        has_sets = lists and self._layout.has_label_sets and not self._layout.labels_words
        problem_type = settings.problem_type or (MULTI_LABEL if has_sets else None)
        examples = read_examples(source, settings.task, settings, problem_type, known)
        self._class_names = self._class_names or examples.class_names
        self._add(name, source, examples)

    def _add(self, name: str, source: object, examples: list[Example]) -> None:
        """Keep to the splits that a file assigns. A later file replaces the one it is for."""
        if examples[0].split is None:
            self._files[name] = source, examples
            return
        parts = {key: [e for e in examples if e.split == split] for key, split in _SPLITS.items()}
        if not parts[name]:
            raise InputError(f"{source} assigns no example to {_SPLITS[name]}. Give another file.")
        for key in _SPLITS if name == "train" else [name]:
            if parts[key]:
                self._files[key] = source, parts[key]

    def _labelled_task(self, source: object, examples: list[Example]) -> Task:
        with errors_with_filename(source):
            task = self._task(examples, self._settings.problem_type, self._class_names)
            if not self._settings.teacher:
                return task
            self._labels.align(task.labels.names, task.problem_type, "train" in self._files)
            # A small file may lack the I- tag of one of its entity types.
            return task.from_examples(examples, self._labels.names)

    def _task(
        self, examples: list[Example], problem_type: str | None, known: Sequence[str]
    ) -> Task:
        name = self._settings.task
        problem_type = problem_type or task_class(name).infer_problem_type(examples)
        return task_class(name, problem_type).from_examples(examples, known)


def as_trimmed_cell(text: Any) -> Any:
    """Return a CSV cell as release 0.3.0 read it, which is how its checkpoints hashed it."""
    if not isinstance(text, str):
        return text
    was_quoted = re.search('[",\r\n]', text)
    return re.sub("\r\n?", "\n", text) if was_quoted else text.lstrip(" ")


def hold_out(
    source: object, examples: list[Example], stratify: bool = True
) -> tuple[list[Example], list[Example]]:
    """Split off the same tenth for any seed. Examples with one text or context stay together."""
    keys = [repr(example.texts[-1]) for example in examples]
    groups = defaultdict(list)
    for key, example in zip(keys, examples, strict=True):
        groups[key].append(example)
    if len(groups) < 2:
        raise too_few_texts(source)
    count, draw = math.ceil(len(groups) / 10), random.Random(0)
    if stratify:
        ordered = _by_stratum(groups, draw)
        count = min(count, len(ordered))
        chosen = {ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)}
    else:
        chosen = set(draw.sample(list(groups), count))
    pairs = list(zip(keys, examples, strict=True))
    return [e for key, e in pairs if key not in chosen], [e for key, e in pairs if key in chosen]


def _by_stratum(groups: dict[str, list[Example]], draw: random.Random) -> list[str]:
    """Sort the groups by their rarest label, so that every tenth has each label in proportion."""
    labels = {key: {x for e in group for x in _labels(e)} for key, group in groups.items()}
    counts = Counter(label for found in labels.values() for label in found)
    rarest = {
        key: min(found, key=lambda label: (counts[label], label), default=(0, ""))
        for key, found in labels.items()
    }
    # A class's only example is needed for training. Scores, which are all different, are not.
    keys = [key for key in groups if counts[rarest[key]] != 1]
    keys = keys if 2 * len(keys) > len(groups) else list(groups)
    draw.shuffle(keys)
    return sorted(keys, key=rarest.__getitem__)


def _labels(example: Example) -> list[tuple[float, str]]:
    """Return each label as a key that sorts numbers by their value. Answers are not labels."""
    found: Any = example.label if isinstance(example.label, list) else [example.label]
    return [(as_number(x) or 0, x) for x in found if isinstance(x, str)]


def too_few_texts(source: object) -> InputError:
    return InputError(f"{source} has too few texts to hold some out. Give --validation_file.")
