"""Giving each word a tag, such as its part of speech or its place in a named entity."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.formats.columns import RARER_TEXTS, RESIDUES, TAGS, TEXTS, WORDS, Layout, plain
from ..data.formats.documents import MAX_DOCUMENT_CHARACTERS
from ..data.formats.raw_text import located
from ..data.formats.records import LineError, Record, Text
from ..data.labelled.examples import NO_TAG, Example, checked_label, checked_text, without_masked
from ..data.labelled.labels import LabelRules, without_missing_tags
from ..data.labelled.proteins import masked, residue_tags
from ..data.labelled.spans import Span
from ..data.sentence_splitting import is_sequence
from ..data.sentences import SplitText
from ..model.conventions import Conventions
from ..model.language_model import IGNORED_LABEL
from ..model.options import REGRESSION, SINGLE_LABEL
from ..model.token_classification import ElmoForTokenClassification
from ..model.words import Rule
from .augmentation import another_form
from .base import Mistake, Prediction, Report, Scored, Task, Texts, rounded
from .entities import (
    ENTITY_TAG,
    are_entities_respelled,
    are_entity_tags,
    as_bio,
    entities,
    respelled,
)
from .labels import LabelEncoder, check_case, have_fractions
from .metrics import class_report, f1, scores_by_class, set_scores, wilson_interval
from .spans import overlapping, sentences_of, spans_of, tags_of, with_spans

_MAX_CRF_TAGS = 5000  # A CRF has a weight for each pair of tags.
_CONTEXT_WORDS = 4  # A mistagged word is shown with this many on each side.
_NOT_FOUND = "(split otherwise)"  # This stands for the tag of a word that raw text did not give.


class WordTask(Task):
    """What the tasks that label each word share. A target has `NO_TAG` for a masked word."""

    name = "token"
    layout = Layout(
        texts=(",".join(WORDS), ",".join(RESIDUES), TEXTS, RARER_TEXTS),
        labels=(",".join(TAGS), "ner_tag,pos_tag", "spans,entities"),
        formats=("conll", "conllu", "fasta", "brat", "spacy"),
        labels_words=True,
    )
    model_class = ElmoForTokenClassification

    @classmethod
    def labelled(cls, records: list[Record], source: object, rules: LabelRules) -> list[Record]:
        return records

    @classmethod
    def example(cls, record: Record) -> Example:
        line, tags = record.line, record.label
        if record.word_lines:
            tags = list(map(checked_label, tags, record.word_lines))
            return Example(line, record.texts, tags, record.word_lines, raw=record.raw)
        words = checked_text(record.texts[0], "the text", line)
        if (
            isinstance(words, str)
            and isinstance(tags, list)
            and all(isinstance(x, Span) for x in tags)
        ):
            # `training_examples` splits it again, once the model's rule is known.
            return with_spans(Example(line, (), ()), words, tags, Conventions())
        if isinstance(words, str) and _is_protein(words.strip(), plain(record.columns[0]), tags):
            words = list(words.strip().upper())
            tags = residue_tags(tags, len(words), line) if isinstance(tags, str) else tags
        words, tags = (x.split() if isinstance(x, str) else x for x in (words, tags))
        if not isinstance(tags, list) or len(tags) != len(words):
            count = len(tags) if isinstance(tags, list) else 1
            cure = "To label the whole text, use --task text." if count == 1 else "Tag each word."
            raise LineError(line, f"there are {len(words)} words, but {count} tag(s). {cure}")
        tags, raw = masked([checked_label(tag, line) for tag in tags], record), record.raw
        if isinstance(text := record.fields.get("text"), str) and text.split() != words:
            raw = located(words, text, {})
        return Example(line, [words], tags, raw=raw)

    @classmethod
    def masked(cls, examples: list[Example], rules: LabelRules) -> list[Example]:
        return without_missing_tags(examples, rules)

    @classmethod
    def infer_problem_type(cls, examples: Sequence[Example]) -> str:
        tags = {tag for example in examples for tag in example.label} - {NO_TAG}
        return REGRESSION if have_fractions(tags) else SINGLE_LABEL

    def length_problem(self, texts: Sequence[Text], rule: Rule) -> str | None:
        if not isinstance(text := texts[0], str) or (rule == "character" and is_sequence(text)):
            return super().length_problem(texts, rule)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            return f"a text may have {MAX_DOCUMENT_CHARACTERS:,} characters. Cut it into parts."
        return None

    def parts(self, texts: Texts) -> Iterable[Texts]:
        return ([sentence] for sentence in texts[0].sentences())

    def joined(self, predictions: Iterable[Prediction]) -> Prediction:
        whole: Prediction = {}
        for prediction in predictions:
            for name, values in prediction.items():
                whole.setdefault(name, []).extend(values)
        return whole

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        tags = (x if isinstance(x, str) else f"{x:.6g}" for x in prediction["tags"])
        return {"words": " ".join(prediction["words"]), "prediction": " ".join(tags)}


class Tagging(WordTask):
    """Entity tags are learned with a CRF, and scored as whole entities."""

    problem_type = SINGLE_LABEL
    can_have_teacher = has_classes = has_confusions = scores_raw_text = True

    def __init__(self, labels: Sequence[str] = (), majority: str | None = None) -> None:
        super().__init__(labels)
        self._majority, self._has_entities = majority, are_entity_tags(labels)
        self.can_annotate = self._has_entities
        self._kinds = LabelEncoder([name[2:] for name in labels if ENTITY_TAG.match(name)])
        first = ("f1", "accuracy") if self._has_entities else ("accuracy", "f1")
        self.metrics = *first, "majority_accuracy"

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Sequence[str] = ()) -> Task:
        sentences = [example.label for example in examples]
        if are_entities_respelled(sentences):
            sentences, known = list(map(respelled, sentences)), respelled(known)
        if has_entities := any(map(are_entity_tags, [known, *sentences])):
            _check_spelling(examples)  # Other tag sets may really distinguish "n" from "N".
            sentences = list(map(as_bio, sentences))
        tags = Counter(tag for sentence in sentences for tag in sentence if tag != NO_TAG)
        openings = [f"B{name[1:]}" for name in known if name.startswith("I-")]
        if any(map(_has_spans, examples)):  # The model's rule may make several words of any span.
            openings += ["O", *(f"I{tag[1:]}" for tag in tags if tag.startswith("B-"))]
        names = LabelEncoder([*tags, *openings], known).names
        if len(names) < 2:
            problem = f"every tag is {names[0][:60]!r}. Set --label_column, or add others."
            raise LineError(examples[0].line, problem)
        if has_entities and len(names) > _MAX_CRF_TAGS:
            problem = f"there are {len(names):,} entity tags, and the limit is"
            raise LineError(examples[0].line, f"{problem} {_MAX_CRF_TAGS:,}. Merge some types.")
        return cls(names, tags.most_common(1)[0][0])

    @property
    def config_options(self) -> dict[str, Any]:
        return super().config_options | {"problem_type": None, "use_crf": self._has_entities}

    def training_examples(self, example: Example, rule: Rule) -> list[Example]:
        if not (example.raw and example.raw.is_document):
            return [example]
        if _has_spans(example):
            spans = spans_of(example.label, example.raw.offsets)
            example = with_spans(example, example.raw.text, spans, rule)
        return list(sentences_of(example))

    def augmented(
        self, examples: Sequence[Example], targets: Sequence[Any], rule: Rule, draw: Random
    ) -> tuple[Texts, Any] | None:
        if rule == "character":
            return None
        words, tags = another_form(examples, targets, rule, self.labels.names, draw)
        return None if words == examples[0].texts[0] else ([SplitText(words, rule)], tags)

    def target(self, example: Example, texts: Texts) -> list[str]:
        tags = example.label
        if example.raw and _has_spans(example):
            spans = spans_of(tags, example.raw.offsets)
            spans = [
                span._replace(label=self._kinds.checked(span.label, example.line)) for span in spans
            ]
            return tags_of(spans, example.raw.offsets, self.labels)
        if self._has_entities:  # The CRF predicts BIO.
            tags = as_bio(respelled(tags, self.labels))
        pairs = zip(tags, example.lines, strict=True)
        return [tag if tag == NO_TAG else self.labels.checked(tag, line) for tag, line in pairs]

    def label_tensors(self, targets: Sequence[Any], batch: Sequence[Texts]) -> dict[str, Tensor]:
        return word_tensors(targets, lambda tag: self.labels.encode(tag, 0), torch.long)

    def decode(self, output: Any, batch: Sequence[Texts]) -> list[Prediction]:
        logits, names = output.logits.float().cpu(), self.labels.names  # [batch, positions, tags]
        # NumPy is several times faster than PyTorch along so short an axis.
        values = logits.detach().numpy()
        best = values.argmax(axis=2)
        peaks = np.take_along_axis(values, best[..., None], axis=2)
        chances = 1 / np.einsum("bpt->bp", np.exp(values - peaks))
        results = []
        rows = zip(batch, np.array(names, object)[best].tolist(), chances.tolist(), strict=True)
        for (text,), tags, scores in rows:
            inner = slice(1, 1 + len(words := text.words))
            tags, scores = tags[inner], scores[inner]
            result: Prediction = {"words": words, "tags": tags, "scores": scores}
            if self._has_entities:
                result["entities"] = [_entity(text, scores, *span) for span in entities(tags)]
            results.append(result)
        return results

    def score(self, rows: Sequence[Scored]) -> Report:
        aligned = [row._replace(prediction=self._on_given_words(row)) for row in rows]
        given, found = [row.target for row in rows], [row.prediction["tags"] for row in aligned]
        sentences = without_masked(found, given), without_masked(given, given)
        predicted, expected = ([tag for tags in side for tag in tags] for side in sentences)
        scores = class_report(predicted, expected, self.labels.names, self._majority)
        if self._has_entities:
            ours, theirs = (
                [((n, *span[:2]), span[2]) for n, spans in enumerate(side) for span in spans]
                for side in zip(*map(_entities_to_compare, rows), strict=True)
            )
            scores |= {**set_scores(ours, theirs), "per_class": scores_by_class(ours, theirs)}
        mistakes = [word for word in each_word(aligned) if word.predicted != word.expected]
        scores |= _splitting_scores(rows)
        return Report(scores, mistakes, Counter(zip(expected, predicted, strict=True)))

    def interval(self, scores: dict[str, Any]) -> tuple[str, tuple[float, float]]:
        count = sum(found["support"] for found in scores["per_class"].values())  # entities or words
        return self.metrics[0], wilson_interval(scores[self.metrics[0]], count)

    def _on_given_words(self, row: Scored) -> Prediction:
        """Give each labelled word what was predicted at its place in the raw text."""
        if not (raw := row.example.raw) or (offsets := row.prediction.get("offsets")) is None:
            return row.prediction
        tags, scores = row.prediction["tags"], row.prediction["scores"] or [0.0]
        if self._has_entities:  # An entity may be right whatever its words are.
            tags = tags_of(spans_of(tags, offsets), raw.offsets, self.labels)
        else:
            by_place = dict(zip(offsets, tags, strict=True))
            tags = [by_place.get(word, _NOT_FOUND) for word in raw.offsets]
        scores = [scores[number] for number in overlapping(raw.offsets, offsets)]
        return {"words": row.example.texts[0], "tags": tags, "scores": scores}

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        if not self._has_entities:
            return super().columns(prediction)
        found = "; ".join(f"{each['label']}: {each['text']}" for each in prediction["entities"])
        return (super().columns(prediction) if "words" in prediction else {}) | {"entities": found}

    def summary(self, prediction: Prediction) -> Prediction:
        return {"entities": prediction["entities"]} if self._has_entities else prediction

    def word_columns(self, prediction: Prediction) -> dict[str, list[Any]]:
        return super().word_columns(prediction) | {
            "score": list(map(rounded, prediction["scores"]))
        }


def _entity(text: SplitText, scores: list[float], first: int, stop: int, kind: str) -> Prediction:
    (written, start, end), score = text.span(first, stop), sum(scores[first:stop]) / (stop - first)
    return {"label": kind, "text": written, "start": start, "end": end, "score": score}


def word_tensors(targets: Sequence[Any], encode: Any, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return `labels` [batch, positions]. The loss ignores markers, padding and masked words."""
    rows = (
        [IGNORED_LABEL if x == NO_TAG else encode(x) for x in (NO_TAG, *row, NO_TAG)]
        for row in targets
    )
    tensors = [torch.tensor(row, dtype=dtype) for row in rows]
    return {"labels": nn.utils.rnn.pad_sequence(tensors, True, IGNORED_LABEL)}


