// Linear and highway layers.
#pragma once

#include "products.h"

// Adds the bias, if there is one, and writes `out` [rows, width].
struct LinearEpilogue {
    const float* bias;
    float* out;
    long width;

    void warm_cache(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, width - first);
        for (long row = 0; row < s.rows; row++)
            prefetch(out + (s.first_row + row) * width + first, count);
    }

    void finish(const Sums& s) const {
        const long first = s.panel * PANEL, count = minimum(PANEL, width - first);
        float* to = out + s.first_row * width + first;
        for (long k = 0; k < count; k += LANES) {
            const Floats offset = bias ? load(bias + first + k, count - k) : Floats{};
            for (long row = 0; row < s.rows; row++)
                store(to + row * width + k, s.at(row, k) + offset, count - k);
        }
    }
};

struct Highway {
    Weights gate, transform;  // [size, size], in one format
    const float *gate_bias, *transform_bias;
    long rows;
    const float* features;  // [rows, size]
    float* out;             // [rows, size]
    float* workspace;       // for `prepare_rows`
};

// Finishes a highway layer from the transform's sums. By then `out` holds the gate's sums.
struct HighwayEpilogue {
    const Highway& job;

    void warm_cache(const Sums& s) const {
        const long size = job.gate.outputs, count = minimum(PANEL, size - s.panel * PANEL);
        for (long row = 0; row < s.rows; row++) {
            const long at = (s.first_row + row) * size + s.panel * PANEL;
            prefetch(job.out + at, count), prefetch(job.features + at, count);
        }
    }

    void finish(const Sums& s) const {
        const long size = job.gate.outputs, first = s.panel * PANEL, count = size - first;
        for (long row = 0; row < s.rows; row++)
            for (long base = 0; base < minimum(PANEL, count); base += 4 * LANES) {
                const long at = (s.first_row + row) * size + first;
                Floats gates[4];
                EACH_OF(4) {
                    const long k = base + i * LANES;
                    gates[i] = load(job.out + at + k, count - k);
                }
                apply_sigmoid(gates);
                EACH_OF(4) {
                    const long k = base + i * LANES, valid = count - k;
                    Floats sum = s.at(row, k) + load(job.transform_bias + first + k, valid);
                    Floats carried = (1 - gates[i]) * load(job.features + at + k, valid);
                    store(job.out + at + k, gates[i] * maximum(sum, Floats{}) + carried, valid);
                }
            }
    }
};

inline void highway(Worker& worker, const Highway& job) {
    const long size = job.gate.outputs;
    const Rows rows =
        prepare_rows({job.features, job.rows, size, size, 1}, job.gate, job.workspace);
    multiply(worker, rows, job.gate, LinearEpilogue{job.gate_bias, job.out, size});
    multiply(worker, rows, job.transform, HighwayEpilogue{job});
}

// Writes the sum of the rows of `view`, which is a bias's gradient. The rows must be contiguous.
// Each is multiplied by its factor, unless `factors` is null.
inline void sum_rows(const View& view, const float* factors, float* out) {
    constexpr long WIDTH = 8 * LANES, RUN = 32;  // short runs keep the rounding error small
    parallel_for(ceil_div(view.columns, WIDTH), [&](long part) {
        const long first = part * WIDTH, count = view.columns - first;
        Floats totals[8] = {};
        for (long start = 0; start < view.rows; start += RUN) {
            Floats sums[8] = {};
            for (long row = start; row < minimum(start + RUN, view.rows); row++) {
                const float* from = view.data + row * view.row_stride + first;
                prefetch(from + 8 * view.row_stride, WIDTH);
                const float factor = factors ? factors[row] : 1;
                EACH_OF(8) sums[i] += factor * load(from + i * LANES, count - i * LANES);
            }
            EACH_OF(8) totals[i] += sums[i];
        }
        EACH_OF(8) store(out + first + i * LANES, totals[i], count - i * LANES);
    });
}
