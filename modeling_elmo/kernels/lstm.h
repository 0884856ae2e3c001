// An LSTM layer's loop over the steps, and the loop back over them for its gradients.
#pragma once

#include "products.h"

// Words are packed step by step, the longest text first. C is the cells' width and P the outputs'.
struct Lstm {
    const Weights* state_gates;        // transposed for the gradients
    const Weights* projection;         // likewise, or null
    float cell_clip, projection_clip;  // infinite for none
    long steps;
    const long* batch_sizes;  // [steps]
    float* hidden;            // [texts, P]: each text's state, or its gradient, kept up to date
    float* cell;              // [texts, C]: likewise
    float* outputs;           // [words, P]
    float* gates;             // [rows, 4 C]: the input's share. Training leaves the opened gates.
    const long* gate_rows;    // [words]: each word's row in `gates`
    float* shown;             // [texts, C], or in training [words, C]: what is projected
    float* cells_before;      // [words, C] in training, or else null
    float* d_outputs;         // [words, P], overwritten with the gradient before the clip
    float* d_gates;           // [words, 4 C]
    float* room;              // for `prepare`
    const bool* resets;       // [words]: where the state is zero just before the word, or null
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

// Rows lie too far apart for the processor to see the next ones coming.
constexpr long ROWS_AHEAD = 3;

// One text's cells under `sums`, which are the state's share of their gates.
INLINE void update_cells(const Lstm& job, long word, long later_word, const Sums& sums,
                         float* shown) {
    const long C = job.state_gates->outputs, count = sums.count;
    float* gates = job.gates + job.gate_rows[word] * 4 * C + sums.output;
    const float* later_gates = job.gates + job.gate_rows[later_word] * 4 * C + sums.output;
    float* cells = job.cell + sums.row * C + sums.output;
    shown += sums.row * C + sums.output;
    for (long first = 0; first < count; first += 4 * LANES) {
        Floats updated[4], shows[4];
        UNROLLED for (int part = 0; part < 4; part++) {
            const long k = first + part * LANES;
            Floats opened[4];
            EACH_OF_FOUR __builtin_prefetch(later_gates + i * C + k);
            __builtin_prefetch(cells + k + ROWS_AHEAD * C);
            __builtin_prefetch(shown + k + ROWS_AHEAD * C);
            EACH_OF_FOUR opened[i] = sums.at(k, i) + load(gates + i * C + k, count - k);
            open_gates(opened);
            auto [write, forget, candidate, show] = opened;
            Floats before = load(cells + k, count - k);
            updated[part] = clip(forget * before + write * candidate, job.cell_clip);
            shows[part] = show;
            store(cells + k, updated[part], count - k);
            if (job.cells_before) {
                store(job.cells_before + word * C + sums.output + k, before, count - k);
                EACH_OF_FOUR store(gates + i * C + k, opened[i], count - k);
            }
        }
        tanh_of_four(updated);
        EACH_OF_FOUR {
            const long k = first + i * LANES;
            store(shown + k, shows[i] * updated[i], count - k);
        }
    }
}

inline void lstm_forward(const Lstm& job) {
    const long C = job.state_gates->outputs, P = job.state_gates->inputs;
    for (long step = 0, word = 0; step < job.steps; word += job.batch_sizes[step++]) {
        const long rows = job.batch_sizes[step];
        float* outputs = job.outputs + word * P;
        float* shown = !job.projection ? outputs : job.shown + (job.cells_before ? word * C : 0);
        reset_texts(job, word, rows, C, P);
        multiply({job.hidden, rows, P, P, 1}, *job.state_gates, job.room, [&](Sums s) {
            update_cells(job, word + s.row, word + smaller(s.row + ROWS_AHEAD, rows - 1), s, shown);
        });
        if (job.projection) {
            multiply({shown, rows, C, C, 1}, *job.projection, job.room, [&](Sums s) {
                for (long k = 0, at = s.row * P + s.output; k < s.count; k += LANES) {
                    Floats output = clip(s.at(k), job.projection_clip);
                    store(outputs + at + k, output, s.count - k);
                    store(job.hidden + at + k, output, s.count - k);
                }
            });
        } else {
#pragma omp for schedule(static)
            for (long row = 0; row < rows; row++)
                memcpy(job.hidden + row * P, outputs + row * P, 4 * P);
        }
    }
}

// From the gradient of what some of one text's cells show, to those of their gates and their past.
INLINE void cell_gradients(const Lstm& job, long word, const Sums& d_shown) {
    const long C = job.state_gates->inputs / 4, count = d_shown.count;
    const float* gates = job.gates + word * 4 * C + d_shown.output;
    const float* befores = job.cells_before + word * C + d_shown.output;
    float* d_gates = job.d_gates + word * 4 * C + d_shown.output;
    float* d_cells = job.cell + d_shown.row * C + d_shown.output;
    for (long first = 0; first < count; first += 4 * LANES) {
        Floats opened[4][4], before[4], cell[4], squashed[4];
        UNROLLED for (int part = 0; part < 4; part++) {
            const long k = first + part * LANES;
            EACH_OF_FOUR __builtin_prefetch(gates + i * C + k + ROWS_AHEAD * 4 * C);
            EACH_OF_FOUR __builtin_prefetch(d_gates + i * C + k + ROWS_AHEAD * 4 * C);
            __builtin_prefetch(befores + k + ROWS_AHEAD * C);
            EACH_OF_FOUR opened[part][i] = load(gates + i * C + k, count - k);
            auto [write, forget, candidate, show] = opened[part];
            before[part] = load(befores + k, count - k);
            cell[part] = forget * before[part] + write * candidate;
            squashed[part] = clip(cell[part], job.cell_clip);
        }
        tanh_of_four(squashed);
        EACH_OF_FOUR {
            const long k = first + i * LANES, real = count - k;
            auto [write, forget, candidate, show] = opened[i];
            Floats d_squashed = load(d_shown.first + k, real) * show;
            Floats d_cell = load(d_cells + k, real) + d_squashed * (1 - squashed[i] * squashed[i]);
            d_cell = magnitude(cell[i]) > job.cell_clip ? Floats{} : d_cell;
            store(d_cells + k, d_cell * forget, real);
            store(d_gates + k, d_cell * candidate * write * (1 - write), real);
            store(d_gates + k + C, d_cell * before[i] * forget * (1 - forget), real);
            store(d_gates + k + 2 * C, d_cell * write * (1 - candidate * candidate), real);
            store(d_gates + k + 3 * C, d_squashed * squashed[i] * (1 - show), real);
        }
    }
}

inline void lstm_backward(const Lstm& job) {
    const long C = job.state_gates->inputs / 4, P = job.state_gates->outputs;
    long word = 0;
    for (long step = 0; step < job.steps; step++) word += job.batch_sizes[step];
    for (long step = job.steps - 1; step >= 0; step--) {
        const long rows = job.batch_sizes[step];
        word -= rows;
        float *d_outputs = job.d_outputs + word * P, *d_gates = job.d_gates + word * 4 * C;
#pragma omp for schedule(static)
        for (long row = 0; row < rows; row++) {
            for (long k = 0, at = row * P; k < P; k += LANES) {
                Floats d_output = load(d_outputs + at + k, P - k);
                d_output += load(job.hidden + at + k, P - k);
                Floats size = magnitude(load(job.outputs + word * P + at + k, P - k));
                if (job.projection) d_output = size >= job.projection_clip ? Floats{} : d_output;
                store(d_outputs + at + k, d_output, P - k);
            }
            if (!job.projection) cell_gradients(job, word + row, {row, 0, P, d_outputs + row * P});
        }
        if (job.projection)
            multiply({d_outputs, rows, P, P, 1}, *job.projection, job.room,
                     [&](Sums s) { cell_gradients(job, word + s.row, s); });
        multiply({d_gates, rows, 4 * C, 4 * C, 1}, *job.state_gates, job.room, [&](Sums s) {
            memcpy(job.hidden + s.row * P + s.output, s.first, 4 * s.count);
        });
        reset_texts(job, word, rows, C, P);
    }
}
