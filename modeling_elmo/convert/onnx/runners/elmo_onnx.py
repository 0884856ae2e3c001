"""Runs an exported ELMo model without PyTorch.

    pip install onnxruntime regex

    from elmo_onnx import Model
    Model("served").predict(["Dr. Ames left the U.S. on Monday."])

A model whose word vectors come from a Hub model needs `tokenizers` too.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

# The export puts these modules' source here, so that it splits and batches as the package does.
from ....data.batching import count_positions, stream_in_batches
from ....data.sentence_splitting import is_sequence, sentence_offsets
from ....tasks.entities import are_entity_tags, entities

Prediction = dict[str, Any]

MAX_WORDS = 100_000  # in a text that is read whole
MAX_PAIR_WORDS = 4000  # The graph compares every position of a pair with every other.
_BATCH_POSITIONS, _BATCHES_AHEAD = 512, 32  # A small batch's gates stay in the cache.
_SURROGATE = re.compile("[\ud800-\udfff]")


class Text(NamedTuple):
    """Some of a string's words, such as one sentence's, and their places in it."""

    string: str
    offsets: Sequence[tuple[int, int]]

    @property
    def words(self) -> list[str]:
        return [self.string[start:end] for start, end in self.offsets]

    def span(self, first: int, stop: int) -> tuple[str, int, int]:
        start, end = self.offsets[first][0], self.offsets[stop - 1][1]
        return self.string[start:end], start, end


class Tokenizer:
    """Finds words, and makes the graph's inputs from them, as `spelling.json` describes."""

    def __init__(self, folder: Path, spelling: dict[str, Any]) -> None:
        self._spelling, self._markers = spelling, spelling["markers"]
        self._vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
        characters = spelling["characters"]
        self._characters = characters and {x: number for number, x in enumerate(characters)}
        self._tables = [
            (_row_finder(folder / table["file"]), table["max_pieces"])
            for table in spelling["word_tables"]
        ]
        self._pattern: Any
        if simple := {"whitespace": r"\S+", "character": r"\S"}.get(spelling["word_splitting"]):
            self._pattern = re.compile(simple)
        else:
            import regex  # Python's own `re` has no Unicode categories.

            escapes = r"\\u\{(\w+)\}", lambda match: rf"\U{match[1]:0>8}"
            self._pattern = regex.compile(re.sub(*escapes, spelling["word_pattern"]))

    def offsets(self, text: str) -> Iterator[tuple[int, int]]:
        return (match.span() for match in self._pattern.finditer(_SURROGATE.sub("\ufffd", text)))

    def encode(self, examples: Sequence[Sequence[Text]]) -> dict[str, NDArray[np.int64]]:
        """Return arrays [batch, positions, ...], padded on the right."""
        begin, end = self._markers["begin"], self._markers["end"]
        rows = [[x for text in texts for x in (begin, *text.words, end)] for texts in examples]
        numbers: dict[str, int] = {}  # Distinct words are numbered from 1, and padding is 0.
        indices = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for row, words in zip(indices, rows, strict=True):
            row[: len(words)] = [numbers.setdefault(word, len(numbers) + 1) for word in words]
        lowers, markers = self._spelling["lower_case"], self._markers.values()
        distinct = [word.lower() if lowers and word not in markers else word for word in numbers]
        spellings = list(map(self._spell, distinct))
        firsts = np.array([len(texts[0].offsets) + 2 for texts in examples])
        is_second = (indices > 0) & (np.arange(indices.shape[1]) >= firsts[:, None])
        return {
            "input_ids": np.array([0, *map(self._look_up, distinct)], np.int64)[indices],
            "char_ids": np.array([[0] * len(spellings[0]), *spellings], np.int64)[indices],
            "attention_mask": (indices > 0).astype(np.int64),
            "token_type_ids": is_second.astype(np.int64),
        }

    def _spell(self, word: str) -> list[int]:
        special, width = self._spelling["special_ids"], self._spelling["max_word_length"]
        if word in (self._markers["begin"], self._markers["end"]):
            is_first = word == self._markers["begin"]
            body, word = [special["begin_sentence" if is_first else "end_sentence"]], ""
        elif self._characters:
            body = [self._characters.get(x, len(self._characters)) + 1 for x in word[: width - 2]]
        else:
            body = [byte + 1 for byte in word.encode("utf-8", "ignore")[: width - 2]]
        ids = [special["begin_word"], *body, special["end_word"]]
        ids += [special["filler"]] * (width - len(ids))
        for find, most in self._tables:  # Row 0 of a table fills the unused places.
            rows = [row + 1 for row in find(_SURROGATE.sub("\ufffd", word))[:most]] if word else []
            ids += rows + [0] * (most - len(rows))
        return ids

    def _look_up(self, word: str) -> int:
        if self._spelling["cut_before_lookup"] and word not in self._markers.values():
            word = word[: self._spelling["max_word_length"] - 2]
        return self._vocabulary.get(word, self._vocabulary[self._markers["unknown"]])


