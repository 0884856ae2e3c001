// An LSTM layer's loop over the steps, and the loop back over them for its gradients.
#pragma once

#include "products.h"

enum Gate { WRITE, FORGET, CANDIDATE, SHOW };
constexpr long SPAN = PANEL / 4;  // the cells whose four gates make one panel

// Sums for the gates, as [panels, capacity, 4, SPAN]. A product goes panel by panel, so this is the
// order in which they are written and read.
struct Gates {
    float* values;
    long capacity;  // in rows
    float* at(long panel, long row) const { return values + (panel * capacity + row) * PANEL; }
};

// Words are packed step by step, the longest text first. C is the cells' width and P the outputs'.
struct Lstm {
    const Weights* state_gates;        // transposed for the gradients
    const Weights* projection;         // likewise, or null
    float cell_clip, projection_clip;  // infinite for none
    long steps;
    const long* batch_sizes;  // [steps]
    Gates gates;              // the input's share. Training leaves the opened gates.
    long* gate_rows;          // [words]: each word's row in `gates`, or null for its own number
    const bool* resets;       // [words]: where the state is zero just before the word, or null
    float* hidden;            // [texts, P]: each text's state, or its gradient, kept up to date
    float* cell;              // [texts, C]: likewise
    float* outputs;           // [words, P]
    float* shown;             // [texts, C], or in training [words, C]: what is projected
    float* room;              // for `prepare`
    float* cells_before;      // [words, C] in training, or else null
    float* hiddens_before;    // [words, P] in training, with its rows 2 P apart
    float* d_outputs;         // [words, P], overwritten with the gradient before the clip
    float* d_gates;           // [words, 4 C]
};

// The inputs' share of the gates is computed for the table at once, and stays in the first rows of
// `gates`. A word whose gate row is -1 has the next row of `others`, which pass through the rest.
struct LstmInputs {
    Weights weights;
    const float* bias;
    View table, others;
};

// Writes the input's share of the gates, from `first_row` on.
struct InputSink {
    const Weights& weights;
    const float* bias;
    Gates gates;
    long first_row;

    void expect(const Sums& s) const {
        fetch(gates.at(s.panel, first_row + s.first_row), s.rows * PANEL);
    }

    void finish(const Sums& s) const {
        float* to = gates.at(s.panel, first_row + s.first_row);
        UNROLLED for (long k = 0; k < PANEL; k += LANES) {
            const long real = weights.outputs - weights.output_of(s.panel, k);
            const Floats offset = load(bias + weights.row_of(s.panel, k), real);
            for (long row = 0; row < s.rows; row++)
                store(to + row * PANEL + k, s.at(row, k) + offset);
        }
    }
};

// Takes the state's share of the gates, and updates the cells under it.
struct CellSink {
    const Lstm& job;
    long C, first_word;
    float* shown;

    float* gates_of(long panel, long text) const {
        const long word = first_word + text;
        return job.gates.at(panel, job.gate_rows ? job.gate_rows[word] : word);
    }

    void expect(const Sums& s) const {
        for (long text = s.first_row; text < s.first_row + s.rows; text++) {
            const long at = text * C + s.panel * SPAN;
            fetch(gates_of(s.panel, text), PANEL), fetch(job.cell + at), fetch(shown + at);
            if (job.cells_before) fetch(job.cells_before + first_word * C + at);
        }
    }

    void finish(const Sums& s) const {
        job.state_gates->format == INT8 ? update<true>(s) : update<false>(s);
    }

