"""Matrix products, and the linear and highway layers, in the C++ kernels."""

import torch
from torch import Tensor

from ..precision import cached_conversion
from .bf16_products import bf16_product
from .library import Highway, View, Weights, library, run
from .scratch import scratch

# This precision is for a float32 product in a model whose other products are quantized. Its packed
# weights are cached like theirs, so that a row's result does not depend on the size of its batch.
# The next quantization would magnify any such difference.
CACHED_FP32 = "kept fp32"

_FORMATS = {"in place": 0, "fp32": 1, "bf16": 2, "int8": 3}
_PER_LANE = {"fp32": 1, "bf16": 2, "int8": 4}
PANEL, _SHORTEST_CHUNK, _LONGEST_CHUNK = 64, 256, 512  # as in operands.h

# Unpacked weights cost a little more for each row, so packing pays from about this many rows.
_ROWS_WORTH_PACKING = 256


class Matrix:
    """A float32 `weight` [groups * outputs, inputs], in a form that the kernels read.

    The form "in place" reads the weight's own memory. The others are packed copies, laid out as
    `csrc/operands.h` describes. An LSTM's gate weights have four groups, one for each gate.
    """

    def __init__(self, weight: Tensor, form: str, groups: int = 1) -> None:
        self.width, inputs = weight.shape
        self.size, self.form, outputs = self.width * inputs, form, self.width // groups
        self.panels = -(-outputs * groups // PANEL)
        if form == "in place":
            self.data = weight
            self.weights = Weights(0, groups, outputs, inputs, weight.data_ptr())
            return
        self.data = scratch(self.panels * PANEL, -(-inputs // _PER_LANE[form]))
        self.weights = Weights(_FORMATS[form], groups, outputs, inputs, self.data.data_ptr())
        if form == "int8":
            self.scales = scratch(2 * self.panels * PANEL, -(-inputs // _SHORTEST_CHUNK))
            self.weights.scales = self.scales.data_ptr()
        run("elmo_pack", 16 * self.size, view(weight), self.weights)

    @classmethod
    def of(cls, weight: Tensor, rows: int, precision: str = "fp32", groups: int = 1) -> "Matrix":
        """Return `weight` in the fastest form for multiplying `rows` rows in all.

        In fp32 nothing is cached, so nothing can go stale.
        """
        if precision != "fp32":
            form = "fp32" if precision == CACHED_FP32 else precision
            return cached_conversion(
                weight, (library(), form, groups), lambda: cls(weight, form, groups)
            )
        width, inputs = weight.shape
        fits = weight.is_contiguous() and width % PANEL == 0 and inputs % 16 == 0
        worth_packing = _ROWS_WORTH_PACKING * min(inputs, _LONGEST_CHUNK) // _LONGEST_CHUNK
        return cls(weight, "in place" if fits and rows < worth_packing else "fp32", groups)

    def row_workspace(self, column_stride: int = 1) -> int:
        """Return how many floats the kernels need to convert or rearrange one input row."""
        if column_stride == 1 and self.form in ("in place", "fp32"):
            return 0
        return library().elmo_row_workspace(self.weights)  # type: ignore[union-attr]

    def __call__(
        self, rows: Tensor, bias: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """Return `rows @ weight.T + bias`. `out` must be contiguous."""
        rows_view = view(rows)
        if out is None:
            out = rows.new_empty(rows_view.rows, self.width)
        if rows_view.rows:
            bias = None if bias is None else bias.contiguous()
            workspace = workspace_for(rows_view.rows, self.row_workspace(rows_view.column_stride))
            pointers = address(bias), address(workspace), out.data_ptr()
            run("elmo_product", rows_view.rows * self.size, rows_view, self.weights, *pointers)
        return out


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` for float32 matrices with any strides."""
    if left.numel() == 0 or right.numel() == 0:
        return left @ right
    if (product := bf16_product(left, right)) is not None:
        return product
    if left.stride(1) != 1 and right.shape[1] < PANEL <= len(left):
        return matmul(right.T, left.T).T  # so few outputs would leave most of a panel unused
    return Matrix.of(right.T, len(left))(left)


def sum_rows(matrix: Tensor, factors: Tensor | None = None) -> Tensor:
    """Return `(factors * matrix).sum(dim=0)` in float32. `factors` is a contiguous [rows, 1]."""
    if matrix.stride(1) != 1:
        return (matrix if factors is None else factors * matrix).sum(dim=0)
    out = matrix.new_empty(matrix.shape[1])
    run("elmo_sum_rows", matrix.numel(), view(matrix), address(factors), out.data_ptr())
    return out


def highway(features: Tensor, precision: str, *weights: Tensor) -> Tensor:
    """Apply a highway layer to `features` [rows, size], without a gradient.

    `weights` are the gate's weight, the transform's weight, and then their two biases.
    """
    features, rows = features.contiguous(), len(features)
    gate, transform = (Matrix.of(weight, rows, precision) for weight in weights[:2])
    out, workspace = torch.empty_like(features), workspace_for(rows, gate.row_workspace())
    biases = [bias.contiguous() for bias in weights[2:]]
    arrays = map(address, (features, out, workspace))
    job = Highway(gate.weights, transform.weights, *map(address, biases), rows, *arrays)
    run("elmo_highway", rows * gate.size, job)
    return out


class CpuLinear:
    """A kernel that computes `nn.Linear` from its rows, weight and bias."""

    def __init__(self, precision: str) -> None:
        self.precision = precision

    def infer(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (Matrix.of(weight, rows.shape[0], self.precision)(rows, bias),)

    def forward(self, *inputs: Tensor) -> tuple[tuple[Tensor], tuple[()]]:
        rows, weight, bias = inputs
        if (product := bf16_product(rows, weight.T)) is None:
            return self.infer(*inputs), ()
        return (product if bias is None else product.add_(bias),), ()

    def backward(
        self, inputs: list[Tensor], tape: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        (rows, weight, _), (grad,) = inputs, grads
        return (
            matmul(grad, weight) if needed[0] else None,
            matmul(grad.T, rows) if needed[1] else None,
            sum_rows(grad) if needed[2] else None,
        )

    def reference(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (torch.nn.functional.linear(rows, weight, bias),)


def workspace_for(rows: int, row_workspace: int) -> Tensor | None:
    return scratch(rows, row_workspace) if row_workspace else None


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def view(matrix: Tensor) -> View:
    (rows, columns), (row_stride, column_stride) = matrix.shape, matrix.stride()
    # PyTorch calls a single column contiguous, whatever its stride.
    return View(matrix.data_ptr(), rows, columns, row_stride, column_stride if columns > 1 else 1)
