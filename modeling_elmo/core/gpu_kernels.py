"""One step of an LSTM layer in Triton, forward and back. Only `gpu_recurrence` imports this.

Arrays are contiguous, and named in capitals. P is the outputs' width and C the cells'. A step is
the `rows` packed words from `first` on. The cell and all sums are always float32.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as types of its own, so only its constants have them.

try:  # transformers refuses remote code that imports a missing package outside a `try`
    import triton
    import triton.language as tl
except ImportError as error:
    raise ImportError("The triton implementation needs Triton: pip install triton") from error


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _clip(x, limit):
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))  # keeps a NaN


@triton.jit
def _block(axis: tl.constexpr, SIZE: tl.constexpr):
    return tl.program_id(axis) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _product(LEFT, left_rows, RIGHT, right_rows, sums, K: tl.constexpr, DEPTH: tl.constexpr):
    """`sums + LEFT[left_rows] @ RIGHT[right_rows].T`, for rows of K numbers."""
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(LEFT + left_rows[:, None] * K + k[None, :], k[None, :] < K, 0.0)
        right = tl.load(RIGHT + right_rows[None, :] * K + k[:, None], k[:, None] < K, 0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
    return sums


@triton.jit(do_not_specialize=["previous", "first", "rows"])
def update_cells(
    HIDDEN,  # this step's state starts at row `previous`
    STATE_WEIGHT,
    GATES,  # the input's share. With a tape, it is overwritten with the opened gates.
    GATE_ROWS,  # each word's row in GATES
    CELL,  # [texts, C], kept up to date
    SHOWN,  # [words, C]
    CELLS_BEFORE,  # [words, C] for a tape, or else None
    previous,
    first,
    rows,
    cell_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """The state's product and the cell update in one, so the sums never leave the registers."""
    row, unit = _block(0, ROWS).to(tl.int64), _block(1, WIDTH)
    real = (row[:, None] < rows) & (unit[None, :] < C)
    row = tl.minimum(row, rows - 1)

    # A thread of a tensor core holds the same places in every run of 8 columns. So columns go in
    # runs of 8 cells, gate by gate, and each thread ends up with all four gates of its cells.
    column = tl.arange(0, 4 * WIDTH)
    column_unit = tl.program_id(1) * WIDTH + column // 32 * 8 + column % 8
    weight_rows = column // 8 % 4 * C + tl.minimum(column_unit, C - 1)
    sums = tl.zeros((ROWS, 4 * WIDTH), tl.float32)
    sums = _product(HIDDEN, previous + row, STATE_WEIGHT, weight_rows, sums, P, DEPTH)
    by_cell = tl.permute(tl.reshape(sums, (ROWS, WIDTH // 8, 2, 2, 8)), (0, 1, 4, 3, 2))
    early, late = tl.split(tl.reshape(by_cell, (ROWS, WIDTH, 2, 2)))
    write, forget = tl.split(early)
    candidate, show = tl.split(late)

    gates = GATES + tl.load(GATE_ROWS + first + row)[:, None] * (4 * C) + unit[None, :]
    write = tl.sigmoid(write + tl.load(gates, real, 0.0))
    forget = tl.sigmoid(forget + tl.load(gates + C, real, 0.0))
    candidate = _tanh(candidate + tl.load(gates + 2 * C, real, 0.0))
    show = tl.sigmoid(show + tl.load(gates + 3 * C, real, 0.0))

    of_text = row[:, None] * C + unit[None, :]
    of_word = (first + row)[:, None] * C + unit[None, :]
    before = tl.load(CELL + of_text, real, 0.0)
    cell = _clip(forget * before + write * candidate, cell_clip)
    tl.debug_barrier()  # several threads may read a number that one of them overwrites
    tl.store(CELL + of_text, cell, real)
    tl.store(SHOWN + of_word, show * _tanh(cell), real)
    if CELLS_BEFORE is not None:
        tl.store(CELLS_BEFORE + of_word, before, real)
        tl.store(gates, write, real)
        tl.store(gates + C, forget, real)
        tl.store(gates + 2 * C, candidate, real)
        tl.store(gates + 3 * C, show, real)


@triton.jit(do_not_specialize=["first", "rows"])
def project(
    SHOWN,
    PROJECTION,
    OUTPUTS,
    first,
    rows,
    projection_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row, output = _block(0, ROWS).to(tl.int64), _block(1, WIDTH)
    real = (row[:, None] < rows) & (output[None, :] < P)
    word = first + tl.minimum(row, rows - 1)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    sums = _product(SHOWN, word, PROJECTION, tl.minimum(output, P - 1), sums, C, DEPTH)
    tl.store(OUTPUTS + word[:, None] * P + output[None, :], _clip(sums, projection_clip), real)


@triton.jit(do_not_specialize=["first", "rows"])
def cell_gradients(
    D_OUTPUTS,  # [words, P]
    D_HIDDEN,  # [texts, P]: from the steps after this one
    UNCLIPPED,  # [words, P]: where the projection's clip lets a gradient through, or else None
    PROJECTION,  # or None
    GATES,
    CELLS_BEFORE,
    D_CELL,  # [texts, C], kept up to date
    D_PROJECTED,  # [words, P], written
    D_GATES,  # [words, 4 C], written
    first,
    rows,
    cell_clip,
    P: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Back through the projection's clip, the projection and the cell update."""
    row, unit = _block(0, ROWS).to(tl.int64), _block(1, WIDTH)
    is_row = row[:, None] < rows
    real = is_row & (unit[None, :] < C)
    of_text = row[:, None] * C + unit[None, :]
    of_word = (first + row)[:, None] * C + unit[None, :]

    if PROJECTION is None:  # so P is C
        d_shown = tl.load(D_OUTPUTS + of_word, real, 0.0).to(tl.float32)
        d_shown += tl.load(D_HIDDEN + of_text, real, 0.0)
    else:
        d_shown = tl.zeros((ROWS, WIDTH), tl.float32)
        stored = tl.where(tl.program_id(1) == 0, P, 0)  # all programs of a row find the same
        for start in range(0, P, DEPTH):
            k = start + tl.arange(0, DEPTH)
            inside, at = is_row & (k[None, :] < P), (first + row)[:, None] * P + k[None, :]
            d_output = tl.load(D_OUTPUTS + at, inside, 0.0)
            d_output += tl.load(D_HIDDEN + row[:, None] * P + k[None, :], inside, 0.0)
            d_output = tl.where(tl.load(UNCLIPPED + at, inside, 0) != 0, d_output, 0.0)
            tl.store(D_PROJECTED + at, d_output, inside & (k[None, :] < stored))
            is_weight = (k[:, None] < P) & (unit[None, :] < C)
            weights = tl.load(PROJECTION + k[:, None] * C + unit[None, :], is_weight, 0.0)
            d_shown = tl.dot(d_output, weights, d_shown, input_precision="ieee")

    at_gates = (first + row)[:, None] * (4 * C) + unit[None, :]
    write = tl.load(GATES + at_gates, real, 0.0).to(tl.float32)
    forget = tl.load(GATES + at_gates + C, real, 0.0).to(tl.float32)
    candidate = tl.load(GATES + at_gates + 2 * C, real, 0.0).to(tl.float32)
    show = tl.load(GATES + at_gates + 3 * C, real, 0.0).to(tl.float32)
    before = tl.load(CELLS_BEFORE + of_word, real, 0.0)
    cell = forget * before + write * candidate
    squashed = _tanh(_clip(cell, cell_clip))
    d_cell = tl.load(D_CELL + of_text, real, 0.0) + d_shown * show * (1 - squashed * squashed)
    d_cell = tl.where(tl.abs(cell) > cell_clip, 0.0, d_cell)
    tl.debug_barrier()
    tl.store(D_CELL + of_text, d_cell * forget, real)
    tl.store(D_GATES + at_gates, d_cell * candidate * write * (1 - write), real)
    tl.store(D_GATES + at_gates + C, d_cell * before * forget * (1 - forget), real)
    tl.store(D_GATES + at_gates + 2 * C, d_cell * write * (1 - candidate * candidate), real)
    tl.store(D_GATES + at_gates + 3 * C, d_shown * squashed * show * (1 - show), real)


IS_INTERPRETED = not isinstance(project, triton.JITFunction)  # by TRITON_INTERPRET=1, on the CPU
