// An LSTM layer's forward and backward loops over the steps.
#pragma once

#include "products.h"

enum Gate { INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE };
constexpr long SPAN = PANEL / 4;  // the cells whose four gates make one panel

// The gates' pre-activations, as [panels, capacity, 4, SPAN]. A product goes panel by panel, so
// this is the order in which they are written and read.
struct Gates {
    float* values;
    long capacity;  // in rows
    float* at(long panel, long row) const { return values + (panel * capacity + row) * PANEL; }
};

// Words are packed step by step, longest text first. C is the cell size and P the projection size.
struct Lstm {
    const Weights* state_gates;        // transposed in the backward pass
    const Weights* projection;         // likewise, or null
    float cell_clip, projection_clip;  // infinite for none
    long steps;
    const long* batch_sizes;  // [steps]
    Gates gates;              // the inputs' part, which training replaces with the activations
    long* gate_rows;          // [words]: each word's row in `gates`, or null if in order
    const bool* resets;       // [words]: where the state is zero just before the word, or null
    float* hidden;            // [texts, P]: each text's state, or its gradient, kept up to date
    float* cell;              // [texts, C]: likewise
    float* outputs;           // [words, P]
    float* cell_outputs;      // [texts, C], or in training [words, C]: before the projection
    float* workspace;         // for `prepare_rows`
    float* cells_before;      // [words, C] in training, or else null
    float* hiddens_before;    // [words, P] in training, with its rows 2 P apart
    float* d_outputs;         // [words, P], overwritten with the gradient before the clip
    float* d_gates;           // [words, 4 C]
};

// The contribution of `table` to the gates is computed once, and stays in the first rows of
// `gates`. Each word whose gate row is -1 takes the next row of `others`. Those are computed a
// block of steps at a time, in the remaining rows of `gates`.
struct LstmInputs {
    Weights weights;
    const float* bias;
    View table, others;
};

// Writes the inputs' contribution to the gates, with the bias, from `first_row` on.
struct InputEpilogue {
    const Weights& weights;
    const float* bias;
    Gates gates;
    long first_row;

    void warm_cache(const Sums& s) const {
        prefetch(gates.at(s.panel, first_row + s.first_row), s.rows * PANEL);
    }

    void finish(const Sums& s) const {
        float* to = gates.at(s.panel, first_row + s.first_row);
        UNROLLED for (long k = 0; k < PANEL; k += LANES) {
            const long valid = weights.outputs - weights.output_of(s.panel, k);
            const Floats offset = load(bias + weights.row_of(s.panel, k), valid);
            for (long row = 0; row < s.rows; row++)
                store(to + row * PANEL + k, s.at(row, k) + offset);
        }
    }
};

// Adds the hidden state's contribution to the gates, and updates the panel's cells.
struct CellEpilogue {
    const Lstm& job;
    long C, first_word;
    float* cell_outputs;

    float* gates_of(long panel, long text) const {
        const long word = first_word + text;
        return job.gates.at(panel, job.gate_rows ? job.gate_rows[word] : word);
    }

    void warm_cache(const Sums& s) const {
        for (long text = s.first_row; text < s.first_row + s.rows; text++) {
            const long at = text * C + s.panel * SPAN;
            prefetch(gates_of(s.panel, text), PANEL), prefetch(job.cell + at);
            prefetch(cell_outputs + at);
            if (job.cells_before) prefetch(job.cells_before + first_word * C + at);
        }
    }

    void finish(const Sums& s) const {
        job.state_gates->format == INT8 ? update<true>(s) : update<false>(s);
    }

    // Works on one gate of all the rows at a time, so that no instruction waits for the one before.
    template <bool APPROXIMATE, int ROWS = MAX_TILE_ROWS>
    void update(const Sums& s) const {
        if constexpr (ROWS > 1)
            if (s.rows < ROWS) return update<APPROXIMATE, ROWS - 1>(s);
        float *gates[ROWS], *cells = job.cell, *cells_before = job.cells_before;
        float* cell_outputs = this->cell_outputs;
        EACH_OF(ROWS) gates[i] = gates_of(s.panel, s.first_row + i);
        const long C = this->C;
        const float limit = job.cell_clip, *sums = s.values;
        for (long k = 0; k < SPAN; k += LANES) {
            const long first = s.panel * SPAN + k, at = s.first_row * C + first;
            const Mask valid(C - first);
            auto activate = [&](int gate, Floats(&x)[ROWS]) __attribute__((always_inline)) {
                const long column = gate * SPAN + k;
                EACH_OF(ROWS) x[i] = load(sums + i * PANEL + column) + load(gates[i] + column);
                if (APPROXIMATE) gate == CANDIDATE ? approx_tanh(x) : approx_sigmoid(x);
                else gate == CANDIDATE ? apply_tanh(x) : apply_sigmoid(x);
                if (cells_before) EACH_OF(ROWS) store(gates[i] + column, x[i]);
            };
            Floats cell[ROWS], gate[ROWS];
            activate(CANDIDATE, cell), activate(INPUT_GATE, gate);
            EACH_OF(ROWS) cell[i] *= gate[i];
            activate(FORGET_GATE, gate);
            EACH_OF(ROWS) {
                const Floats before = valid.load(cells + at + i * C);
                cell[i] = clip(gate[i] * before + cell[i], limit);
                valid.store(cells + at + i * C, cell[i]);
                if (cells_before) valid.store(cells_before + first_word * C + at + i * C, before);
            }
            APPROXIMATE ? approx_tanh(cell) : apply_tanh(cell);
            activate(OUTPUT_GATE, gate);
            EACH_OF(ROWS) valid.store(cell_outputs + at + i * C, gate[i] * cell[i]);
        }
    }
};

