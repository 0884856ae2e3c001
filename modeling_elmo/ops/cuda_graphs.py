"""Replays a function's many small kernel launches as one CUDA graph."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

Tensors = Sequence[Tensor | None]

_MAX_KEYS = 1024
_MAX_BYTES = 2**32


@contextmanager
def on_side_stream(stream: Any) -> Iterator[None]:
    """Run the body on `stream`, between the current stream's earlier and later work."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


class Recording(NamedTuple):
    """A captured graph, and the static tensors that each replay reads and writes."""

    graph: Any
    stream_key: Hashable  # the device and stream that replay it
    inputs: Tensors
    outputs: Tensors

    @property
    def nbytes(self) -> int:
        return sum(t.nbytes for t in (*self.inputs, *self.outputs) if t is not None)


class Graphs:
    """A cache of CUDA graphs, which drops the least recently used.

    A call is recorded only the second time that it is seen, as most ragged batches never recur.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[Hashable, Recording | None] = OrderedDict()
        self._lock = threading.Lock()
        # Graphs that share a memory pool reuse its blocks only if one stream recorded them all.
        self._streams: dict[Hashable, Any] = {}

    def can_capture(self, tensor: Tensor) -> bool:
        return tensor.is_cuda and not torch.cuda.is_current_stream_capturing()

    def run(
        self, key: Hashable, function: Callable[..., Tensors], inputs: Tensors, weights: Tensors
    ) -> Tensors:
        """Return `function(*inputs)`, from a graph if the same call has been seen before.

        The function may also read `weights`, and must change neither those nor its inputs. `key`
        identifies everything else that it depends on. The inputs are copied into the graph, but the
        weights are read at their addresses. So the graph sees in-place updates, and a weight that
        has moved gets another graph.
        """
        stream_key = self._stream_key(inputs[0])
        key = (
            key,
            stream_key,
            torch.is_inference_mode_enabled(),
            torch.backends.cuda.matmul.fp32_precision,
            *(t if t is None else (t.shape, t.dtype) for t in inputs),
            *((t.data_ptr(), t.shape, t.stride(), t.dtype) for t in weights if t is not None),
        )
        with self._lock, torch.no_grad():
            is_new = key not in self._seen
            recording = self._seen.get(key)
            if recording is None and not is_new:
                static_inputs = _copies(inputs)
                recording = self._record(function, static_inputs, stream_key)
            self._remember(key, recording, grew=self._seen.get(key, ...) is not recording)
            if recording is not None:
                for static, given in zip(recording.inputs, inputs, strict=True):
                    if static is not None and given is not None:
                        static.copy_(given)
                recording.graph.replay()
                # The outputs are copied at once, because the graphs share their memory.
                return _copies(recording.outputs)
        return function(*inputs)

    def _remember(self, key: Hashable, recording: Recording | None, grew: bool) -> None:
        self._seen[key] = recording
        self._seen.move_to_end(key)
        if not grew:
            return
        nbytes = 0 if recording is None else sum(r.nbytes for r in self._seen.values() if r)
        while len(self._seen) > 1 and (len(self._seen) > _MAX_KEYS or nbytes > _MAX_BYTES):
            _, oldest = self._seen.popitem(last=False)
            nbytes -= oldest.nbytes if oldest else 0

    def _stream_key(self, tensor: Any) -> Hashable:
        return tensor.device, torch.cuda.current_stream(tensor.device).cuda_stream

    def _record(
        self, function: Callable[..., Tensors], inputs: Tensors, stream_key: Hashable
    ) -> Recording:
        if stream_key not in self._streams:
            self._streams[stream_key] = torch.cuda.Stream()
        # Warm up on the recording stream, so that Triton and cuBLAS set nothing up during capture.
        with on_side_stream(stream := self._streams[stream_key]):
            function(*inputs)

        pools = (r.graph.pool() for r in self._seen.values() if r and r.stream_key == stream_key)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, next(pools, None), stream, capture_error_mode="thread_local"):
            outputs = function(*inputs)
        return Recording(graph, stream_key, inputs, outputs)


def _copies(tensors: Tensors) -> Tensors:
    return tuple(
        t if t is None else t.clone(memory_format=torch.contiguous_format) for t in tensors
    )


GRAPHS = Graphs()
