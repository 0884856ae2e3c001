"""Time other tiles for each Triton kernel on this GPU, for the table in `ops/triton/tiles.py`.

A tile is timed inside its layer's whole loop at `original` size, replayed as a CUDA graph, so that
the cache holds what it would in use.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any
from unittest import mock

import machine
import torch

from modeling_elmo.ops.batched_lstm import Block
from modeling_elmo.ops.fused_lstm import Operands, StepGradients, Tape
from modeling_elmo.ops.reference_lstm import Clips
from modeling_elmo.ops.triton import lstm as triton_lstm
from modeling_elmo.ops.triton.tiles import Tile, tile_for

_SIZE, _CELLS, _STEPS = 512, 4096, 8
_UPDATES = [
    *[(16, 8, 128, 4, 4), (16, 16, 128, 4, 3), (16, 16, 64, 4, 6), (16, 32, 128, 4, 3)],
    *[(64, 16, 64, 4, 4), (64, 32, 64, 4, 3), (64, 32, 64, 4, 4), (64, 32, 32, 4, 4)],
    *[(128, 16, 64, 4, 3), (128, 16, 64, 8, 4), (128, 32, 64, 4, 3), (128, 32, 64, 8, 3)],
    *[(128, 32, 64, 8, 4), (128, 32, 32, 8, 5), (128, 64, 64, 8, 3), (256, 32, 64, 8, 4)],
]
_PRODUCTS = [
    *[(16, 32, 128, 4, 4), (16, 64, 128, 4, 4), (64, 64, 64, 4, 4), (64, 128, 64, 4, 4)],
    *[(128, 64, 64, 4, 4), (128, 128, 64, 4, 4), (128, 128, 64, 8, 4), (128, 256, 64, 8, 4)],
]
_GRADIENTS = [
    *[(16, 32, 128, 4, 3), (16, 64, 128, 4, 3), (32, 64, 64, 4, 3), (64, 16, 64, 4, 4)],
    *[(64, 32, 64, 4, 3), (64, 32, 128, 4, 3), (64, 64, 64, 4, 3), (64, 64, 64, 8, 3)],
    *[(64, 64, 128, 8, 3), (128, 32, 64, 8, 3), (128, 64, 64, 8, 3), (64, 128, 64, 8, 3)],
]
JOBS = {
    **dict.fromkeys(["update", "update from inputs", "update with tape"], _UPDATES),
    **dict.fromkeys(["project", "hidden gradients"], _PRODUCTS),
    "cell gradients": _GRADIENTS,
}


def candidates(job: str, rows: int) -> list[Tile]:
    tiles = [Tile(*tile) for tile in JOBS[job] if min(rows // 4, 64) <= tile[0] <= max(rows, 16)]
    if JOBS[job] is not _PRODUCTS:
        return tiles

    def is_about_full(tile: Tile) -> bool:
        programs = 2 * tile.splits * -(-rows // tile.rows) * _SIZE // tile.width
        return programs >= 90 and (programs <= 400 or tile.splits == 1)

    split = (tile._replace(splits=2**n) for tile, n in product(tiles, range(6)))
    return list(filter(is_about_full, split))


def loop_of(job: str, rows: int) -> Callable[[], None]:
    def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(2, *shape, device="cuda", dtype=dtype) / shape[-1] ** 0.5

    sizes, words, randn_fp32 = [rows] * _STEPS, rows * _STEPS, partial(randn, dtype=torch.float32)
    capability = torch.cuda.get_device_capability()[0]
    kernel = triton_lstm.TritonLstm(sizes, Clips(3, 3), None, torch.bfloat16, capability)
    weights = (
        randn(4 * _CELLS, _SIZE),
        randn_fp32(4 * _CELLS),
        randn(4 * _CELLS, _SIZE),
        randn(_SIZE, _CELLS),
    )
    x = Operands(randn(words, _SIZE), randn(rows, _SIZE), randn_fp32(rows, _CELLS), *weights)
    tape = Tape(
        randn(words, _SIZE),
        randn(words, 4 * _CELLS),
        randn_fp32(words, _CELLS),
        randn(words, _CELLS),
    )
    resets = torch.zeros(2, words, dtype=torch.bool, device="cuda")
    if job.endswith("gradients"):
        d = StepGradients(
            tape.gates.clone(),
            randn(words, _SIZE),
            randn_fp32(rows, _SIZE),
            randn_fp32(rows, _CELLS),
        )
        clipped = torch.zeros_like(tape.outputs, dtype=torch.bool)
        return partial(
            kernel._backward_steps, d, tape, clipped, resets, x.state_weight, x.projection
        )
    block = Block(sizes, x.inputs, None, None, None, tape.outputs)
    if job == "update with tape":
        return partial(kernel._forward_steps, x, block._replace(resets=resets), tape)
    if job != "update from inputs":
        in_order = torch.arange(2 * words, device="cuda").view(2, words)
        block = block._replace(table=tape.gates.flatten(0, 1), table_rows=in_order)
    return partial(kernel._forward_steps, x, block, None)


def with_tile(job: str, tile: Tile, loop: Callable[[], None]) -> bool:
    """Run `loop` with `tile`, and return whether the tile fitted in the GPU's shared memory."""
    from triton.runtime.errors import OutOfResources

    def choose(name: str, *others: Any) -> Tile:
        return tile if name == job else tile_for(name, *others)

    with mock.patch.multiple(triton_lstm, tile_for=choose, _ROWS_TO_FUSE_INPUTS=0):
        try:
            loop()
        except OutOfResources:
            return False
    return True


def build(job: str, rows: int, tile: Tile) -> None:
    """Compile the kernel into Triton's cache."""
    with_tile(job, tile, loop_of(job, min(rows, 128)))


def microseconds(job: str, tile: Tile, loop: Callable[[], None]) -> float:
    """Return the time that one step takes with `tile`."""
    if not with_tile(job, tile, loop):
        return torch.inf
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(4):
            with_tile(job, tile, loop)
    return min(machine.seconds(graph.replay, "cuda") for _ in range(5)) * 1e6 / (4 * _STEPS)


def main(argv: Sequence[str] | None = None) -> dict[tuple[str, int], Tile]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[16, 128, 384, 2048])
    parser.add_argument("--jobs", choices=JOBS, nargs="+", default=list(JOBS))
    arguments = parser.parse_args(argv)
    cases = list(product(arguments.jobs, arguments.rows))
    kernels = {(job, tile): rows for job, rows in cases for tile in candidates(job, rows)}
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count() or 1, 14)) as pool:
        pool.starmap(build, [(job, rows, tile) for (job, tile), rows in kernels.items()], 1)

    print(f"{machine.describe('cuda')}; microseconds a step, and the tile")
    best = {}
    for job, rows in cases:
        loop = loop_of(job, rows)
        timed = sorted((microseconds(job, tile, loop), tile) for tile in candidates(job, rows))
        best[job, rows] = timed[0][1]
        leaders = "  ".join(f"{taken:.1f} {tuple(tile)}" for taken, tile in timed[:4])
        print(f"{job}, {rows} rows: {leaders}", flush=True)
    return best


if __name__ == "__main__":
    main()
