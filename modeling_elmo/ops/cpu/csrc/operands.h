// The two operands of a product `rows @ weights.T`, packed and quantized as `tiles.h` reads them.
#pragma once

#include "threads.h"
#include "vectors.h"

// IN_PLACE is float32 as PyTorch holds it. The others are packed copies.
enum Format : long { IN_PLACE, FP32, BF16, INT8 };

// Weights are used one block at a time, which stays in the L2 cache. A block is a panel of outputs
// by a chunk of inputs. A panel is one or more strips, each as wide as the registers allow.
constexpr int PANEL = 64, LONGEST_CHUNK = 512;
constexpr int STRIP = STRIP_VECTORS * LANES;

struct View {  // float32 [rows, columns]
    const float* data;
    long rows, columns, row_stride, column_stride;
};

// A weight matrix, packed as [panels, chunks, strips, depth, STRIP] four-byte lanes. In an LSTM
// each of the four gates is a group. A panel holds the same few outputs of every group, so that one
// tile computes all four gates of its cells.
struct Weights {
    Format format;
    long groups, outputs, inputs;  // outputs of each group
    float* data;
    float* scales;  // [panels, chunks, 2, PANEL], for int8: each output's scale and zero point
    long has_one_pass;  // see `passes`

    long span() const { return groups == 1 ? PANEL : PANEL / 4; }  // columns for each group
    long panels() const { return ceil_div(outputs, span()); }
    // Returns the inputs in a chunk. Each chunk is summed, and in int8 scaled, by itself. Long rows
    // accumulate the most error, so they get shorter chunks.
    long chunk() const {
        if (format == IN_PLACE) return 2 * LONGEST_CHUNK;  // its sum is spread over the lanes
        const bool is_halved = (format == FP32 || format == INT8) && inputs > LONGEST_CHUNK;
        return is_halved ? LONGEST_CHUNK / 2 : LONGEST_CHUNK;
    }
    long chunks() const { return ceil_div(inputs, chunk()); }
    // A lane is four bytes, which hold one, two or four consecutive inputs.
    long lanes_for(long count) const {
        return format == INT8 ? (count + 3) >> 2 : format == BF16 ? (count + 1) >> 1 : count;
    }
    long depth() const { return lanes_for(inputs); }
    // Seven bits are too few for an LSTM's projection, whose terms largely cancel. So a second pass
    // multiplies the quantization error of its rows. A transformer's layers do well without it.
    long passes() const {
        if (has_one_pass) return 1;
        return format == INT8 && ROW_LIMIT < 127 && inputs >= groups * outputs ? 2 : 1;
    }
    // These map a panel's column to an output of its group, and to a row of the unpacked matrix.
    long output_of(long panel, long column) const {
        return panel * span() + (column & (span() - 1));
    }
    long row_of(long panel, long column) const {
        return (groups == 1 ? 0 : column / (PANEL / 4) * outputs) + output_of(panel, column);
    }
    float* scales_of(long panel, long chunk) const {
        return scales + (panel * chunks() + chunk) * 2 * PANEL;
    }
    float* packed_panel(long panel) const { return data + panel * PANEL * depth(); }
};

// Each chunk of an int8 row has its own scale, so no row depends on another.
struct RowScale {
    float scale;
    float sum;  // of the quantized values, to correct for the weights' zero point
};

struct Rows {
    const float* data;
    long count, stride;
    const RowScale* scales;  // [count, chunks], for int8. A second pass's rows follow the first's.
};

// This writes whole registers, so `to` needs spare space after the `count` numbers.
inline void round_to_bf16(const float* from, long count, char* to) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
    for (long k = 0; k < count; k += LANES) {
        Floats x = load(from + k, count - k);
        Bits bits = (Bits)x, even = bits + 0x7fff + (bits >> 16 & 1);
        Halves halves = __builtin_convertvector((x == x ? even : bits) >> 16, Halves);
        memcpy(to + 2 * k, &halves, sizeof halves);
    }
}

