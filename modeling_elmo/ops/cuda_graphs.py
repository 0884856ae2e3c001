"""Replaying a function's many small kernel launches as one CUDA graph."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

Results = Sequence[Tensor | None]

_MAX_KEYS = 1024
_MAX_BYTES = 2**32


@contextmanager
def in_turn_on(stream: Any) -> Iterator[None]:
    """Work on `stream`, after what the current one has been given and before what it gets next."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


class Recording(NamedTuple):
    graph: Any
    place: Hashable  # its device and stream
    inputs: Results
    outputs: Results

    @property
    def size(self) -> int:
        return sum(t.nbytes for t in (*self.inputs, *self.outputs) if t is not None)


class Graphs:
    """A call is recorded the second time that it is seen, as most ragged batches never recur."""

    def __init__(self) -> None:
        self._seen: OrderedDict[Hashable, Recording | None] = OrderedDict()
        self._lock = threading.Lock()
        # Graphs that share a memory pool reuse its blocks only if one stream recorded them all.
        self._streams: dict[Hashable, Any] = {}

    def serves(self, tensor: Tensor) -> bool:
        return tensor.is_cuda and not torch.cuda.is_current_stream_capturing()

    def run(
        self,
        key: Hashable,
        function: Callable[..., Results],
        moving: Results,
        resident: Results,
    ) -> Results:
        """`function(*moving)`, which may also read `resident` and must change neither.

        `key` stands for all else that it depends on. The graph reads `resident` where it lies, so
        it sees every update in place, and a tensor that has moved gets another graph.
        """
        place = self._place(moving[0])
        key = (
            key,
            place,
            torch.is_inference_mode_enabled(),
            torch.backends.cuda.matmul.fp32_precision,
            *(t if t is None else (t.shape, t.dtype) for t in moving),
            *((t.data_ptr(), t.shape, t.stride(), t.dtype) for t in resident if t is not None),
        )
        with self._lock, torch.no_grad():
            is_new = key not in self._seen
            recording = self._seen.get(key)
            if recording is None and not is_new:
                inputs = _copies(moving)
                recording = self._record(function, inputs, place)
            self._remember(key, recording, grew=self._seen.get(key, ...) is not recording)
            if recording is not None:
                for own, given in zip(recording.inputs, moving, strict=True):
                    if own is not None and given is not None:
                        own.copy_(given)
                recording.graph.replay()
                # Copied at once, as graphs share their memory.
                return _copies(recording.outputs)
        return function(*moving)

    def _remember(self, key: Hashable, recording: Recording | None, grew: bool) -> None:
        self._seen[key] = recording
        self._seen.move_to_end(key)
        if not grew:
            return
        size = 0 if recording is None else sum(kept.size for kept in self._seen.values() if kept)
        while len(self._seen) > 1 and (len(self._seen) > _MAX_KEYS or size > _MAX_BYTES):
            _, oldest = self._seen.popitem(last=False)
            size -= oldest.size if oldest else 0

    def _place(self, tensor: Any) -> Hashable:
        return tensor.device, torch.cuda.current_stream(tensor.device).cuda_stream

    def _record(
        self, function: Callable[..., Results], inputs: Results, place: Hashable
    ) -> Recording:
        if place not in self._streams:
            self._streams[place] = torch.cuda.Stream()
        # A run on the recording stream first, so that Triton and cuBLAS have nothing to set up.
        with in_turn_on(stream := self._streams[place]):
            function(*inputs)

        pools = (kept.graph.pool() for kept in self._seen.values() if kept and kept.place == place)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, next(pools, None), stream, capture_error_mode="thread_local"):
            outputs = function(*inputs)
        return Recording(graph, place, inputs, outputs)


def _copies(tensors: Results) -> Results:
    return tuple(
        t if t is None else t.clone(memory_format=torch.contiguous_format) for t in tensors
    )


GRAPHS = Graphs()
