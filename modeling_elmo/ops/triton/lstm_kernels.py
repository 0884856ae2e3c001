"""One step of an LSTM layer in Triton, forward and back. Only `gpu_recurrence` imports this.

Arrays are contiguous, and named in capitals. Each starts with an axis of directions, which is the
grid's last. P is the outputs' width and C the cells'. A step is the `rows` packed words from
`first` on, out of `words` in each direction. The cell and all sums are always float32.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as types of its own, so only its constants have them.

try:  # transformers refuses remote code that imports a missing package outside a `try`
    import triton
    import triton.language as tl
except ImportError as error:
    raise ImportError("The triton implementation needs Triton: pip install triton") from error

# One compiled kernel serves every step of every batch.
_step_kernel = triton.jit(do_not_specialize=["first", "rows", "later_rows", "words", "texts"])


@triton.jit
def _tanh(x, ROUGH: tl.constexpr):
    if ROUGH:  # one instruction, and four times as exact as bfloat16
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _sigmoid(x, ROUGH: tl.constexpr):
    if ROUGH:
        return 0.5 * _tanh(0.5 * x, ROUGH) + 0.5
    else:
        return tl.sigmoid(x)


@triton.jit
def _clip(x, limit):
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))  # keeps a NaN


@triton.jit
def _block(axis: tl.constexpr, SIZE: tl.constexpr):
    return tl.program_id(axis) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _product(lefts, rights, stride: tl.constexpr, sums, K: tl.constexpr, DEPTH: tl.constexpr):
    """Adds a product of depth K. `lefts` point to rows, and `rights` to columns with `stride`."""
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
    GATES,  # the input's share, or None. With a tape, it is overwritten with the opened gates.
    GATE_ROWS,  # [D, words]: each word's row in GATES, or None if they are in order
    INPUTS,  # [D, words, P] and their weight, if there are no GATES
    INPUT_WEIGHT,
    SHOWN,  # [D, words, C] for a tape, or else [D, texts, C]
    CELLS_BEFORE,  # [D, words, C] for a tape, or else None
    first,
    rows,
    words,
    texts,
    cell_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    ROUGH: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """The state's product and the cell update in one, so the sums never leave the registers."""
    direction, row, unit = tl.program_id(2).to(tl.int64), _block(0, ROWS), _block(1, WIDTH)
    real = (row[:, None] < rows) & (unit[None, :] < C)
    row = tl.minimum(row, rows - 1)
    text, word = direction * texts + row, direction * words + first + row

    # A thread of a tensor core holds the same places in every run of 8 columns. So columns go in
    # runs of 8 cells, gate by gate, and each thread ends up with all four gates of its cells.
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
    early, late = tl.split(tl.reshape(by_cell, (ROWS, WIDTH, 2, 2)))
    write, forget = tl.split(early)
    candidate, show = tl.split(late)

    if GATES is not None:
        gate_row = word if GATE_ROWS is None else tl.load(GATE_ROWS + word)
        gates = GATES + gate_row[:, None] * (4 * C) + unit[None, :]
        write += tl.load(gates, real, 0.0)
        forget += tl.load(gates + C, real, 0.0)
        candidate += tl.load(gates + 2 * C, real, 0.0)
        show += tl.load(gates + 3 * C, real, 0.0)
    write, forget, show = _sigmoid(write, ROUGH), _sigmoid(forget, ROUGH), _sigmoid(show, ROUGH)
    candidate = _tanh(candidate, ROUGH)

    of_text, of_word = text[:, None] * C + unit[None, :], word[:, None] * C + unit[None, :]
    before = tl.load(CELL + of_text, real, 0.0)
    if RESETS is not None:
        before = tl.where(is_reset, 0.0, before)
    cell = _clip(forget * before + write * candidate, cell_clip)
    tl.debug_barrier()  # several threads may read a number that one of them overwrites
    tl.store(CELL + of_text, cell, real)
    if CELLS_BEFORE is None:
        tl.store(SHOWN + of_text, show * _tanh(cell, ROUGH), real)
    else:
        tl.store(SHOWN + of_word, show * _tanh(cell, ROUGH), real)
        tl.store(CELLS_BEFORE + of_word, before, real)
        tl.store(gates, write, real)
        tl.store(gates + C, forget, real)
        tl.store(gates + 2 * C, candidate, real)
        tl.store(gates + 3 * C, show, real)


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
    """A long sum into few outputs. It is split, or most multiprocessors would have no work."""
    part, row, output = tl.program_id(2).to(tl.int64), _block(0, ROWS), _block(1, WIDTH)
    direction, start = part // SPLITS, part % SPLITS * (K // SPLITS)
    real = (row[:, None] < rows) & (output[None, :] < P)
    lefts = LEFT + (direction * words + first + tl.minimum(row, rows - 1)) * K + start
    column = output if P % WIDTH == 0 else tl.minimum(output, P - 1)
    RIGHT += direction * P * K
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    if IS_TRANSPOSED:
        sums = _product(lefts, RIGHT + column * K + start, 1, sums, K // SPLITS, DEPTH)
    else:
        sums = _product(lefts, RIGHT + start * P + column, P, sums, K // SPLITS, DEPTH)
    tl.store(PARTS + (part * rows + row[:, None]) * P + output[None, :], sums, real)


@triton.jit
def _add_parts(PARTS, output, real, rows, P: tl.constexpr, SPLITS: tl.constexpr):
    """For this program's row, always in the same order, so that a run can be repeated exactly."""
    parts = PARTS + (tl.program_id(2).to(tl.int64) * SPLITS * rows + tl.program_id(0)) * P + output
    total = tl.load(parts, real, 0.0).to(tl.float32)
    for split in tl.static_range(1, SPLITS):
        total += tl.load(parts + split * rows * P, real, 0.0)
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
    direction, row, output = tl.program_id(2).to(tl.int64), tl.program_id(0), _block(1, WIDTH)
    hidden = _clip(_add_parts(PARTS, output, output < P, rows, P, SPLITS), projection_clip)
    tl.store(HIDDEN + (direction * texts + row) * P + output, hidden, output < P)
    tl.store(OUTPUTS + (direction * words + first + row) * P + output, hidden, output < P)


@_step_kernel
def output_gradients(
    PARTS,  # of the gradient from the next step, which has `later_rows`
    D_HIDDEN,  # [D, texts, P]: of the final state, for the texts that end here
    RESETS,
    CLIPPED,  # [D, words, P]: where the projection's clip stops a gradient
    D_PROJECTED,  # [D, words, P]: the outputs' gradient, which this completes
    first,
    rows,
    later_rows,
    words,
    texts,
    P: tl.constexpr,
    SPLITS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    direction, row, output = tl.program_id(2).to(tl.int64), tl.program_id(0), _block(1, WIDTH)
    real, goes_on, word = output < P, row < later_rows, direction * words + first + row
    carried = tl.where(goes_on, P, 0)  # how many numbers the next step sends back
    total = _add_parts(PARTS, output, output < carried, later_rows, P, SPLITS)
    if RESETS is not None:
        total = tl.where(tl.load(RESETS + word + rows, goes_on, 0) != 0, 0.0, total)
    ends = output < P - carried
    total += tl.load(D_HIDDEN + (direction * texts + row) * P + output, ends, 0.0)
    at = word * P + output
    total += tl.load(D_PROJECTED + at, real, 0.0)
    tl.debug_barrier()
    tl.store(D_PROJECTED + at, tl.where(tl.load(CLIPPED + at, real, 0) != 0, 0.0, total), real)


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
    ROUGH: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Back through the projection and the cell update."""
    direction, row, unit = tl.program_id(2).to(tl.int64), _block(0, ROWS), _block(1, WIDTH)
    real = (row[:, None] < rows) & (unit[None, :] < C)
    row = tl.minimum(row, rows - 1)
    text, word = direction * texts + row, direction * words + first + row
    of_text, of_word = text[:, None] * C + unit[None, :], word[:, None] * C + unit[None, :]

    if PROJECTION is None:  # so P is C
        d_shown = tl.load(D_PROJECTED + of_word, real, 0.0).to(tl.float32)
    else:
        column = unit if C % WIDTH == 0 else tl.minimum(unit, C - 1)
        columns = PROJECTION + direction * P * C + column
        d_shown = tl.zeros((ROWS, WIDTH), tl.float32)
        d_shown = _product(D_PROJECTED + word * P, columns, C, d_shown, P, DEPTH)

    at_gates = word[:, None] * (4 * C) + unit[None, :]
    write = tl.load(GATES + at_gates, real, 0.0).to(tl.float32)
    forget = tl.load(GATES + at_gates + C, real, 0.0).to(tl.float32)
    candidate = tl.load(GATES + at_gates + 2 * C, real, 0.0).to(tl.float32)
    show = tl.load(GATES + at_gates + 3 * C, real, 0.0).to(tl.float32)
    before = tl.load(CELLS_BEFORE + of_word, real, 0.0)
    cell = forget * before + write * candidate
    squashed = _tanh(_clip(cell, cell_clip), ROUGH)
    d_cell = tl.load(D_CELL + of_text, real, 0.0) + d_shown * show * (1 - squashed * squashed)
    d_cell = tl.where(tl.abs(cell) > cell_clip, 0.0, d_cell)
    d_before = d_cell * forget
    if RESETS is not None:
        d_before = tl.where(tl.load(RESETS + word)[:, None] != 0, 0.0, d_before)
    tl.debug_barrier()
    tl.store(D_CELL + of_text, d_before, real)
    tl.store(D_GATES + at_gates, d_cell * candidate * write * (1 - write), real)
    tl.store(D_GATES + at_gates + C, d_cell * before * forget * (1 - forget), real)
    tl.store(D_GATES + at_gates + 2 * C, d_cell * write * (1 - candidate * candidate), real)
    tl.store(D_GATES + at_gates + 3 * C, d_shown * squashed * show * (1 - show), real)


IS_INTERPRETED = not isinstance(_clip, triton.JITFunction)  # by TRITON_INTERPRET=1, on the CPU