// Returns the largest `measure(x)`, but at least a tiny positive number. Floats are compared as
// integers, which keeps the order of positive ones and propagates a NaN.
template <class Measure>
INLINE float max_of(const float* from, long count, Measure measure) {
    Ints peaks = (Ints)broadcast(1e-30f);
    for (long k = 0; k < count; k += LANES) {
        const Ints size = (Ints)measure(load(from + k, count - k));
        peaks = size > peaks ? size : peaks;
    }
    const int32_t largest = largest_lane(peaks);
    float peak;
    memcpy(&peak, &largest, 4);
    return peak;
}

// Writes the lowest byte of each `round(x * factor) + zero_point`, and returns their signed sum.
INLINE int32_t quantize_bytes(const float* from, long count, float factor, float zero_point,
                              char* to) {
    Ints sums = {};
    for (long k = 0; k < count; k += LANES) {
        const Floats shifted = load(from + k, count - k) * factor + (ROUNDER + zero_point);
        const Ints quantized = (Ints)((Bits)shifted << 24) >> 24;
        store_bytes(to + k, quantized);
        sums += quantized;
    }
    return sum_of_lanes(sums);
}

inline RowScale convert_row(Format format, const float* from, long count, float* to) {
    if (format == INT8) {
        const float peak = max_of(from, count, [](Floats x) { return absolute(x); });
        const float sum = quantize_bytes(from, count, ROW_LIMIT / peak, 0, (char*)to);
        return {peak / ROW_LIMIT, sum};
    }
    format == BF16 ? round_to_bf16(from, count, (char*)to) : (void)memcpy(to, from, 4 * count);
    return {};
}

// Weights are quantized asymmetrically, over the range from their lowest value to their highest.
inline void quantize_weights(const float* from, long count, float* to, float* scale,
                             float* zero_point) {
    const float above = max_of(from, count, [](Floats x) { return x; });
    const float below = max_of(from, count, [](Floats x) { return -x; });
    const float factor = 254 / (above + below);  // one level is spare, to round the zero point
    *scale = (above + below) / 254;
    *zero_point = LOWEST_WEIGHT + __builtin_ceilf(below * factor - 0.25f);
    quantize_bytes(from, count, factor, *zero_point, (char*)to);
}

// Returns part of a row as contiguous floats: the row's own memory, or else a copy in `buffer`.
INLINE const float* chunk_of(const View& view, long row, long first, long count, float* buffer) {
    const float* from = view.data + row * view.row_stride + first * view.column_stride;
    if (view.column_stride == 1) return from;
    for (long k = 0; k < count; k++) buffer[k] = from[k * view.column_stride];
    return buffer;
}

// Transposes up to LANES rows of `count` numbers into `count` rows of LANES numbers. Missing rows
// are read as zeros.
inline void transpose_rows(const float* from, long from_stride, long rows, long count, float* to,
                           long to_stride) {
    for (long k = 0; k < count; k += LANES) {
        Floats square[LANES];
        EACH_OF(LANES) square[i] = load(from + i * from_stride + k, i < rows ? count - k : 0);
        transpose(square);
        EACH_OF(LANES) {
            if (k + i >= count) break;
            store(to + (k + i) * to_stride, square[i]);
        }
    }
}

// The stride includes a spare cache line, which keeps rows from competing for the same cache sets.
inline long row_stride(const Weights& weights) {
    return CACHE_LINE * (ceil_div(weights.depth(), CACHE_LINE) + 1);
}

// Returns how many floats of workspace `prepare_rows` needs for each row and its scales.
inline long row_workspace(const Weights& weights) {
    return weights.passes() * (row_stride(weights) + 2 * weights.chunks());
}

// Does the work of `prepare_rows` for column-major float32.
inline Rows prepare_transposed(const View& view, long stride, float* workspace) {
    parallel_for(ceil_div(view.rows, PANEL), [&](long block) {
        for (long k = 0, row = block * PANEL; k < view.columns; k += LANES) {
            const float* from = view.data + row + k * view.column_stride;
            const long rows = minimum(PANEL, view.rows - row);
            EACH_OF(LANES) prefetch(from + (LANES + i) * view.column_stride, rows);
            transpose_rows(from, view.column_stride, view.columns - k, rows,
                           workspace + row * stride + k, stride);
        }
    });
    return {workspace, view.rows, stride, nullptr};
}

