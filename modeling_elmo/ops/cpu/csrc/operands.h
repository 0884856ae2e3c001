// The two sides of a product `rows @ weights.T`, in the forms that the tiles read.
#pragma once

#include "vectors.h"

// IN_PLACE is float32 as PyTorch holds it. The others are packed copies.
enum Format : long { IN_PLACE, FP32, BF16, INT8 };

// Weights are used a block at a time, which stays in the second-level cache: a panel of outputs by
// a chunk of inputs. A panel is one or more strips, each as wide as the registers allow.
constexpr int PANEL = 64, LONGEST_CHUNK = 512;
constexpr int STRIP_VECTORS = LANES / 4, STRIP = STRIP_VECTORS * LANES;

// Without VNNI, pairs of products are added in 16 bits, which only 7-bit rows cannot overflow.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr float ROW_LIMIT = 127;
#else
constexpr float ROW_LIMIT = 63;
#endif

struct View {  // float32 [rows, columns]
    const float* data;
    long rows, columns, row_stride, column_stride;
};

// Packed as [panels, chunks, strips, depth, STRIP] lanes. A group is one of the four gates, and a
// panel holds the same few outputs of every group, so that one tile gives whole cells.
struct Weights {
    Format format;
    long groups, outputs, inputs;  // outputs of each group
    float* lanes;
    float* scales;  // [panels, chunks, 2, PANEL], for int8: each output's scale, and its zero

    long span() const { return groups == 1 ? PANEL : PANEL / 4; }  // of each group in a panel
    long panels() const { return blocks_of(outputs, span()); }
    // Each chunk is summed, and in int8 scaled, by itself. Long rows add the most error, which
    // shorter chunks lessen.
    long chunk() const {
        if (format == IN_PLACE) return 2 * LONGEST_CHUNK;  // whose terms are spread over the lanes
        const bool is_halved = (format == FP32 || format == INT8) && inputs > LONGEST_CHUNK;
        return is_halved ? LONGEST_CHUNK / 2 : LONGEST_CHUNK;
    }
    long chunks() const { return blocks_of(inputs, chunk()); }
    // A lane is four bytes, which hold one, two or four consecutive inputs.
    long lanes_for(long count) const {
        return format == INT8 ? (count + 3) >> 2 : format == BF16 ? (count + 1) >> 1 : count;
    }
    long depth() const { return lanes_for(inputs); }
    // Seven bits are too few for an LSTM's projection, whose terms largely cancel. So what rounding
    // leaves of its rows is multiplied too.
    long passes() const {
        return format == INT8 && ROW_LIMIT < 127 && inputs >= groups * outputs ? 2 : 1;
    }
    // Which of its group's outputs a panel's column is, and which row of the unpacked matrix.
    long output_of(long panel, long column) const {
        return panel * span() + (column & (span() - 1));
    }
    long row_of(long panel, long column) const {
        return (groups == 1 ? 0 : column / (PANEL / 4) * outputs) + output_of(panel, column);
    }
    float* scales_of(long panel, long chunk) const {
        return scales + (panel * chunks() + chunk) * 2 * PANEL;
    }
    float* packed_panel(long panel) const { return lanes + panel * PANEL * depth(); }
};

// Each chunk of an int8 row has its own scale, so no row depends on another.
struct RowScale {
    float scale;
    float sum;  // of its whole numbers, which the weights' zero multiplies
};

struct Rows {
    const float* lanes;
    long count, stride;
    const RowScale* scales;  // [count, chunks], for int8. A second pass's rows follow the first's.
};

// Rounding writes whole registers, so there must be room past the `count` numbers.
inline void round_to_bf16(const float* from, long count, char* to) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
    for (long k = 0; k < count; k += LANES) {
        Floats x = load(from + k, count - k);
        Bits bits = (Bits)x, even = bits + 0x7fff + (bits >> 16 & 1);
        Halves halves = __builtin_convertvector((x == x ? even : bits) >> 16, Halves);
        memcpy(to + 2 * k, &halves, sizeof halves);
    }
}

