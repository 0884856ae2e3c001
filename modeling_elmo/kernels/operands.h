// The two sides of a product `rows @ weights.T`, in the forms that the tiles read.
#pragma once

#include "vectors.h"

// IN_PLACE is float32 as PyTorch holds it. The others are packed copies.
enum Format : long { IN_PLACE, FP32, BF16, INT8 };

// Weights are used a block at a time, which stays in the second-level cache: a panel of outputs by
// a chunk of inputs. A panel is one or more strips, each as wide as the registers allow.
constexpr int PANEL = 64, CHUNK = 512;
constexpr int STRIP_VECTORS = LANES / 4, STRIP = STRIP_VECTORS * LANES;

// Without VNNI, pairs of products are added in 16 bits, which only 7-bit rows cannot overflow.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr float ROW_LIMIT = 127;
#else
constexpr float ROW_LIMIT = 63;
#endif
// The instructions want one side unsigned, so this is added to every int8 weight.
constexpr int WEIGHT_OFFSET = 128;

// A lane is four bytes, which hold this many consecutive inputs.
INLINE long per_lane(Format format) { return format == INT8 ? 4 : format == BF16 ? 2 : 1; }

struct View {  // float32 [rows, columns]
    const float* data;
    long rows, columns, row_stride, column_stride;
};

// Packed as [groups, panels, chunks, strips, depth, STRIP] lanes. A group is one of the four gates.
struct Weights {
    Format format;
    long groups, outputs, inputs;  // outputs of each group
    float* lanes;
    float* scales;  // [groups, panels, chunks, PANEL], for int8

    long panels() const { return blocks_of(outputs, PANEL); }
    long chunks() const { return blocks_of(inputs, CHUNK); }
    long depth() const { return blocks_of(inputs, per_lane(format)); }
    // Seven bits are too few for an LSTM's projection, whose terms largely cancel. So what rounding
    // leaves of its rows is multiplied too.
    long passes() const {
        return format == INT8 && ROW_LIMIT < 127 && inputs >= groups * outputs ? 2 : 1;
    }
    float* panel(long group, long index) const {
        return lanes + (group * panels() + index) * PANEL * depth();
    }
    float* panel_scales(long group, long index, long chunk) const {
        return scales + ((group * panels() + index) * chunks() + chunk) * PANEL;
    }
};

// Each chunk of an int8 row has its own scale, so no row depends on another.
struct RowScale {
    float scale;
    int32_t excess;  // what WEIGHT_OFFSET adds to every sum
};

struct Rows {
    const float* lanes;
    long count, stride;
    const RowScale* scales;  // [count, chunks], for int8. A second pass's rows follow the first's.
};

// Rounds one chunk of `count` numbers to whole lanes of `format`.
inline RowScale round_chunk(Format format, const float* from, long count, float limit, float* to) {
    long bytes = 4 * blocks_of(count, per_lane(format));
    char rounded[2 * CHUNK];
    RowScale result = {1, 0};
    if (format == BF16) {
        typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
        for (long k = 0; k < count; k += LANES) {
            Floats x = load(from + k, count - k);
            Bits bits = (Bits)x, even = bits + 0x7fff + (bits >> 16 & 1);
            Halves halves = __builtin_convertvector((x == x ? even : bits) >> 16, Halves);
            memcpy(rounded + 2 * k, &halves, sizeof halves);
        }
    } else if (format == INT8) {
        typedef int8_t Bytes __attribute__((vector_size(LANES)));
        // As whole numbers, magnitudes keep their order and a NaN is the largest, so it is kept.
        Ints peaks = (Ints)filled(1e-30f);
        for (long k = 0; k < count; k += LANES) {
            Ints size = (Ints)magnitude(load(from + k, count - k));
            peaks = size > peaks ? size : peaks;
        }
        int32_t largest = 0;
        UNROLLED for (int i = 0; i < LANES; i++) largest = peaks[i] > largest ? peaks[i] : largest;
        float peak;
        memcpy(&peak, &largest, 4);
        Ints sums = {};
        for (long k = 0; k < count; k += LANES) {
            Floats shifted = load(from + k, count - k) * (limit / peak) + ROUNDER;
            Ints whole = (Ints)((Bits)shifted << 24) >> 24;
            Bytes narrow = __builtin_convertvector(whole, Bytes);
            memcpy(rounded + k, &narrow, sizeof narrow);
            sums += whole;
        }
        result.scale = peak / limit;
        for (int i = 0; i < LANES; i++) result.excess += WEIGHT_OFFSET * sums[i];
    }
    memcpy(to, format <= FP32 ? (const void*)from : rounded, bytes);
    return result;
}

