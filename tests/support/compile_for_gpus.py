"""Compile each kernel and tile at `original` size without a GPU, and check its shared memory."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from modeling_elmo.core import gpu_kernels
from modeling_elmo.core.gpu_recurrence import STAGES, tile_for

# Compute capability, kilobytes of shared memory a block, and the operands' type.
CARDS = [(90, 227, "bf16"), (86, 99, "bf16"), (75, 64, "fp16"), (75, 64, "fp32")]
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
FIXED = {
    **dict.fromkeys(["CELL", "D_CELL", "CELLS_BEFORE"], "*fp32"),
    **dict.fromkeys(["previous", "first", "rows"], "i32"),
    **dict.fromkeys(["cell_clip", "projection_clip"], "fp32"),
    "GATE_ROWS": "*i64",
    "UNCLIPPED": "*i1",
}


def build(name, tile, capability, kind):
    kernel = getattr(gpu_kernels, name)
    constants = {"P": 512, "C": 4096, "ROWS": tile.rows, "WIDTH": tile.width, "DEPTH": tile.depth}
    types = {
        arg: "constexpr" if arg in constants else FIXED.get(arg, f"*{kind}")
        for arg in kernel.arg_names
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types.values()) if "*" in t}
    source = ASTSource(kernel, types, constants, aligned)
    options = {"num_warps": tile.warps, "num_stages": STAGES}
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def variants():
    for capability, kilobytes, kind in CARDS:
        for name in ("update_cells", "project", "cell_gradients"):
            for tile in sorted(
                {tile_for(name, rows, TYPES[kind], capability // 10) for rows in (1, 128, 4096)}
            ):
                yield (name, tile, capability, kind), kilobytes


if __name__ == "__main__":
    for variant, kilobytes in variants():
        shared = build(*variant).metadata.shared
        print(*variant, shared, "fits" if shared <= 1024 * kilobytes else "is too large")