// The largest of `measure(x)`, and at least a tiny number. As whole numbers, positive floats keep
// their order and a NaN is the largest, so it is kept.
template <class Measure>
INLINE float peak_of(const float* from, long count, Measure measure) {
    Ints peaks = (Ints)filled(1e-30f);
    for (long k = 0; k < count; k += LANES) {
        const Ints size = (Ints)measure(load(from + k, count - k));
        peaks = size > peaks ? size : peaks;
    }
    const int32_t largest = fold(peaks, [](__m128i a, __m128i b) { return _mm_max_epi32(a, b); });
    float peak;
    memcpy(&peak, &largest, 4);
    return peak;
}

// Writes the lowest byte of each `round(x * factor) + zero`. Returns their sum, as signed numbers.
INLINE int32_t round_to_bytes(const float* from, long count, float factor, float zero, char* to) {
    Ints sums = {};
    for (long k = 0; k < count; k += LANES) {
        const Floats shifted = load(from + k, count - k) * factor + (ROUNDER + zero);
        const Ints whole = (Ints)((Bits)shifted << 24) >> 24;
#ifdef __AVX512F__
        _mm_storeu_si128((__m128i*)(to + k), _mm512_cvtepi32_epi8((__m512i)whole));
#else
        const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)whole),
                                               _mm256_extracti128_si256((__m256i)whole, 1));
        _mm_storel_epi64((__m128i*)(to + k), _mm_packs_epi16(halves, halves));
#endif
        sums += whole;
    }
    return fold(sums, [](__m128i a, __m128i b) { return _mm_add_epi32(a, b); });
}

inline RowScale round_row(Format format, const float* from, long count, float* to) {
    if (format == INT8) {
        const float peak = peak_of(from, count, [](Floats x) { return magnitude(x); });
        const float sum = round_to_bytes(from, count, ROW_LIMIT / peak, 0, (char*)to);
        return {peak / ROW_LIMIT, sum};
    }
    format == BF16 ? round_to_bf16(from, count, (char*)to) : (void)memcpy(to, from, 4 * count);
    return {};
}

// The instructions want one side unsigned. So int8 weights run from their lowest to their highest.
inline void round_weights(const float* from, long count, float* to, float* scale, float* zero) {
    const float above = peak_of(from, count, [](Floats x) { return x; });
    const float below = peak_of(from, count, [](Floats x) { return -x; });
    const float factor = 254 / (above + below);  // one step is left for the rounding of the zero
    *scale = (above + below) / 254, *zero = __builtin_ceilf(below * factor - 0.25f);
    round_to_bytes(from, count, factor, *zero, (char*)to);
}

// Part of a row, side by side in memory: the row itself, or else a copy in `spare`.
INLINE const float* chunk_of(const View& view, long row, long first, long count, float* spare) {
    const float* from = view.data + row * view.row_stride + first * view.column_stride;
    if (view.column_stride == 1) return from;
    for (long k = 0; k < count; k++) spare[k] = from[k * view.column_stride];
    return spare;
}

// Writes the transpose of up to LANES rows of `count` numbers: `count` rows of LANES numbers.
// Those that no row gives are zero.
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

// With a spare cache line, which keeps rows from competing for the same cache sets.
inline long row_stride(const Weights& weights) {
    return LINE * (blocks_of(weights.depth(), LINE) + 1);
}

// The floats of room that `prepare` needs for each row, with its scales.
inline long row_room(const Weights& weights) {
    return weights.passes() * (row_stride(weights) + 2 * weights.chunks());
}

// The same as `prepare`, for float32 that lies column by column.
inline Rows prepare_transposed(const View& view, long stride, float* room) {
#pragma omp for schedule(static)
    for (long row = 0; row < view.rows; row += PANEL)
        for (long k = 0; k < view.columns; k += LANES) {
            const float* from = view.data + row + k * view.column_stride;
            const long rows = smaller(PANEL, view.rows - row);
            EACH_OF(LANES) fetch(from + (LANES + i) * view.column_stride, rows);
            transpose_rows(from, view.column_stride, view.columns - k, rows,
                           room + row * stride + k, stride);
        }
    return {room, view.rows, stride, nullptr};
}

