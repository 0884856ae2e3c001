"""Triton kernels for one step of an LSTM layer, forward and backward. `lstm.py` launches them.

Pointer arguments are named in capitals, and point to contiguous arrays. Each array starts with an
axis of D directions, which is the launch grid's last axis. P is the projection size and C the cell
size. A step is the `rows` packed words from `first` on, out of `words` in each direction. ROWS,
WIDTH and DEPTH are the tile's sizes. The cell and all sums are always float32.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as types of its own, so only its constants have them.

import triton
import triton.language as tl

# Without specializing on these arguments, one compiled kernel handles every step of every batch.
_step_kernel = triton.jit(do_not_specialize=["first", "rows", "next_rows", "words", "texts"])


@triton.jit
def _tanh(x, APPROXIMATE: tl.constexpr):
    if APPROXIMATE:  # This is one instruction, and its error is a quarter of bfloat16's.
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _sigmoid(x, APPROXIMATE: tl.constexpr):
    if APPROXIMATE:
        return 0.5 * _tanh(0.5 * x, APPROXIMATE) + 0.5
    else:
        return tl.sigmoid(x)


@triton.jit
def _clip(x, limit):
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))  # keeps a NaN


@triton.jit
def _block_indices(axis: tl.constexpr, SIZE: tl.constexpr):
    return tl.program_id(axis) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _product(lefts, rights, stride: tl.constexpr, sums, K: tl.constexpr, DEPTH: tl.constexpr):
    """Add a matrix product of depth K to `sums`.

    `lefts` points to contiguous rows, and `rights` to columns whose elements are `stride` apart.
    """
    k = tl.arange(0, DEPTH)
    lefts, rights = lefts[:, None] + k[None, :], rights[None, :] + k[:, None] * stride
    for start in range(0, K, DEPTH):
        if K % DEPTH == 0:
            left, right = tl.load(lefts), tl.load(rights)
        else:
            left = tl.load(lefts, k[None, :] < K - start, 0.0)
            right = tl.load(rights, k[:, None] < K - start, 0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
        lefts, rights = lefts + DEPTH, rights + DEPTH * stride
    return sums


@_step_kernel
def update_cells(
    HIDDEN,  # [D, texts, P]
    CELL,  # [D, texts, C], kept up to date
    STATE_WEIGHT,
    BIAS,
    RESETS,  # [D, words], or None
    GATES,  # The inputs' contribution, or None. With a tape, the activated gates overwrite it.
    GATE_ROWS,  # [D, words]: each word's row in GATES, or None if they are in order
    INPUTS,  # [D, words, P] and their weight, if there are no GATES
    INPUT_WEIGHT,
    CELL_OUTPUTS,  # [D, words, C] for a tape, or else [D, texts, C]
    CELLS_BEFORE,  # [D, words, C] for a tape, or else None
    first,
    rows,
    words,
    texts,
    cell_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Multiply the hidden state and update the cells, with the gates staying in registers."""
    direction = tl.program_id(2).to(tl.int64)
    row = _block_indices(0, ROWS)
    unit = _block_indices(1, WIDTH)
    mask = (row[:, None] < rows) & (unit[None, :] < C)
    row = tl.minimum(row, rows - 1)
    text, word = direction * texts + row, direction * words + first + row

    # Each thread of a tensor core holds the same positions in every run of 8 columns. So the
    # columns are ordered in runs of 8 cells, gate by gate, and each thread ends up with all four
    # gates of its cells.
    column = tl.arange(0, 4 * WIDTH)
    column_unit = tl.program_id(1) * WIDTH + column // 32 * 8 + column % 8
    gate = direction * 4 * C + column // 8 % 4 * C + tl.minimum(column_unit, C - 1)
    sums = tl.zeros((ROWS, 4 * WIDTH), tl.float32)
    sums = _product(HIDDEN + text * P, STATE_WEIGHT + gate * P, 1, sums, P, DEPTH)
    if RESETS is not None:
        is_reset = tl.load(RESETS + word)[:, None] != 0
        sums = tl.where(is_reset, 0.0, sums)
    if GATES is None:
        sums = _product(INPUTS + word * P, INPUT_WEIGHT + gate * P, 1, sums, P, DEPTH)
    sums += tl.load(BIAS + gate)[None, :]
    by_cell = tl.permute(tl.reshape(sums, (ROWS, WIDTH // 8, 2, 2, 8)), (0, 1, 4, 3, 2))
    first_pair, second_pair = tl.split(tl.reshape(by_cell, (ROWS, WIDTH, 2, 2)))
    input_gate, forget_gate = tl.split(first_pair)
    candidate, output_gate = tl.split(second_pair)

    if GATES is not None:
        gate_row = word if GATE_ROWS is None else tl.load(GATE_ROWS + word)
        gates = GATES + gate_row[:, None] * (4 * C) + unit[None, :]
        input_gate += tl.load(gates, mask, 0.0)
        forget_gate += tl.load(gates + C, mask, 0.0)
        candidate += tl.load(gates + 2 * C, mask, 0.0)
        output_gate += tl.load(gates + 3 * C, mask, 0.0)
    input_gate = _sigmoid(input_gate, APPROXIMATE)
    forget_gate = _sigmoid(forget_gate, APPROXIMATE)
    output_gate = _sigmoid(output_gate, APPROXIMATE)
    candidate = _tanh(candidate, APPROXIMATE)

    text_offsets = text[:, None] * C + unit[None, :]
    word_offsets = word[:, None] * C + unit[None, :]
    cell_before = tl.load(CELL + text_offsets, mask, 0.0)
    if RESETS is not None:
        cell_before = tl.where(is_reset, 0.0, cell_before)
    cell = _clip(forget_gate * cell_before + input_gate * candidate, cell_clip)
    tl.debug_barrier()  # several threads may read a number that one of them overwrites
    tl.store(CELL + text_offsets, cell, mask)
    if CELLS_BEFORE is None:
        tl.store(CELL_OUTPUTS + text_offsets, output_gate * _tanh(cell, APPROXIMATE), mask)
    else:
        tl.store(CELL_OUTPUTS + word_offsets, output_gate * _tanh(cell, APPROXIMATE), mask)
        tl.store(CELLS_BEFORE + word_offsets, cell_before, mask)
        tl.store(gates, input_gate, mask)
        tl.store(gates + C, forget_gate, mask)
        tl.store(gates + 2 * C, candidate, mask)
        tl.store(gates + 3 * C, output_gate, mask)


@_step_kernel
def partial_products(
    LEFT,  # [D, words, K]
    RIGHT,  # [D, P, K] if IS_TRANSPOSED, or else [D, K, P]
    PARTS,  # [D, SPLITS, rows, P], float32
    first,
    rows,
    words,
    P: tl.constexpr,
    K: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
    SPLITS: tl.constexpr,  # divides K
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Compute a split-K product, as few outputs would otherwise leave most of the GPU idle."""
    part = tl.program_id(2).to(tl.int64)
    row = _block_indices(0, ROWS)
    output = _block_indices(1, WIDTH)
    direction, start = part // SPLITS, part % SPLITS * (K // SPLITS)
    mask = (row[:, None] < rows) & (output[None, :] < P)
    lefts = LEFT + (direction * words + first + tl.minimum(row, rows - 1)) * K + start
    column = output if P % WIDTH == 0 else tl.minimum(output, P - 1)
    RIGHT += direction * P * K
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    if IS_TRANSPOSED:
        sums = _product(lefts, RIGHT + column * K + start, 1, sums, K // SPLITS, DEPTH)
    else:
        sums = _product(lefts, RIGHT + start * P + column, P, sums, K // SPLITS, DEPTH)
    tl.store(PARTS + (part * rows + row[:, None]) * P + output[None, :], sums, mask)


@triton.jit
def _add_parts(PARTS, output, mask, rows, P: tl.constexpr, SPLITS: tl.constexpr):
    """Add the partial sums of this program's row, in a fixed order for reproducible results."""
    parts = PARTS + (tl.program_id(2).to(tl.int64) * SPLITS * rows + tl.program_id(0)) * P + output
    total = tl.load(parts, mask, 0.0).to(tl.float32)
    for split in tl.static_range(1, SPLITS):
        total += tl.load(parts + split * rows * P, mask, 0.0)
    return total


@_step_kernel
def finish_outputs(
    PARTS,
    HIDDEN,  # [D, texts, P], written
    OUTPUTS,  # [D, words, P], written
    first,
    rows,
    words,
    texts,
    projection_clip,
    P: tl.constexpr,
    SPLITS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Add up the projection's partial sums, clip them, and store the new hidden state."""
    direction = tl.program_id(2).to(tl.int64)
    row = tl.program_id(0)
    output = _block_indices(1, WIDTH)
    hidden = _clip(_add_parts(PARTS, output, output < P, rows, P, SPLITS), projection_clip)
    tl.store(HIDDEN + (direction * texts + row) * P + output, hidden, output < P)
    tl.store(OUTPUTS + (direction * words + first + row) * P + output, hidden, output < P)


@_step_kernel
def output_gradients(
    PARTS,  # partial sums of the gradient from the next step, which has `next_rows` rows
    D_HIDDEN,  # [D, texts, P]: the final state's gradient, for the texts that end here
    RESETS,
    CLIPPED,  # [D, words, P]: where the projection's clip stops a gradient
    D_PROJECTED,  # [D, words, P]: the outputs' gradient, which this completes
    first,
    rows,
    next_rows,
    words,
    texts,
    P: tl.constexpr,
    SPLITS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Add the hidden state's gradient to the outputs', and zero the total where it was clipped."""
    direction = tl.program_id(2).to(tl.int64)
    row = tl.program_id(0)
    output = _block_indices(1, WIDTH)
    mask, continues, word = output < P, row < next_rows, direction * words + first + row
    carried = tl.where(continues, P, 0)  # how many numbers the next step sends back
    total = _add_parts(PARTS, output, output < carried, next_rows, P, SPLITS)
    if RESETS is not None:
        total = tl.where(tl.load(RESETS + word + rows, continues, 0) != 0, 0.0, total)
    ends = output < P - carried
    total += tl.load(D_HIDDEN + (direction * texts + row) * P + output, ends, 0.0)
    offsets = word * P + output
    total += tl.load(D_PROJECTED + offsets, mask, 0.0)
    tl.debug_barrier()
    tl.store(
        D_PROJECTED + offsets, tl.where(tl.load(CLIPPED + offsets, mask, 0) != 0, 0.0, total), mask
    )


@_step_kernel
def cell_gradients(
    D_PROJECTED,  # [D, words, P]
    PROJECTION,  # or None
    GATES,
    CELLS_BEFORE,
    RESETS,
    D_CELL,  # [D, texts, C], kept up to date
    D_GATES,  # [D, words, 4 C], written
    first,
    rows,
    words,
    texts,
    cell_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Backpropagate through the projection and the cell update."""
    direction = tl.program_id(2).to(tl.int64)
    row = _block_indices(0, ROWS)
    unit = _block_indices(1, WIDTH)
    mask = (row[:, None] < rows) & (unit[None, :] < C)
    row = tl.minimum(row, rows - 1)
    text, word = direction * texts + row, direction * words + first + row
    text_offsets = text[:, None] * C + unit[None, :]
    word_offsets = word[:, None] * C + unit[None, :]

    if PROJECTION is None:  # so P is C
        d_output = tl.load(D_PROJECTED + word_offsets, mask, 0.0).to(tl.float32)
    else:
        column = unit if C % WIDTH == 0 else tl.minimum(unit, C - 1)
        columns = PROJECTION + direction * P * C + column
        d_output = tl.zeros((ROWS, WIDTH), tl.float32)
        d_output = _product(D_PROJECTED + word * P, columns, C, d_output, P, DEPTH)

    offsets = word[:, None] * (4 * C) + unit[None, :]
    input_gate = tl.load(GATES + offsets, mask, 0.0).to(tl.float32)
    forget_gate = tl.load(GATES + offsets + C, mask, 0.0).to(tl.float32)
    candidate = tl.load(GATES + offsets + 2 * C, mask, 0.0).to(tl.float32)
    output_gate = tl.load(GATES + offsets + 3 * C, mask, 0.0).to(tl.float32)
    cell_before = tl.load(CELLS_BEFORE + word_offsets, mask, 0.0)
    cell = forget_gate * cell_before + input_gate * candidate
    tanh_cell = _tanh(_clip(cell, cell_clip), APPROXIMATE)
    d_cell = tl.load(D_CELL + text_offsets, mask, 0.0) + d_output * output_gate * (
        1 - tanh_cell * tanh_cell
    )
    d_cell = tl.where(tl.abs(cell) > cell_clip, 0.0, d_cell)
    d_cell_before = d_cell * forget_gate
    if RESETS is not None:
        d_cell_before = tl.where(tl.load(RESETS + word)[:, None] != 0, 0.0, d_cell_before)
    tl.debug_barrier()
    tl.store(D_CELL + text_offsets, d_cell_before, mask)
    tl.store(D_GATES + offsets, d_cell * candidate * input_gate * (1 - input_gate), mask)
    tl.store(D_GATES + offsets + C, d_cell * cell_before * forget_gate * (1 - forget_gate), mask)
    tl.store(D_GATES + offsets + 2 * C, d_cell * input_gate * (1 - candidate * candidate), mask)
    tl.store(
        D_GATES + offsets + 3 * C,
        d_output * tanh_cell * output_gate * (1 - output_gate),
        mask,
    )


# With TRITON_INTERPRET=1, the kernels run in Triton's interpreter on the CPU.
IS_INTERPRETED = not isinstance(_clip, triton.JITFunction)
