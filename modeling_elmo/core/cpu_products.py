"""Matrix products in the compiled kernels."""

import torch
from torch import Tensor

from .cpu_library import View, Weights, library, run, scratch
from .precision import rounded

_FORMATS = {"in place": 0, "fp32": 1, "bf16": 2, "int8": 3}
_PER_LANE = {"fp32": 1, "bf16": 2, "int8": 4}
_PANEL, _CHUNK = 64, 512  # as in operands.h

# Weights read in place cost a little more for each row, so from about here packing pays.
_ROWS_WORTH_PACKING = 1024


class Matrix:
    """A float32 `weight` [groups * outputs, inputs], in a form that the kernels read."""

    def __init__(self, weight: Tensor, form: str, groups: int = 1) -> None:
        outputs, inputs = len(weight) // groups, weight.shape[1]
        self.size, self.width = weight.numel(), len(weight)
        self.lanes, self.scales = weight.detach(), None
        if form != "in place":
            padded = groups * -(-outputs // _PANEL) * _PANEL
            self.lanes = scratch(padded, -(-inputs // _PER_LANE[form]))
            self.scales = weight.new_empty(padded, -(-inputs // _CHUNK))
        pointers = self.lanes.data_ptr(), address(self.scales)
        self.weights = Weights(_FORMATS[form], groups, outputs, inputs, *pointers)
        if form != "in place":
            run("elmo_pack", self.size, _view(weight), self.weights)
        self.row_room: int = library().elmo_row_room(self.weights)  # type: ignore[union-attr]

    @classmethod
    def of(cls, weight: Tensor, rows: int, precision: str = "fp32", groups: int = 1) -> "Matrix":
        """The best form for `rows` rows in all. No float32 form is kept, so none can go stale."""
        if precision != "fp32":
            form = library(), precision, groups
            return rounded(weight, form, lambda: cls(weight, precision, groups))
        outputs, inputs = len(weight) // groups, weight.shape[1]
        fits = weight.is_contiguous() and outputs % _PANEL == 0 and inputs % 16 == 0
        worth_packing = _ROWS_WORTH_PACKING * min(inputs, _CHUNK) // _CHUNK
        return cls(weight, "in place" if fits and rows < worth_packing else "fp32", groups)

    def __call__(
        self, rows: Tensor, bias: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """`rows @ weight.T + bias`. `out` must be contiguous."""
        if out is None:
            out = rows.new_empty(len(rows), self.width)
        if len(rows):
            bias = None if bias is None else bias.contiguous()
            room = scratch(len(rows), self.row_room)
            pointers = address(bias), room.data_ptr(), out.data_ptr()
            run("elmo_product", len(rows) * self.size, _view(rows), self.weights, *pointers)
        return out


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for float32 matrices with any strides."""
    if left.numel() == 0 or right.numel() == 0:
        return left @ right
    if left.stride(1) != 1 and left.numel() > right.numel():
        return matmul(right.T, left.T).T  # transposing is slow, so it is done to the smaller one
    return Matrix.of(right.T, len(left))(left)


class CompiledLinear:
    """`nn.Linear`, as a twin."""

    def __init__(self, precision: str) -> None:
        self.precision = precision

    def infer(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (Matrix.of(weight, len(rows), self.precision)(rows, bias),)

    def forward(self, *inputs: Tensor) -> tuple[tuple[Tensor], tuple[()]]:
        return self.infer(*inputs), ()

    def backward(
        self, inputs: list[Tensor], tape: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        (rows, weight, _), (grad,) = inputs, grads
        return (
            matmul(grad, weight) if needed[0] else None,
            matmul(grad.T, rows) if needed[1] else None,
            grad.sum(dim=0) if needed[2] else None,
        )

    def readable(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (torch.nn.functional.linear(rows, weight, bias),)


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _view(matrix: Tensor) -> View:
    return View(matrix.data_ptr(), *matrix.shape, *matrix.stride())