def each_word(rows: Sequence[Scored]) -> Iterator[Mistake]:
    """Yield every word that is not masked, as it would be listed if it were wrong."""
    for example, tags, found in rows:
        words, scores = found["words"], found.get("scores") or [None] * len(tags)
        for n, row in enumerate(zip(scores, example.lines, tags, found["tags"], strict=True)):
            if tags[n] != NO_TAG:
                before, after = (
                    words[max(0, n - _CONTEXT_WORDS) : n],
                    words[n + 1 : n + 1 + _CONTEXT_WORDS],
                )
                yield Mistake(*row, " ".join([*before, f"[{words[n]}]", *after]))


def _has_spans(example: Example) -> bool:
    return example.raw is not None and not example.raw.has_given_words


def _entities_to_compare(row: Scored) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return the predicted and the expected entities, by their characters or else their words."""
    example, tags, found = row
    if not (example.raw and "offsets" in found):
        ours, theirs = without_masked([found["tags"], tags], [tags, tags])
        return entities(ours), entities(theirs)
    words = example.raw.offsets
    predicted = spans_of(found["tags"], found["offsets"])
    firsts = overlapping([span[:2] for span in predicted], words)
    scored = [span for span, n in zip(predicted, firsts, strict=True) if tags[n] != NO_TAG]
    return scored, spans_of(tags, words)


def _splitting_scores(rows: Sequence[Scored]) -> dict[str, float]:
    """Count the examples that were read as raw text, and score how their given words were found."""
    raw = [
        (row.example.raw, row.prediction["offsets"])
        for row in rows
        if row.example.raw and "offsets" in row.prediction
    ]
    scores: dict[str, float] = {"from_raw_text": len(raw)} if raw else {}
    if pairs := [(found, text.offsets) for text, found in raw if text.has_given_words]:
        ours, theirs = (
            [(n, *x) for n, words in enumerate(side) for x in words]
            for side in zip(*pairs, strict=True)
        )
        scores["word_splitting_f1"] = f1(ours, theirs)
    return scores


def _is_protein(text: str, column: str, tags: Any) -> bool:
    """Whether each letter should be read as a word."""
    has_one_each = isinstance(tags, str | list) and len(tags) == len(text) and text.isupper()
    return text.isalpha() and (column in RESIDUES or (has_one_each and column not in WORDS))


def _check_spelling(examples: Sequence[Example]) -> None:
    tags = [pair for e in examples for pair in zip(e.label, e.lines, strict=True)]
    check_case(tags)
    if {"O", "0"} <= {tag for tag, _ in tags}:
        line = next(line for tag, line in tags if tag == "0")
        raise LineError(line, "this tag is a zero, and others are the letter O. Spell them alike.")