// Part of a row, side by side in memory: the row itself, or else a copy in `spare`.
INLINE const float* chunk_of(const View& view, long row, long first, long count, float* spare) {
    const float* from = view.data + row * view.row_stride + first * view.column_stride;
    if (view.column_stride == 1) return from;
    for (long k = 0; k < count; k++) spare[k] = from[k * view.column_stride];
    return spare;
}

// With a spare cache line, which keeps rows from competing for the same cache sets.
inline long row_stride(const Weights& weights) { return 16 * (blocks_of(weights.depth(), 16) + 1); }

// The floats of room that `prepare` needs for each row, with its scales.
inline long row_room(const Weights& weights) {
    return weights.passes() * (row_stride(weights) + 2 * weights.chunks());
}

// All threads call this together.
inline Rows prepare(const View& view, const Weights& weights, float* room) {
    if (weights.format <= FP32 && view.column_stride == 1)
        return {view.data, view.rows, view.row_stride, nullptr};
    long chunks = weights.chunks(), stride = row_stride(weights);
    RowScale* scales = (RowScale*)(room + weights.passes() * view.rows * stride);
#pragma omp for collapse(2) schedule(static)
    for (long chunk = 0; chunk < chunks; chunk++)
        for (long row = 0; row < view.rows; row++) {
            long first = chunk * CHUNK, count = smaller(CHUNK, view.columns - first);
            float spare[CHUNK], *to = room + row * stride + first / per_lane(weights.format);
            const float* from = chunk_of(view, row, first, count, spare);
            RowScale* scale = scales + row * chunks + chunk;
            *scale = round_chunk(weights.format, from, count, ROW_LIMIT, to);
            if (weights.passes() == 1) continue;
#pragma omp simd
            for (long k = 0; k < count; k++) spare[k] = from[k] - scale->scale * ((int8_t*)to)[k];
            to += view.rows * stride;
            scale[view.rows * chunks] = round_chunk(INT8, spare, count, ROW_LIMIT, to);
        }
    return {room, view.rows, stride, scales};
}

// Fills one panel of `weights` from `source` [groups * outputs, inputs].
inline void pack_panel(const View& source, const Weights& weights, long group, long panel) {
    const long lane = per_lane(weights.format), first_output = panel * PANEL;
    const uint32_t offsets = weights.format == INT8 ? WEIGHT_OFFSET * 0x01010101u : 0;
    for (long chunk = 0; chunk < weights.chunks(); chunk++) {
        long first = chunk * CHUNK, count = smaller(CHUNK, weights.inputs - first);
        long depth = blocks_of(count, lane);
        float* block = weights.panel(group, panel) + PANEL * first / lane;
        for (long base = 0; base < PANEL; base += LANES) {
            float* to = block + base / STRIP * STRIP * depth + base % STRIP;
            long row = group * weights.outputs + first_output + base;
            long real = weights.outputs - first_output - base;
            if (weights.format == FP32 && source.row_stride == 1) {  // a transpose is in order
                const float* from = source.data + row + first * source.column_stride;
                for (long k = 0; k < count; k++)
                    store(to + k * STRIP, load(from + k * source.column_stride, real));
                continue;
            }
            uint32_t rounded[LANES][CHUNK + 16];
            for (long i = 0; i < LANES; i++) {
                float spare[CHUNK], scale = 0;
                if (i < real) {
                    const float* from = chunk_of(source, row + i, first, count, spare);
                    scale = round_chunk(weights.format, from, count, 127, (float*)rounded[i]).scale;
                } else {
                    memset(rounded[i], 0, 4 * depth);
                }
                if (weights.format == INT8)
                    weights.panel_scales(group, panel, chunk)[base + i] = scale;
            }
            for (long k = 0; k < depth; k++) {
                Bits column;
                UNROLLED for (int i = 0; i < LANES; i++) column[i] = rounded[i][k];
                store(to + k * STRIP, (Floats)(column ^ offsets));
            }
        }
    }
}
