"""Compile the kernels of an `original` model without a GPU, and check their shared memory."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from modeling_elmo.ops.triton import lstm_kernels, pooling_kernels
from modeling_elmo.ops.triton.pooling import TritonPooling
from modeling_elmo.ops.triton.tiles import tile_for

# Compute capability, kilobytes of shared memory a block, the operands' type, and rows a step.
CARDS = [(90, 227, "bf16", 128), (86, 99, "bf16", 4096), (75, 64, "fp16", 1)]
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
FIXED = {
    **dict.fromkeys(["CELL", "D_CELL", "CELLS_BEFORE", "BIAS", "PARTS", "D_FILTERS"], "*fp32"),
    **dict.fromkeys(["first", "rows", "words", "texts"], "i32"),
    **dict.fromkeys(["COUNTS", "WIDTHS"], "*i32"),
    "cell_clip": "fp32",
    "GATE_ROWS": "*i64",
    "ARGMAX": "*i16",
    "RESETS": "*i1",
}
NO_INPUTS = {"INPUTS": None, "INPUT_WEIGHT": None}
JOBS = {
    "update": ("update_cells", {**NO_INPUTS, "CELLS_BEFORE": None}),
    "update from inputs": ("update_cells", dict.fromkeys(["GATES", "GATE_ROWS", "CELLS_BEFORE"])),
    "update with tape": ("update_cells", {**NO_INPUTS, "GATE_ROWS": None}),
    "project": ("partial_products", {"K": 4096, "IS_TRANSPOSED": True}),
    "hidden gradients": ("partial_products", {"K": 16384, "IS_TRANSPOSED": False}),
    "cell gradients": ("cell_gradients", {}),
}


def build(kernel, constants, options, capability, kind):
    constants = {name: value for name, value in constants.items() if name in kernel.arg_names}
    types = {
        arg: "constexpr" if arg in constants else FIXED.get(arg, f"*{kind}")
        for arg in kernel.arg_names
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types.values()) if "*" in t}
    source = ASTSource(kernel, types, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def variants(capability, kind, rows):
    for job, (name, constants) in JOBS.items():
        tile = tile_for(job, rows, TYPES[kind], capability // 10)
        sizes = {"P": 512, "C": 4096, "APPROXIMATE": kind == "bf16", "SPLITS": tile.splits}
        sizes |= {"ROWS": tile.rows, "WIDTH": tile.width, "DEPTH": tile.depth}
        options = {"num_warps": tile.warps, "num_stages": tile.stages}
        yield getattr(lstm_kernels, name), sizes | constants, options
    rows, width = TritonPooling.tile(TYPES[kind], capability // 10)
    sizes = {"WORD_STRIDE": 928, "WINDOW_STRIDE": 16, "L": 50, "K": 128, "F": 2048}
    for name in ("find_maxima", "filter_gradients", "window_gradients"):
        yield getattr(pooling_kernels, name), sizes | {"ROWS": rows, "WIDTH": width}, {}


if __name__ == "__main__":
    for capability, kilobytes, kind, rows in CARDS:
        for variant in variants(capability, kind, rows):
            shared = build(*variant, capability, kind).metadata.shared
            verdict = "fits" if shared <= 1024 * kilobytes else "is too large"
            print(variant[0].__name__, capability, shared, verdict)