// Writes clipped sums to `out` [rows, width], and to `copy` if there is one.
struct ClipEpilogue {
    float limit;
    float *out, *copy;
    long width;

    void warm_cache(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, width - first);
        for (long row = s.first_row; row < s.first_row + s.rows; row++) {
            prefetch(out + row * width + first, count);
            if (copy) prefetch(copy + row * width + first, count);
        }
    }

    void finish(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, width - first);
        for (long row = 0; row < s.rows; row++)
            for (long k = 0, at = (s.first_row + row) * width + first; k < count; k += LANES) {
                const Floats clipped = clip(s.at(row, k), limit);
                store(out + at + k, clipped, count - k);
                if (copy) store(copy + at + k, clipped, count - k);
            }
    }
};

// Zeroes the state, or its gradient, of the texts that are reset at the step that starts at `word`.
// All threads call this together.
inline void reset_texts(const Lstm& job, long word, long rows, long C, long P) {
    if (!job.resets || !memchr(job.resets + word, true, rows)) return;
    parallel_for(rows, [&](long row) {
        if (job.resets[word + row]) {
            memset(job.hidden + row * P, 0, 4 * P);
            memset(job.cell + row * C, 0, 4 * C);
        }
    });
}

// Runs the steps from `first_step` up to `end_step`. The first of them starts at packed `word`.
inline void run_steps(Worker& worker, const Lstm& job, long first_step, long end_step, long word) {
    const long C = job.state_gates->outputs, P = job.state_gates->inputs;
    for (long step = first_step; step < end_step; word += job.batch_sizes[step++]) {
        const long rows = job.batch_sizes[step];
        float* outputs = job.outputs + word * P;
        float* cell_outputs =
            !job.projection ? outputs : job.cell_outputs + (job.cells_before ? word * C : 0);
        reset_texts(job, word, rows, C, P);
        if (job.hiddens_before) {
            own_share(rows, [&](long row) {
                memcpy(job.hiddens_before + (word + row) * 2 * P, job.hidden + row * P, 4 * P);
            });
        }
        multiply(worker, {job.hidden, rows, P, P, 1}, *job.state_gates, job.workspace,
                 CellEpilogue{job, C, word, cell_outputs}, step % 2);
        if (job.projection) {
            multiply(worker, {cell_outputs, rows, C, C, 1}, *job.projection, job.workspace,
                     ClipEpilogue{job.projection_clip, outputs, job.hidden, P}, step % 2);
        } else {
            parallel_for(rows, [&](long row) {
                memcpy(job.hidden + row * P, outputs + row * P, 4 * P);
            });
        }
    }
}

inline void lstm_forward(Worker& worker, const Lstm& job, const LstmInputs& inputs) {
    auto fill_gates = [&](const View& rows, long first_row) {
        const InputEpilogue epilogue = {inputs.weights, inputs.bias, job.gates, first_row};
        if (rows.rows) multiply(worker, rows, inputs.weights, job.workspace, epilogue);
    };
    fill_gates(inputs.table, 0);
    if (!inputs.others.rows) return run_steps(worker, job, 0, job.steps, 0);

    View others = inputs.others;
    const long table_rows = inputs.table.rows;
    for (long step = 0, word = 0; step < job.steps;) {
        const long first_step = step, first_word = word;
        for (others.rows = 0; step < job.steps; word += job.batch_sizes[step++]) {
            long rows = others.rows;
            for (long k = word; k < word + job.batch_sizes[step]; k++) rows += job.gate_rows[k] < 0;
            if (table_rows + rows > job.gates.capacity) break;
            others.rows = rows;
        }
        // Once every thread has counted the block's words, one gives them their rows.
        openmp.barrier();
        parallel_for(1, [&](long) {
            for (long k = first_word, row = table_rows; k < word; k++)
                if (job.gate_rows[k] < 0) job.gate_rows[k] = row++;
        });
        fill_gates(others, table_rows);
        run_steps(worker, job, first_step, step, first_word);
        others.data += others.rows * others.row_stride;
    }
}