// Converts `view` to the weights' format, in `workspace`. Row-major float32 is used as it is, and
// needs no workspace. All threads call this together.
inline Rows prepare_rows(const View& view, const Weights& weights, float* workspace) {
    if (weights.format <= FP32 && view.column_stride == 1)
        return {view.data, view.rows, view.row_stride, nullptr};
    const long size = minimum(weights.chunk(), LONGEST_CHUNK), stride = row_stride(weights);
    const long chunks = ceil_div(view.columns, size);
    if (weights.format <= FP32 && view.row_stride == 1)
        return prepare_transposed(view, stride, workspace);
    const long passes = weights.passes();
    RowScale* scales = (RowScale*)(workspace + passes * view.rows * stride);
    parallel_for(chunks * view.rows, [&](long job) {
        const long chunk = chunks == 1 ? 0 : job / view.rows, row = job - chunk * view.rows;
        const long first = chunk * size, count = minimum(size, view.columns - first);
        float buffer[LONGEST_CHUNK], *to = workspace + row * stride + weights.lanes_for(first);
        const float* from = chunk_of(view, row, first, count, buffer);
        if (view.column_stride == 1) prefetch(from + 2 * view.row_stride, count);
        RowScale* scale = scales + row * chunks + chunk;
        *scale = convert_row(weights.format, from, count, to);
        if (passes == 1) return;
#pragma omp simd
        for (long k = 0; k < count; k++) buffer[k] = from[k] - scale->scale * ((int8_t*)to)[k];
        to += view.rows * stride;
        scale[view.rows * chunks] = convert_row(INT8, buffer, count, to);
    });
    return {workspace, view.rows, stride, scales};
}

// Fills one chunk of one panel of `weights` from `source` [groups * outputs, inputs].
inline void pack_block(const View& source, const Weights& weights, long panel, long chunk) {
    const long first = chunk * weights.chunk();
    const long count = minimum(weights.chunk(), weights.inputs - first);
    const long depth = weights.lanes_for(count);
    float* block = weights.packed_panel(panel) + PANEL * weights.lanes_for(first);
    auto column_at = [&](long base) { return block + base / STRIP * STRIP * depth + base % STRIP; };
    auto valid_from = [&](long base) { return weights.outputs - weights.output_of(panel, base); };

    if (weights.format == FP32 && source.row_stride == 1) {  // a transpose is already in order
        for (long k = 0; k < count; k++)
            UNROLLED for (long base = 0; base < PANEL; base += LANES) {
                const float* from =
                    source.data + weights.row_of(panel, base) + (first + k) * source.column_stride;
                prefetch(from + 16 * source.column_stride);
                store(column_at(base) + k * STRIP, load(from, valid_from(base)));
            }
        return;
    }
    for (long base = 0; base < PANEL; base += LANES) {
        const long row = weights.row_of(panel, base), valid = valid_from(base);
        if (weights.format == FP32 && source.column_stride == 1) {
            const float* from = source.data + row * source.row_stride + first;
            transpose_rows(from, source.row_stride, valid, count, column_at(base), STRIP);
            continue;
        }
        constexpr long STRIDE = LONGEST_CHUNK + CACHE_LINE;
        float rounded[LANES * STRIDE], buffer[LONGEST_CHUNK];
        float scales[LANES] = {}, zero_points[LANES] = {};
        for (long i = 0; i < minimum(LANES, valid); i++) {
            const float* from = chunk_of(source, row + i, first, count, buffer);
            float* to = rounded + i * STRIDE;
            if (weights.format == INT8)
                quantize_weights(from, count, to, scales + i, zero_points + i);
            else
                convert_row(weights.format, from, count, to);
        }
        transpose_rows(rounded, STRIDE, valid, depth, column_at(base), STRIP);
        if (weights.format == INT8) {
            float* to = weights.scales_of(panel, chunk) + base;
            store(to, load(scales)), store(to + PANEL, load(zero_points));
        }
    }
}

// Packs `source` into `weights`. All threads call this together.
inline void pack(const View& source, const Weights& weights) {
    const long chunks = weights.chunks();
    parallel_for(weights.panels() * chunks,
                 [&](long block) { pack_block(source, weights, block / chunks, block % chunks); });
}