    // One gate of all the rows at a time, so that no step of the arithmetic waits for another.
    template <bool IS_ROUGH, int ROWS = MOST_TILE_ROWS>
    void update(const Sums& s) const {
        if constexpr (ROWS > 1)
            if (s.rows < ROWS) return update<IS_ROUGH, ROWS - 1>(s);
        float *gates[ROWS], *cells = job.cell, *befores = job.cells_before, *shown = this->shown;
        EACH_OF(ROWS) gates[i] = gates_of(s.panel, s.first_row + i);
        const long C = this->C;
        const float limit = job.cell_clip, *sums = s.values;
        for (long k = 0; k < SPAN; k += LANES) {
            const long first = s.panel * SPAN + k, at = s.first_row * C + first;
            const Mask real(C - first);
            auto open = [&](int gate, Floats(&x)[ROWS]) __attribute__((always_inline)) {
                const long column = gate * SPAN + k;
                EACH_OF(ROWS) x[i] = load(sums + i * PANEL + column) + load(gates[i] + column);
                if (IS_ROUGH) gate == CANDIDATE ? apply_rough_tanh(x) : apply_rough_sigmoid(x);
                else gate == CANDIDATE ? apply_tanh(x) : apply_sigmoid(x);
                if (befores) EACH_OF(ROWS) store(gates[i] + column, x[i]);
            };
            Floats cell[ROWS], gate[ROWS];
            open(CANDIDATE, cell), open(WRITE, gate);
            EACH_OF(ROWS) cell[i] *= gate[i];
            open(FORGET, gate);
            EACH_OF(ROWS) {
                const Floats before = real.load(cells + at + i * C);
                cell[i] = clip(gate[i] * before + cell[i], limit);
                real.store(cells + at + i * C, cell[i]);
                if (befores) real.store(befores + first_word * C + at + i * C, before);
            }
            IS_ROUGH ? apply_rough_tanh(cell) : apply_tanh(cell);
            open(SHOW, gate);
            EACH_OF(ROWS) real.store(shown + at + i * C, gate[i] * cell[i]);
        }
    }
};

// Writes clipped sums to `out` [rows, width], and to `copy` if there is one.
struct ClippingSink {
    float limit;
    float *out, *copy;
    long width;

    void expect(const Sums& s) const {
        const long first = s.panel * PANEL, count = smaller(PANEL, width - first);
        for (long row = s.first_row; row < s.first_row + s.rows; row++) {
            fetch(out + row * width + first, count);
            if (copy) fetch(copy + row * width + first, count);
        }
    }

    void finish(const Sums& s) const {
        const long first = s.panel * PANEL, count = smaller(PANEL, width - first);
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
#pragma omp for schedule(static)
    for (long row = 0; row < rows; row++)
        if (job.resets[word + row]) {
            memset(job.hidden + row * P, 0, 4 * P);
            memset(job.cell + row * C, 0, 4 * C);
        }
}

inline void run_steps(Member& self, const Lstm& job, long first_step, long end_step, long word) {
    const long C = job.state_gates->outputs, P = job.state_gates->inputs;
    for (long step = first_step; step < end_step; word += job.batch_sizes[step++]) {
        const long rows = job.batch_sizes[step];
        float* outputs = job.outputs + word * P;
        float* shown = !job.projection ? outputs : job.shown + (job.cells_before ? word * C : 0);
        reset_texts(job, word, rows, C, P);
        if (job.hiddens_before) {
#pragma omp for schedule(static) nowait
            for (long row = 0; row < rows; row++)
                memcpy(job.hiddens_before + (word + row) * 2 * P, job.hidden + row * P, 4 * P);
        }
        multiply(self, {job.hidden, rows, P, P, 1}, *job.state_gates, job.room,
                 CellSink{job, C, word, shown}, step % 2);
        if (job.projection) {
            multiply(self, {shown, rows, C, C, 1}, *job.projection, job.room,
                     ClippingSink{job.projection_clip, outputs, job.hidden, P}, step % 2);
        } else {
#pragma omp for schedule(static)
            for (long row = 0; row < rows; row++)
                memcpy(job.hidden + row * P, outputs + row * P, 4 * P);
        }
    }
}

inline void lstm_forward(Member& self, const Lstm& job, const LstmInputs& inputs) {
    auto fill_gates = [&](const View& rows, long first_row) {
        const InputSink sink = {inputs.weights, inputs.bias, job.gates, first_row};
        if (rows.rows) multiply(self, rows, inputs.weights, job.room, sink);
    };
    fill_gates(inputs.table, 0);
    if (!inputs.others.rows) return run_steps(self, job, 0, job.steps, 0);

    View others = inputs.others;
    const long kept = inputs.table.rows;
    for (long step = 0, word = 0; step < job.steps;) {
        const long first_step = step, first_word = word;
        for (others.rows = 0; step < job.steps; word += job.batch_sizes[step++]) {
            long rows = others.rows;
            for (long k = word; k < word + job.batch_sizes[step]; k++) rows += job.gate_rows[k] < 0;
            if (kept + rows > job.gates.capacity) break;
            others.rows = rows;
        }
        // Once every thread has counted the block's words, one gives them their rows.
#pragma omp barrier
#pragma omp single
        for (long k = first_word, row = kept; k < word; k++)
            if (job.gate_rows[k] < 0) job.gate_rows[k] = row++;
        fill_gates(others, kept);
        run_steps(self, job, first_step, step, first_word);
        others.data += others.rows * others.row_stride;
    }
}

// Takes the gradient of what the cells show, and gives those of their gates and of their past.
struct CellGradientSink {
    const Lstm& job;
    long C, first_word;

