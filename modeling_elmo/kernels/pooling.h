// The character CNN's filters of one width, and each one's maximum over a word.
#pragma once

#include "products.h"

// Words lie end to end, so a window is consecutive numbers and needs no copy.
struct Pooling {
    const Weights* filters;   // [count, width * size]: packed, or in place for the gradients
    const float* characters;  // [all words' characters, size]
    long size, words;
    const long* starts;   // [words + 1]: in characters
    const long* windows;  // [words]: the most that can differ
    float* maxima;        // [words, count], or their gradient
    int32_t* places;      // like `maxima`: the window that gave each
    float *d_characters, *d_filters;  // zero at the start
};

inline void pool_forward(const Pooling& job) {
    const Weights& filters = *job.filters;
    const long width = filters.inputs / job.size, count = filters.outputs;
    alignas(64) float sums[BLOCK_ROWS * PANEL];
#pragma omp for schedule(static, 4)
    for (long word = 0; word < job.words; word++) {
        const long start = job.starts[word], length = job.starts[word + 1] - start;
        const long windows = smaller(job.windows[word], length - width + 1);
        const Rows rows = {job.characters + start * job.size, windows, job.size, nullptr};
        for (long panel = 0; panel < filters.panels(); panel++)
            for (long first = 0; first < windows; first += BLOCK_ROWS) {
                const long some = smaller(BLOCK_ROWS, windows - first);
                const Block block = {first, some, 0, panel, filters.lanes};
                multiply_block(rows, filters, block, sums);
                for (long lane = 0; lane < smaller(PANEL, count - panel * PANEL); lane += LANES) {
                    const long filter = panel * PANEL + lane, at = word * count + filter;
                    const long real = count - filter;
                    Floats best = first ? load(job.maxima + at, real) : load(sums + lane);
                    Ints place = first ? (Ints)load(job.places + at, real) : Ints{};
                    for (long row = 0; row < block.rows; row++) {
                        Floats sum = load(sums + row * PANEL + lane);
                        place = sum > best ? Ints{} + int32_t(first + row) : place;
                        best = larger(best, sum);
                    }
                    store(job.maxima + at, best, real);
                    store((float*)job.places + at, (Floats)place, real);
                }
            }
    }
}

INLINE void add_scaled(float* to, float scale, const float* from, long count) {
    for (long k = 0; k < count; k += LANES)
        store(to + k, load(to + k, count - k) + scale * load(from + k, count - k), count - k);
}

// Only the window that gave a maximum has a gradient, which is far less work than in a convolution.
inline void pool_backward(const Pooling& job) {
    const long inputs = job.filters->inputs, count = job.filters->outputs;
    auto window = [&](long word, long filter) {
        return (job.starts[word] + job.places[word * count + filter]) * job.size;
    };
#pragma omp for schedule(static) nowait
    for (long word = 0; word < job.words; word++)
        for (long filter = 0; filter < count; filter++)
            add_scaled(job.d_characters + window(word, filter), job.maxima[word * count + filter],
                       job.filters->lanes + filter * inputs, inputs);
#pragma omp for schedule(static)
    for (long first = 0; first < count; first += 16)
        for (long word = 0; word < job.words; word++)
            for (long filter = first; filter < smaller(first + 16, count); filter++)
                add_scaled(job.d_filters + filter * inputs, job.maxima[word * count + filter],
                           job.characters + window(word, filter), inputs);
}