// Takes the gradient of the cell outputs, and computes those of the gates and the previous cells.
struct CellGradientEpilogue {
    const Lstm& job;
    long C, first_word;

    void warm_cache(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, C - first);
        for (long text = s.first_row; text < s.first_row + s.rows; text++) {
            const long word = first_word + text;
            for (long k = first; k < first + count; k += SPAN)
                prefetch(job.gates.at(k / SPAN, word), PANEL);
            prefetch(job.cells_before + word * C + first, count);
        }
    }

    void finish(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, C - first);
        for (long row = 0; row < s.rows; row++) {
            float* upcoming = job.d_gates + (first_word + s.first_row + row + 2) * 4 * C + first;
            EACH_OF(4) prefetch(upcoming + i * C, count);
            backpropagate(s.first_row + row, first, count, s.values + row * PANEL);
        }
    }

    // Backpropagates through `count` of one text's cells, from cell `first` on.
    void backpropagate(long text, long first, long count, const float* d_cell_outputs) const {
        const long word = first_word + text;
        const float* cells_before = job.cells_before + word * C + first;
        float* d_gates = job.d_gates + word * 4 * C + first;
        float* d_cells = job.cell + text * C + first;
        for (long base = 0; base < count; base += 4 * LANES) {
            Floats activated[4][4], before[4], cell[4], tanh_cell[4];
            UNROLLED for (int part = 0; part < 4; part++) {
                const long k = base + part * LANES;
                const float* gates = job.gates.at((first + k) / SPAN, word) + k % SPAN;
                EACH_OF(4) activated[part][i] = load(gates + i * SPAN, count - k);
                auto [input_gate, forget_gate, candidate, output_gate] = activated[part];
                before[part] = load(cells_before + k, count - k);
                cell[part] = forget_gate * before[part] + input_gate * candidate;
                tanh_cell[part] = clip(cell[part], job.cell_clip);
            }
            apply_tanh(tanh_cell);
            EACH_OF(4) {
                const long k = base + i * LANES, valid = count - k;
                auto [input_gate, forget_gate, candidate, output_gate] = activated[i];
                Floats d_tanh_cell = load(d_cell_outputs + k, valid) * output_gate;
                Floats d_cell = load(d_cells + k, valid);
                d_cell += d_tanh_cell * (1 - tanh_cell[i] * tanh_cell[i]);
                d_cell = absolute(cell[i]) > job.cell_clip ? Floats{} : d_cell;
                store(d_cells + k, d_cell * forget_gate, valid);
                store(d_gates + k, d_cell * candidate * input_gate * (1 - input_gate), valid);
                store(d_gates + k + C, d_cell * before[i] * forget_gate * (1 - forget_gate), valid);
                store(d_gates + k + 2 * C, d_cell * input_gate * (1 - candidate * candidate),
                      valid);
                store(d_gates + k + 3 * C, d_tanh_cell * tanh_cell[i] * (1 - output_gate), valid);
            }
        }
    }
};

inline void lstm_backward(Worker& worker, const Lstm& job) {
    const long C = job.state_gates->inputs / 4, P = job.state_gates->outputs;
    long word = 0;
    for (long step = 0; step < job.steps; step++) word += job.batch_sizes[step];
    for (long step = job.steps - 1; step >= 0; step--) {
        const long rows = job.batch_sizes[step];
        word -= rows;
        float *d_outputs = job.d_outputs + word * P, *d_gates = job.d_gates + word * 4 * C;
        const CellGradientEpilogue cells = {job, C, word};
        parallel_for(rows, [&](long row) {
            for (long k = 0, at = row * P; k < P; k += LANES) {
                Floats d_output = load(d_outputs + at + k, P - k);
                d_output += load(job.hidden + at + k, P - k);
                Floats size = absolute(load(job.outputs + word * P + at + k, P - k));
                if (job.projection) d_output = size >= job.projection_clip ? Floats{} : d_output;
                store(d_outputs + at + k, d_output, P - k);
            }
            if (!job.projection) cells.backpropagate(row, 0, P, d_outputs + row * P);
        });
        if (job.projection) multiply(worker, {d_outputs, rows, P}, *job.projection, cells);
        multiply(worker, {d_gates, rows, 4 * C}, *job.state_gates,
                 ClipEpilogue{__builtin_inff(), job.hidden, nullptr, P}, step % 2);
        reset_texts(job, word, rows, C, P);
    }
}