    void expect(const Sums& s) const {
        const long first = s.panel * PANEL, count = smaller(PANEL, C - first);
        for (long text = s.first_row; text < s.first_row + s.rows; text++) {
            const long word = first_word + text;
            for (long k = first; k < first + count; k += SPAN)
                fetch(job.gates.at(k / SPAN, word), PANEL);
            fetch(job.cells_before + word * C + first, count);
        }
    }

    void finish(const Sums& s) const {
        const long first = s.panel * PANEL, count = smaller(PANEL, C - first);
        for (long row = 0; row < s.rows; row++) {
            float* later = job.d_gates + (first_word + s.first_row + row + 2) * 4 * C + first;
            EACH_OF(4) fetch(later + i * C, count);
            take(s.first_row + row, first, count, s.values + row * PANEL);
        }
    }

    // For `count` of one text's cells, from cell `first` on.
    void take(long text, long first, long count, const float* d_shown) const {
        const long word = first_word + text;
        const float* befores = job.cells_before + word * C + first;
        float* d_gates = job.d_gates + word * 4 * C + first;
        float* d_cells = job.cell + text * C + first;
        for (long base = 0; base < count; base += 4 * LANES) {
            Floats opened[4][4], before[4], cell[4], squashed[4];
            UNROLLED for (int part = 0; part < 4; part++) {
                const long k = base + part * LANES;
                const float* gates = job.gates.at((first + k) / SPAN, word) + k % SPAN;
                EACH_OF(4) opened[part][i] = load(gates + i * SPAN, count - k);
                auto [write, forget, candidate, show] = opened[part];
                before[part] = load(befores + k, count - k);
                cell[part] = forget * before[part] + write * candidate;
                squashed[part] = clip(cell[part], job.cell_clip);
            }
            apply_tanh(squashed);
            EACH_OF(4) {
                const long k = base + i * LANES, real = count - k;
                auto [write, forget, candidate, show] = opened[i];
                Floats d_squashed = load(d_shown + k, real) * show;
                Floats d_cell = load(d_cells + k, real);
                d_cell += d_squashed * (1 - squashed[i] * squashed[i]);
                d_cell = magnitude(cell[i]) > job.cell_clip ? Floats{} : d_cell;
                store(d_cells + k, d_cell * forget, real);
                store(d_gates + k, d_cell * candidate * write * (1 - write), real);
                store(d_gates + k + C, d_cell * before[i] * forget * (1 - forget), real);
                store(d_gates + k + 2 * C, d_cell * write * (1 - candidate * candidate), real);
                store(d_gates + k + 3 * C, d_squashed * squashed[i] * (1 - show), real);
            }
        }
    }
};

inline void lstm_backward(Member& self, const Lstm& job) {
    const long C = job.state_gates->inputs / 4, P = job.state_gates->outputs;
    long word = 0;
    for (long step = 0; step < job.steps; step++) word += job.batch_sizes[step];
    for (long step = job.steps - 1; step >= 0; step--) {
        const long rows = job.batch_sizes[step];
        word -= rows;
        float *d_outputs = job.d_outputs + word * P, *d_gates = job.d_gates + word * 4 * C;
        const CellGradientSink cells = {job, C, word};
#pragma omp for schedule(static)
        for (long row = 0; row < rows; row++) {
            for (long k = 0, at = row * P; k < P; k += LANES) {
                Floats d_output = load(d_outputs + at + k, P - k);
                d_output += load(job.hidden + at + k, P - k);
                Floats size = magnitude(load(job.outputs + word * P + at + k, P - k));
                if (job.projection) d_output = size >= job.projection_clip ? Floats{} : d_output;
                store(d_outputs + at + k, d_output, P - k);
            }
            if (!job.projection) cells.take(row, 0, P, d_outputs + row * P);
        }
        if (job.projection) multiply(self, {d_outputs, rows, P}, *job.projection, cells);
        multiply(self, {d_gates, rows, 4 * C}, *job.state_gates,
                 ClippingSink{__builtin_inff(), job.hidden, nullptr, P}, step % 2);
        reset_texts(job, word, rows, C, P);
    }
}