class Model:
    """Gives the same dictionaries as `modeling_elmo.TaskPredictor`. Threads may share one.

    Args:
        folder: What `elmo export --format onnx` wrote.
        threads: The number of threads for one call. By default there is one for each core.
        probabilities: Give a classifier's predictions `probabilities` too, with every label's.
    """

    def __init__(
        self, folder: str | Path, threads: int | None = None, *, probabilities: bool = False
    ) -> None:
        self._spelling = spelling = json.loads(Path(folder, "spelling.json").read_bytes())
        self.task, self.labels = spelling["task"], spelling["labels"]
        self._head, self._problem = spelling["head"], spelling["problem_type"]
        if probabilities and (self._head != "text-classification" or self._problem == "regression"):
            raise ValueError("probabilities is for a classifier of texts or pairs. Leave it out.")
        self._has_probabilities, self._has_entities = probabilities, are_entity_tags(self.labels)
        self._tokenizer = Tokenizer(Path(folder), spelling)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        path = str(Path(folder, "model.onnx"))
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        by_head: dict[str | None, tuple[list[str], Callable[..., Prediction]]] = {
            None: (["pooler_output"], self._vector),
            "token-classification": (["logits"], self._tags),
            "text-classification": (["logits"], self._label),
            "question-answering": (["start_logits", "end_logits"], self._answer),
        }
        self._outputs, self._decode = by_head[self._head]

    def predict(self, examples: Iterable[Any]) -> list[Prediction]:
        """Return a dictionary for each example, or raise `ValueError` for a bad one.

        An example is a string or a list of words. For a pair, or a question and its context, it is
        two of those. A tagger splits a string into sentences, so it may be a whole document.
        """
        if isinstance(examples, str | bytes | dict) or hasattr(examples, "columns"):
            raise ValueError("examples must be a list. For one text, pass [text].")
        parts = ((n, texts) for n, each in enumerate(examples) for texts in self._parts(each, n))
        found = stream_in_batches(self._run, parts, _positions, _BATCH_POSITIONS, _BATCHES_AHEAD)
        results = []
        for _, own in groupby(found, lambda pair: pair[0]):
            whole, *others = (prediction for _, prediction in own)
            for sentence in others:
                for name, values in sentence.items():
                    whole[name] += values
            results.append(whole)
        return results

    def _parts(self, example: Any, index: int) -> Iterator[list[Text]]:
        """Yield what the graph reads separately: a tagger's sentences, or else the example."""
        is_pair = self._spelling["texts"] == 2
        given = example if is_pair else [example]
        if not (isinstance(given, list | tuple) and len(given) == 1 + is_pair):
            raise ValueError(f"Example {index} must be two texts, as the task is {self.task}.")
        by_character = self._spelling["word_splitting"] == "character"
        is_document = self._head == "token-classification" and isinstance(example, str)
        if is_document and not (by_character and is_sequence(example)):
            sentences = sentence_offsets(example, self._tokenizer.offsets(example))
            yield [Text(example, next(sentences, []))]
            yield from ([Text(example, offsets)] for offsets in sentences)
            return
        texts = [self._text(each, "" if by_character else " ", index) for each in given]
        if sum(len(x.offsets) for x in texts) > (most := MAX_PAIR_WORDS if is_pair else MAX_WORDS):
            raise ValueError(f"Example {index} has over {most:,} words. Cut it into parts.")
        yield texts

    def _text(self, given: Any, separator: str, index: int) -> Text:
        if isinstance(given, str):
            return Text(given, list(self._tokenizer.offsets(given)))
        if not (isinstance(given, list | tuple) and all(isinstance(x, str) for x in given)):
            raise ValueError(f"Example {index} is not a string or a list of strings. Fix it.")
        starts = accumulate((len(word + separator) for word in given), initial=0)
        offsets = [(start, start + len(word)) for word, start in zip(given, starts, strict=False)]
        return Text(separator.join(given), offsets)

    def _run(self, batch: list[tuple[int, list[Text]]]) -> Iterator[tuple[int, Prediction]]:
        arrays = self._tokenizer.encode([texts for _, texts in batch])
        inputs = {each.name: arrays[each.name] for each in self._session.get_inputs()}
        outputs = self._session.run(self._outputs, inputs)
        for (number, texts), *rows in zip(batch, *outputs, strict=True):
            yield number, self._decode(texts, *rows)

    def _vector(self, texts: list[Text], pooled: NDArray[Any]) -> Prediction:
        return {"vector": pooled.tolist()}

    def _tags(self, texts: list[Text], logits: NDArray[Any]) -> Prediction:
        (text,) = texts
        logits = logits[1 : 1 + len(text.offsets)]  # [words, tags]
        if self._problem == "regression":
            return {"words": text.words, "tags": logits[:, 0].tolist()}
        tags = [self.labels[number] for number in logits.argmax(axis=1).tolist()]
        scores = _softmax(logits).max(axis=1).tolist()
        found: Prediction = {"words": text.words, "tags": tags, "scores": scores}
        if self._has_entities:
            found["entities"] = [
                {
                    "label": kind,
                    **dict(zip(("text", "start", "end"), text.span(first, stop), strict=True)),
                    "score": sum(scores[first:stop]) / (stop - first),
                }
                for first, stop, kind in entities(tags)
            ]
        return found

    def _label(self, texts: list[Text], logits: NDArray[Any]) -> Prediction:
        found: Prediction
        if self._problem == "regression":
            found = {"score": logits.tolist() if len(logits) > 1 else logits.item()}
        elif self._problem == "multi_label_classification":
            chances, chosen = (1 + np.tanh(logits / 2)) / 2, np.flatnonzero(logits > 0)
            found = {"label": [self.labels[n] for n in chosen], "score": chances[chosen].tolist()}
        else:
            chances = _softmax(logits)
            found = {"label": self.labels[logits.argmax()], "score": chances.max().item()}
        is_blank = not all(text.offsets for text in texts)
        found = dict.fromkeys(found) if is_blank else found
        if self._has_probabilities:
            pairs = zip(self.labels, chances.tolist(), strict=True)
            found["probabilities"] = {name: None if is_blank else x for name, x in pairs}
        return found

    def _answer(self, texts: list[Text], starts: NDArray[Any], ends: NDArray[Any]) -> Prediction:
        names, (question, context) = ("answer", "start", "end", "score"), texts
        if not (question.offsets and context.offsets):
            return dict.fromkeys(names)
        # The context comes after <S> question </S> <S>, and position 0 means "no answer".
        opening, longest = len(question.offsets) + 3, self._spelling["max_answer_words"]
        inside = slice(opening, opening + len(context.offsets))
        following = np.pad(ends[inside], (0, longest - 1), constant_values=-np.inf)
        spans = starts[inside, None] + np.lib.stride_tricks.sliding_window_view(following, longest)
        first, more = divmod(spans.argmax().item(), longest)
        answer: Any = context.span(first, first + more + 1)
        first, last = opening + first, opening + first + more
        if starts[0] + ends[0] > spans.max():
            answer, first, last = ("", None, None), 0, 0
        score = (_softmax(starts)[first] * _softmax(ends)[last]).item()
        return dict(zip(names, (*answer, score), strict=True))


def _row_finder(path: Path) -> Callable[[str], list[int]]:
    """Return a function from a word to its ids in a table of word vectors."""
    saved = json.loads(path.read_bytes())
    if saved["model"]["type"] == "WordLevel" and not saved["pre_tokenizer"]:
        rows = saved["model"]["vocab"]
        return lambda word: [rows[x] for x in (word, word.lower()) if x in rows]
    import tokenizers

    pieces = tokenizers.Tokenizer.from_file(str(path))
    return lambda word: pieces.encode(f" {word}", add_special_tokens=False).ids


def _positions(part: tuple[int, list[Text]]) -> int:
    return count_positions(*(text.offsets for text in part[1]))


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
