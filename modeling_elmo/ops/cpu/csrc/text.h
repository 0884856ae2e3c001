// Both directions' stacks on one short text, where calling each layer from Python would take longer
// than its arithmetic.
#pragma once

#include "lstm.h"

struct TextLayer {
    Weights input_gates, state_gates, projection;  // whose lanes are null if there is none
    const float* bias;
    float cell_clip, projection_clip;
};

// L is the number of layers, C the cells' width and P the outputs'.
struct Text {
    const TextLayer* layers;  // [2, L]
    long depth, words, has_skips;
    const long* ones;      // [words]: the batch sizes
    const float* vectors;  // [words, P]
    float *hidden, *cell;  // [2, L, P] and [2, L, C], kept up to date
    float** results;       // layers 0 to L, each [words, 2 P]
    // Working memory, in the order of reading.
    float *inputs, *outputs;  // [words, P]
    float *gates, *shown, *room;
};

// Writes a direction's half of `result`, and the same as the next layer's inputs.
inline void pass_on(const Text& job, long direction, const float* from, bool adds, float* result) {
    const long P = job.layers->state_gates.inputs;
#pragma omp for schedule(static)
    for (long step = 0; step < job.words; step++) {
        const long word = direction ? job.words - 1 - step : step;
        const float* row = from + (from == job.vectors ? word : step) * P;
        float *input = job.inputs + step * P, *half = result + (2 * word + direction) * P;
        for (long k = 0; k < P; k += LANES) {
            Floats value = load(row + k, P - k);
            if (adds) value += load(input + k, P - k);
            store(input + k, value, P - k), store(half + k, value, P - k);
        }
    }
}

inline void read_text(Member& self, const Text& job) {
    const long C = job.layers->state_gates.outputs, P = job.layers->state_gates.inputs;
    for (long direction = 0; direction < 2; direction++) {
        pass_on(job, direction, job.vectors, false, job.results[0]);
        for (long depth = 0; depth < job.depth; depth++) {
            const long number = direction * job.depth + depth;
            const TextLayer& layer = job.layers[number];
            Lstm lstm = {&layer.state_gates, layer.projection.lanes ? &layer.projection : nullptr};
            lstm.cell_clip = layer.cell_clip, lstm.projection_clip = layer.projection_clip;
            lstm.steps = job.words, lstm.batch_sizes = job.ones;
            lstm.gates = {job.gates, job.words};
            lstm.hidden = job.hidden + number * P, lstm.cell = job.cell + number * C;
            lstm.outputs = job.outputs, lstm.shown = job.shown, lstm.room = job.room;
            const View inputs = {job.inputs, job.words, P, P, 1};
            lstm_forward(self, lstm, {layer.input_gates, layer.bias, inputs});
            pass_on(job, direction, job.outputs, job.has_skips && depth, job.results[depth + 1]);
        }
    }
}
