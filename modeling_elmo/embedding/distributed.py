"""Sharing a file's batches among the processes of `accelerate launch`.

The first process reads and writes, and deals out the very batches that it would run alone. So the
output is the same, and a run can go on with another number of processes.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env
from torch import distributed

from .batches import Batcher, Vectors, Words
from .layer_selection import LayerSelection

# The others wait while the first checks the input and downloads the model.
_PATIENCE = timedelta(days=7)


class Team:
    def __init__(self) -> None:
        on_cpu = parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available()
        self._state = state = PartialState(cpu=on_cpu)
        self.size, self.is_first = state.num_processes, state.is_main_process
        self.device: torch.device = state.device
        # Words and arrays are in main memory, so they travel by gloo even between GPUs.
        self._group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self._is_dismissed = False

    def embed_lazily(
        self, batcher: Batcher, sentences: Iterable[Words], selection: LayerSelection
    ) -> Iterator[Vectors]:
        """On the first process, while the others `serve`."""
        groups = batcher.groups(sentences)
        while some_groups := list(islice(groups, self.size)):
            flat: list[Words] = []
            plans = []
            for group in some_groups:
                plans += [[len(flat) + row for row in rows] for rows in batcher.plan(group)]
                flat += group
            hands = [plans[rank :: self.size] for rank in range(self.size)]
            own = self._deal([[[flat[row] for row in rows] for rows in hand] for hand in hands])
            results: dict[int, Vectors] = {}
            for hand, played in zip(hands, self._play(batcher, own, selection), strict=True):
                results.update(zip((row for rows in hand for row in rows), played, strict=True))
            yield from map(results.pop, range(len(flat)))
        self.dismiss()

    def serve(self, load: Callable[[], Batcher], selection: LayerSelection) -> None:
        """On every other process. It loads nothing until the first has found the job sound."""
        batcher = None
        while (batches := self._deal(None)) is not None:
            batcher = batcher or load()
            self._play(batcher, batches, selection)
        self._state.destroy_process_group()

    def dismiss(self) -> None:
        if not self._is_dismissed:
            self._is_dismissed = True
            self._deal([None] * self.size)
            self._state.destroy_process_group()

    def _deal(self, hands: list[Any] | None) -> Any:
        own = [None]
        distributed.scatter_object_list(own, hands, src=0, group=self._group)
        return own[0]

    def _play(self, batcher: Batcher, batches: list[list[Words]], selection: LayerSelection) -> Any:
        # If this fails, the others wait for results, not for a dismissal. The launcher ends them.
        self._is_dismissed = True
        results = [vectors for batch in batches for vectors in batcher.embed(batch, selection)]
        gathered = [None] * self.size if self.is_first else None
        distributed.gather_object(results, gathered, dst=0, group=self._group)
        self._is_dismissed = False
        return gathered