// All threads call this together. Float32 that lies row by row needs no room.
inline Rows prepare(const View& view, const Weights& weights, float* room) {
    if (weights.format <= FP32 && view.column_stride == 1)
        return {view.data, view.rows, view.row_stride, nullptr};
    const long size = smaller(weights.chunk(), LONGEST_CHUNK), stride = row_stride(weights);
    const long chunks = blocks_of(view.columns, size);
    if (weights.format <= FP32 && view.row_stride == 1)
        return prepare_transposed(view, stride, room);
    const long passes = weights.passes();
    RowScale* scales = (RowScale*)(room + passes * view.rows * stride);
#pragma omp for collapse(2) schedule(static)
    for (long chunk = 0; chunk < chunks; chunk++)
        for (long row = 0; row < view.rows; row++) {
            const long first = chunk * size, count = smaller(size, view.columns - first);
            float spare[LONGEST_CHUNK], *to = room + row * stride + weights.lanes_for(first);
            const float* from = chunk_of(view, row, first, count, spare);
            if (view.column_stride == 1) fetch(from + 2 * view.row_stride, count);
            RowScale* scale = scales + row * chunks + chunk;
            *scale = round_row(weights.format, from, count, to);
            if (passes == 1) continue;
#pragma omp simd
            for (long k = 0; k < count; k++) spare[k] = from[k] - scale->scale * ((int8_t*)to)[k];
            to += view.rows * stride;
            scale[view.rows * chunks] = round_row(INT8, spare, count, to);
        }
    return {room, view.rows, stride, scales};
}

// Fills one chunk of one panel of `weights` from `source` [groups * outputs, inputs].
inline void pack_block(const View& source, const Weights& weights, long panel, long chunk) {
    const long first = chunk * weights.chunk();
    const long count = smaller(weights.chunk(), weights.inputs - first);
    const long depth = weights.lanes_for(count);
    float* block = weights.packed_panel(panel) + PANEL * weights.lanes_for(first);
    auto column_at = [&](long base) { return block + base / STRIP * STRIP * depth + base % STRIP; };
    auto real_from = [&](long base) { return weights.outputs - weights.output_of(panel, base); };

    if (weights.format == FP32 && source.row_stride == 1) {  // a transpose is already in order
        for (long k = 0; k < count; k++)
            UNROLLED for (long base = 0; base < PANEL; base += LANES) {
                const float* from =
                    source.data + weights.row_of(panel, base) + (first + k) * source.column_stride;
                fetch(from + 16 * source.column_stride);
                store(column_at(base) + k * STRIP, load(from, real_from(base)));
            }
        return;
    }
    for (long base = 0; base < PANEL; base += LANES) {
        const long row = weights.row_of(panel, base), real = real_from(base);
        if (weights.format == FP32 && source.column_stride == 1) {
            const float* from = source.data + row * source.row_stride + first;
            transpose_rows(from, source.row_stride, real, count, column_at(base), STRIP);
            continue;
        }
        constexpr long STRIDE = LONGEST_CHUNK + LINE;
        float rounded[LANES * STRIDE], spare[LONGEST_CHUNK], scales[LANES] = {}, zeros[LANES] = {};
        for (long i = 0; i < smaller(LANES, real); i++) {
            const float* from = chunk_of(source, row + i, first, count, spare);
            float* to = rounded + i * STRIDE;
            if (weights.format == INT8) round_weights(from, count, to, scales + i, zeros + i);
            else round_row(weights.format, from, count, to);
        }
        transpose_rows(rounded, STRIDE, real, depth, column_at(base), STRIP);
        if (weights.format == INT8) {
            float* to = weights.scales_of(panel, chunk) + base;
            store(to, load(scales)), store(to + PANEL, load(zeros));
        }
    }
}

// All threads call this together.
inline void pack(const View& source, const Weights& weights) {
    const long panels = weights.panels(), chunks = weights.chunks();
#pragma omp for collapse(2) schedule(static)
    for (long panel = 0; panel < panels; panel++)
        for (long chunk = 0; chunk < chunks; chunk++) pack_block(source, weights, panel, chunk);
}
