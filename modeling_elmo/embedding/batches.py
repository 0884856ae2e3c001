"""Running a model over sentences of any number and length, a bounded batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.batching import BATCH_WORDS, plan_batches, read_ahead
from ..model.base_model import ElmoModel
from ..model.packing import State
from ..model.tokenization import ElmoTokenizer
from ..model.words import PAD_ID
from ..ops.devices import computing_in
from ..ops.guards import can_bypass
from ..ops.transfers import to_device
from .layer_selection import BatchOutput, LayerSelection

Words = Sequence[str]
Vectors = NDArray[np.float32]

# The lazy form reads this many batches ahead, so that it has lengths to sort.
_BATCHES_AHEAD = 4
# From this many sentences, reading the markers once for all of them repays the extra call.
_SENTENCES_TO_SHARE_MARKERS = 32


@dataclass
class Batcher:
    """No batch holds more than `batch_words` positions, its padding and markers included."""

    model: ElmoModel
    tokenizer: ElmoTokenizer
    batch_words: int = BATCH_WORDS
    batch_size: int | None = None  # the most sentences in a batch
    precision: str = "fp32"
    head: Any = None  # This is the `TaskEncoder` of a task model, which has the learned mix.

    @torch.no_grad()
    def embed(
        self, sentences: Sequence[Words], selection: LayerSelection, state: State | None = None
    ) -> list[Vectors]:
        """One array a sentence, in the order given.

        `state` has a row a sentence: where it starts, overwritten with where it ends.
        """
        results: dict[int, Vectors] = {}
        opened = None
        if state is None and len(sentences) >= _SENTENCES_TO_SHARE_MARKERS:
            opened = self._state_after_markers()
        for rows in self.plan(sentences):
            start = None if state is None else State(*(part[rows] for part in state))
            end: State | None
            if len(sentences[rows[0]]) + 2 > self.batch_words:
                results[rows[0]], end = self._embed_long(sentences[rows[0]], selection, start)
            else:
                if opened is None:
                    first, texts = 1, [self._marked(sentences[row]) for row in rows]
                else:  # and no word's vector depends on a closing marker
                    first, texts = 0, [list(sentences[row]) for row in rows]
                    start = State(*(part.expand(len(rows), -1, -1, -1) for part in opened))
                output = self._run(texts, start)
                layers, end = selection.select(output), output.state
                for index, row in enumerate(rows):
                    length = len(sentences[row])
                    piece = [layer[index, first : first + length] for layer in layers]
                    results[row] = self._join([piece], length, selection)
                del output, layers, piece  # or they would live through the next batch
            if state is not None and end is not None:
                for part, ended in zip(state, end, strict=True):
                    part[rows] = ended.to(part.dtype)
        return [results[row] for row in range(len(sentences))]

    def embed_lazily(
        self, sentences: Iterable[Words], selection: LayerSelection
    ) -> Iterator[Vectors]:
        for group in self.groups(sentences):
            yield from self.embed(group, selection)

    def groups(self, sentences: Iterable[Words]) -> Iterator[list[Words]]:
        """Consecutive sentences, a few batches' worth at a time."""
        return read_ahead(sentences, _BATCHES_AHEAD * self.batch_words)

    def plan(self, sentences: Sequence[Words]) -> Iterator[list[int]]:
        lengths = [len(words) + 2 for words in sentences]
        return plan_batches(lengths, self.batch_words, self.batch_size)

    def _state_after_markers(self) -> State:
        """One row: each direction's state once it has read its opening marker."""
        fresh = self.model.bilm.fresh_state(2, next(self.model.parameters()))
        ends = self._run([[marker] for marker in self._marked([])], fresh).state
        assert ends is not None
        return State(*(torch.stack([part[0, 0], part[1, 1]])[None] for part in ends))

    def _embed_long(
        self, words: Words, selection: LayerSelection, start: State | None
    ) -> tuple[Vectors, State]:
        """A sentence longer than a batch, window by window and exact.

        A window's backward state depends on all that follows it, so the backward stack first runs
        alone, and only its state at each window's edge is kept.
        """
        bilm, marked = self.model.bilm, self._marked(words)
        edges = range(0, len(marked), self.batch_words)
        if start is None:
            start = bilm.fresh_state(1, next(self.model.parameters()))
        from_right = [State(*(part[:, 1] for part in start))]
        for edge in reversed(edges[1:]):
            batch = self._encode([marked[edge : edge + self.batch_words]])
            with computing_in(self.precision, self.model):
                from_right.append(self._read_backward(batch, from_right[-1]))

        ends: list[State] = []  # the first window's and the latest

        def pieces() -> Iterator[list[Vectors]]:
            for edge in edges:
                sides = zip(ends[-1] if ends else start, from_right.pop(), strict=True)
                state = State(*(torch.stack([left[:, 0], right], dim=1) for left, right in sides))
                output = self._run([marked[edge : edge + self.batch_words]], state)
                assert output.state is not None
                ends[1:] = [output.state]
                inner = slice(int(edge == 0), len(words) + 1 - edge)
                yield [layer[0, inner] for layer in selection.select(output)]
                del output

        result = self._join(pieces(), len(words), selection)
        sides = zip(ends[-1], ends[0], strict=True)
        return result, State(*(torch.stack([a[:, 0], b[:, 1]], dim=1) for a, b in sides))

    def _read_backward(self, batch: dict[str, Tensor], start: State) -> State:
        """Run only the backward stack over a row without padding, and return its final state."""
        encoder: Any = self.model.token_encoder
        ids, mask = (batch["input_ids"], batch["char_ids"]), batch["attention_mask"].bool()
        stack = self.model.bilm.backward_stack
        if hasattr(encoder, "encode_distinct"):  # This is code that release 0.1.0 saved.
            vectors, rows = encoder.encode_distinct(*ids, mask)
            return stack(vectors, rows.flip(1), mask, None, start)[1]
        return stack(encoder(*ids).flip(1), mask, None, start)[1]

    def _join(
        self, pieces: Iterable[list[Vectors]], words: int, selection: LayerSelection
    ) -> Vectors:
        """A sentence's result from its consecutive pieces, each a list of [words, width]."""
        shape = selection.shape(self.model.config, words)
        result = np.zeros(shape, np.float64 if selection.pool else np.float32)
        done = 0
        for piece in pieces:
            length = len(piece[0])
            for own, layer in zip(
                result if selection.layers == "all" else [result], piece, strict=True
            ):
                if selection.pool is None:
                    own[done : done + length] = layer
                elif length and selection.pool == "mean":
                    own += layer.sum(axis=0, dtype=np.float64) / words
                elif length:
                    own[:] = np.maximum(layer.max(axis=0), own if done else -np.inf)
            done += length
        return result.astype(np.float32, copy=False)

    def _marked(self, words: Words) -> list[str]:
        return [self.tokenizer.markers[1], *words, self.tokenizer.markers[2]]

    def _encode(self, rows: list[list[str]]) -> dict[str, Tensor]:
        """What the tokenizer returns for given words, padded on the right, several times sooner."""
        numbers: dict[str, int] = {}  # of the distinct words. Padding is 0.
        places = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for own, words in zip(places, rows, strict=True):
            own[: len(words)] = [numbers.setdefault(word, len(numbers) + 1) for word in words]
        spellings = np.zeros((len(numbers) + 1, self.tokenizer.max_word_length), np.int64)
        spellings[1:] = self.tokenizer.spell(list(numbers))
        word_ids = np.array([PAD_ID, *map(self.tokenizer.look_up, numbers)])
        arrays = word_ids[places], spellings[places], places > 0
        tensors = to_device(arrays, self.model.device)
        return dict(zip(("input_ids", "char_ids", "attention_mask"), tensors, strict=True))

    def _run(self, rows: list[list[str]], state: State | None) -> BatchOutput:
        model, inputs = self.model, self._encode(rows)
        with computing_in(self.precision, model):
            if can_bypass([model], ElmoModel):  # This spares the pooled vector and the mix.
                ids, mask = (inputs["input_ids"], inputs["char_ids"]), inputs["attention_mask"]
                layers, end = model.compute_layers(*ids, mask.bool(), None, state, bool(state))
                return BatchOutput(layers, partial(self._mix, layers), end)
            output = model(**inputs, state=state, output_hidden_states=True, return_dict=True)
        layers = output.hidden_states
        mix = partial(self._mix, layers) if self.head else lambda: output.last_hidden_state
        return BatchOutput(layers, mix, output.state)

    def _mix(self, layers: Sequence[Tensor]) -> Tensor:
        with computing_in(self.precision, self.model):
            if self.head is None:
                return self.model.scalar_mix(layers)
            return self.head.scalar_mix([layers[depth] for depth in self.head.mixed])
