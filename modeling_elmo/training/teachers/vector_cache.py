"""A teacher's contextual vector for every word of a corpus, computed once and kept on disk.

Vectors are standardised, cut to their main principal components, and stored as one byte each. The
loss is a cosine, so each vector is scaled to fill that byte, and its length is not kept.
"""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...convert.word_vectors.compression import principal_axes
from ...data.corpus.storage import GAP, Corpus
from ...distributed import Processes
from ...model.errors import InputError
from .cache_folder import CacheFolder
from .teacher import EncoderTeacher

_FORMAT_VERSION = 1  # Increase this if the same teacher and text would give other files.
_COMPONENTS = 256
PART_POSITIONS = 16_384  # A part takes BERT a few seconds on a CPU.
_CONTEXT = 128  # A line that crosses a part's edge is read this far beyond it.
_SAMPLES, _SAMPLE_POSITIONS = 64, 256  # The components are fitted on these stretches of the text.


class VectorCache:
    """Part n has the vectors of the corpus's positions from `n * PART_POSITIONS`, as int8."""

    def __init__(
        self, teacher: EncoderTeacher, corpus: Corpus, lower_case: bool, cache: Path | None
    ) -> None:
        self._teacher, self._corpus = teacher, corpus
        self.name, self.layer = teacher.name, teacher.layer
        self.identity = f"{teacher.checksum}, layer {teacher.layer}"
        self.size = min(_COMPONENTS, teacher.width)
        self._folder = CacheFolder(
            cache, [self.identity, corpus.digest, lower_case, PART_POSITIONS, _FORMAT_VERSION]
        )
        self._folder.check_room(corpus.num_targets * self.size)

    def fill(self, processes: Processes) -> None:
        """Compute what is missing, and free the teacher. Every process of a run calls this."""
        parts = range(-(-self._corpus.num_targets // PART_POSITIONS))
        if any(processes.gather(bool(self._folder.missing(parts)))):
            self._teacher.to(processes.device)
            fitted = processes.on_main(
                lambda: self._folder.write("projection", self._fit_projection).read_bytes()
            )
            projection = safetensors.torch.load(fitted)
            compute = partial(self._compute_part, mean=projection["mean"], axes=projection["axes"])
            processes.on_all(lambda: self._folder.fill(parts, compute, self.name))
        del self._teacher

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.int8]:
        """Return [..., size] for these positions in the corpus. A line's marker has zeros."""
        distinct, inverse = np.unique(positions, return_inverse=True)
        parts, offsets = np.divmod(distinct, PART_POSITIONS)
        vectors = np.empty((len(distinct), self.size), np.int8)
        # Each run of neighbouring positions is read at once.
        is_edge = (np.diff(distinct) != 1) | (np.diff(parts) != 0)
        for start, stop in pairwise([0, *(np.flatnonzero(is_edge) + 1), len(distinct)]):
            self._folder.read_into(vectors[start:stop], parts[start], offsets[start] * self.size)
        return vectors[inverse.reshape(positions.shape)]

    def _fit_projection(self) -> bytes:
        total = self._corpus.num_targets
        starts = range(0, total, max(_SAMPLE_POSITIONS, -(-total // _SAMPLES)))
        sample = torch.cat([self._vectors(n, min(n + _SAMPLE_POSITIONS, total)) for n in starts])
        sample = sample[sample.any(dim=1)]
        if len(sample) == 0:
            raise InputError(f"{self.name} finds no words in {self._corpus.name}. Choose another.")
        # A few of a transformer's features are far larger than the rest, and would rule the loss.
        mean, spread = sample.mean(dim=0), sample.std(dim=0, correction=0).clamp(min=1e-6)
        axes = principal_axes((sample - mean) / spread, self.size) / spread[:, None]
        return safetensors.torch.save({"mean": mean, "axes": axes.contiguous()})

    def _compute_part(self, part: int, mean: Tensor, axes: Tensor) -> bytes:
        start, total = part * PART_POSITIONS, self._corpus.num_targets
        stop = min(start + PART_POSITIONS, total)
        first = max(0, start - _CONTEXT)
        vectors = self._vectors(first, min(stop + _CONTEXT, total))[start - first : stop - first]
        components = (vectors - mean) @ axes * vectors.any(dim=1, keepdim=True)
        largest = components.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)
        return (components / largest * 127).round().to(torch.int8).numpy().tobytes()

    def _vectors(self, start: int, stop: int) -> Tensor:
        """Return the teacher's vectors [stop - start, width], reading each line on its own."""
        text = self._corpus.read(start, stop)
        edges = [-1, *np.flatnonzero(text == GAP), len(text)]
        lines = [slice(gap + 1, end) for gap, end in pairwise(edges) if end > gap + 1]
        vectors = torch.zeros(len(text), self._teacher.width)
        texts = [self._corpus.words(text[line]) for line in lines]
        for line, found in zip(lines, self._teacher.vectors(texts) if lines else (), strict=True):
            vectors[line] = found
        return vectors
