// Runs both directions' layers on one short text, for which calling each layer from Python would
// take longer than the arithmetic.
#pragma once

#include "lstm.h"

struct TextLayer {
    Weights input_gates, state_gates, projection;  // without a projection, its data is null
    const float* bias;
    float cell_clip, projection_clip;
};

// L is the number of layers, C the cell size and P the projection size.
struct Text {
    const TextLayer* layers;  // [2, L]
    long depth, words, has_skips;
    const long* ones;      // [words]: the batch sizes
    const float* vectors;  // [words, P]
    float *hidden, *cell;  // [2, L, P] and [2, L, C], kept up to date
    float** results;       // layers 0 to L, each [words, 2 P]
    // The rest is workspace, with the words in the order in which the current direction reads them.
    float *inputs, *outputs;  // [words, P]
    float *gates, *cell_outputs, *workspace;
};

// Writes `from` to this direction's half of `result` and to the next layer's inputs. With
// `add_skip`, the current inputs are first added to it as a skip connection.
inline void write_layer(const Text& job, long direction, const float* from, bool add_skip,
                        float* result) {
    const long P = job.layers->state_gates.inputs;
    parallel_for(job.words, [&](long step) {
        const long word = direction ? job.words - 1 - step : step;
        const float* row = from + (from == job.vectors ? word : step) * P;
        float *input = job.inputs + step * P, *half = result + (2 * word + direction) * P;
        for (long k = 0; k < P; k += LANES) {
            Floats value = load(row + k, P - k);
            if (add_skip) value += load(input + k, P - k);
            store(input + k, value, P - k), store(half + k, value, P - k);
        }
    });
}

inline void read_text(Worker& worker, const Text& job) {
    const long C = job.layers->state_gates.outputs, P = job.layers->state_gates.inputs;
    for (long direction = 0; direction < 2; direction++) {
        write_layer(job, direction, job.vectors, false, job.results[0]);
        for (long depth = 0; depth < job.depth; depth++) {
            const long number = direction * job.depth + depth;
            const TextLayer& layer = job.layers[number];
            Lstm lstm = {&layer.state_gates, layer.projection.data ? &layer.projection : nullptr};
            lstm.cell_clip = layer.cell_clip, lstm.projection_clip = layer.projection_clip;
            lstm.steps = job.words, lstm.batch_sizes = job.ones;
            lstm.gates = {job.gates, job.words};
            lstm.hidden = job.hidden + number * P, lstm.cell = job.cell + number * C;
            lstm.outputs = job.outputs, lstm.cell_outputs = job.cell_outputs;
            lstm.workspace = job.workspace;
            const View inputs = {job.inputs, job.words, P, P, 1};
            lstm_forward(worker, lstm, {layer.input_gates, layer.bias, inputs});
            write_layer(job, direction, job.outputs, job.has_skips && depth,
                        job.results[depth + 1]);
        }
    }
}
