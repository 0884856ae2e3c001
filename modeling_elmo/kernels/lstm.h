// An LSTM layer's loop over the steps, and the loop back over them for its gradients.
#pragma once

#include "products.h"

// Words are packed step by step, the longest text first. C is the cells' width and P the outputs'.
struct Lstm {
    const Weights *state_gates, *projection;  // both transposed for the gradients; perhaps no projection
    float cell_clip, projection_clip;         // infinite for none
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
};

// Rows lie too far apart for the processor to see the next ones coming.
constexpr long ROWS_AHEAD = 3;

inline void lstm_forward(const Lstm& job) {
    const long C = job.state_gates->outputs, P = job.state_gates->inputs;
    for (long step = 0, word = 0; step < job.steps; word += job.batch_sizes[step++]) {
        const long rows = job.batch_sizes[step];
        float* outputs = job.outputs + word * P;
        float* shown = !job.projection ? outputs : job.shown + (job.cells_before ? word * C : 0);

        multiply({job.hidden, rows, P, P, 1}, *job.state_gates, job.room, step % 2, [&](Sums s) {
            float* gates = job.gates + job.gate_rows[word + s.row] * 4 * C + s.output;
            long later = job.gate_rows[word + smaller(s.row + ROWS_AHEAD, rows - 1)];
            Floats opened[4];
            UNROLLED for (int gate = 0; gate < 4; gate++) {
                __builtin_prefetch(job.gates + (later * 4 + gate) * C + s.output);
                Floats sum = s[gate] + load(gates + gate * C, s.count);
                opened[gate] = gate == 2 ? tanh(sum) : sigmoid(sum);
            }
            auto [write, forget, candidate, show] = opened;
            const long at = s.row * C + s.output;
            __builtin_prefetch(job.cell + at + ROWS_AHEAD * C);
            __builtin_prefetch(shown + at + ROWS_AHEAD * C);
            Floats before = load(job.cell + at, s.count);
            Floats cell = clip(forget * before + write * candidate, job.cell_clip);
            store(job.cell + at, cell, s.count);
            store(shown + at, show * tanh(cell), s.count);
            if (job.cells_before) {
                store(job.cells_before + word * C + at, before, s.count);
                UNROLLED for (int gate = 0; gate < 4; gate++)
                    store(gates + gate * C, opened[gate], s.count);
            }
        });

        if (job.projection) {
            multiply({shown, rows, C, C, 1}, *job.projection, job.room, step % 2, [&](Sums s) {
                Floats output = clip(s[0], job.projection_clip);
                store(outputs + s.row * P + s.output, output, s.count);
                store(job.hidden + s.row * P + s.output, output, s.count);
            });
        } else {
#pragma omp for schedule(static)
            for (long row = 0; row < rows; row++) memcpy(job.hidden + row * P, outputs + row * P, 4 * P);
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

        auto through_cell = [&](long row, long output, long count, Floats d_shown) {
            const long at = row * C + output, gates_at = row * 4 * C + output;
            Floats opened[4];
            UNROLLED for (int gate = 0; gate < 4; gate++) {
                const float* from = job.gates + word * 4 * C + gates_at + gate * C;
                __builtin_prefetch(from + ROWS_AHEAD * 4 * C);
                __builtin_prefetch(d_gates + gates_at + gate * C + ROWS_AHEAD * 4 * C);
                opened[gate] = load(from, count);
            }
            auto [write, forget, candidate, show] = opened;
            __builtin_prefetch(job.cells_before + word * C + at + ROWS_AHEAD * C);
            Floats before = load(job.cells_before + word * C + at, count);
            Floats cell = forget * before + write * candidate;
            Floats squashed = tanh(clip(cell, job.cell_clip));
            Floats d_cell = load(job.cell + at, count) + d_shown * show * (1 - squashed * squashed);
            d_cell = magnitude(cell) > job.cell_clip ? Floats{} : d_cell;
            store(job.cell + at, d_cell * forget, count);
            store(d_gates + gates_at, d_cell * candidate * write * (1 - write), count);
            store(d_gates + gates_at + C, d_cell * before * forget * (1 - forget), count);
            store(d_gates + gates_at + 2 * C, d_cell * write * (1 - candidate * candidate), count);
            store(d_gates + gates_at + 3 * C, d_shown * squashed * show * (1 - show), count);
        };

#pragma omp for schedule(static)
        for (long row = 0; row < rows; row++)
            for (long output = 0; output < P; output += LANES) {
                const long at = row * P + output, count = P - output;
                Floats d_output = load(d_outputs + at, count) + load(job.hidden + at, count);
                if (!job.projection) {
                    through_cell(row, output, count, d_output);
                    continue;
                }
                Floats size = magnitude(load(job.outputs + word * P + at, count));
                store(d_outputs + at, size >= job.projection_clip ? Floats{} : d_output, count);
            }
        if (job.projection)
            multiply({d_outputs, rows, P, P, 1}, *job.projection, job.room, step % 2,
                     [&](Sums s) { through_cell(s.row, s.output, s.count, s[0]); });
        multiply({d_gates, rows, 4 * C, 4 * C, 1}, *job.state_gates, job.room, step % 2,
                 [&](Sums s) { store(job.hidden + s.row * P + s.output, s[0], s.count); });
    }
}
