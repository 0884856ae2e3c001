// The inner loops of a matrix product. A tile is a few rows by a few registers of sums.
#pragma once

#include "operands.h"

// A tile has as many rows as still leave enough registers for the weights.
constexpr int MAX_TILE_ROWS = 6;
constexpr int tile_rows(Format format) {
    return format == INT8 && ROW_LIMIT < 127 ? 5 : MAX_TILE_ROWS;
}

// Adds the products in each lane of `x` and `w` to that lane of `sums`, which are int32 for int8.
template <Format FORMAT>
INLINE Floats multiply_add(Floats sums, Floats x, Floats w) {
    if constexpr (FORMAT == INT8) return dot_int8(sums, x, w);
#ifdef __AVX512BF16__
    if constexpr (FORMAT == BF16) return dot_bf16(sums, x, w);
#endif
    return sums + x * w;
}

// Prefetches the next weights from memory while those in the cache are in use.
struct Prefetcher {
    const char* next;
    long pace;  // bytes for each iteration of a tile's loop
};

struct Tile {
    const float *x, *w;
    long x_stride, w_stride, depth;
    const RowScale* x_scales;
    long x_scales_stride;
    const float* w_scales;
    float* sums;    // [rows, PANEL]
    bool is_first;  // overwrites the sums
};

// Computes one tile. With packed weights each lane is an output, and one input is broadcast to all
// lanes. With unpacked weights each lane is an input, so a register holds one output, and its lanes
// are added up at the end.
template <Format FORMAT, int ROWS, int VECTORS, int LINES>
INLINE void multiply_tile(const Tile& t, Prefetcher& ahead) {
    constexpr bool PACKED = FORMAT != IN_PLACE;
    Floats sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++) EACH_OF(VECTORS) sums[r][i] = Floats{};
    const char* next = ahead.next;
    const float* w = t.w;
    for (const float *x = t.x, *end = x + t.depth; x < end; x += PACKED ? 1 : LANES) {
        Floats weights[VECTORS];
        EACH_OF(VECTORS) {
            weights[i] = load(w + i * (PACKED ? LANES : t.w_stride));
            IN_REGISTER(weights[i]);  // or the compiler loads it again for every row
        }
        EACH_OF(LINES) __builtin_prefetch(next + 64 * i);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Floats row;
            if constexpr (PACKED) {
                int32_t lane;
                memcpy(&lane, x + r * t.x_stride, 4);
                row = (Floats)(Ints{} + lane);
            } else {
                row = load(x + r * t.x_stride);
            }
            IN_REGISTER(row);
            EACH_OF(VECTORS) sums[r][i] = multiply_add<FORMAT>(sums[r][i], row, weights[i]);
        }
        w += PACKED ? STRIP : LANES, next += ahead.pace;
    }
    ahead.next = next;

    // Without this, GCC copies the sums to the stack inside the loop, which halves its speed.
    UNROLLED for (int r = 0; r < ROWS; r++) EACH_OF(VECTORS) IN_REGISTER(sums[r][i]);

    UNROLLED for (int r = 0; r < ROWS; r++) {
        if constexpr (!PACKED) {
            add_across(sums[r], t.sums + r * PANEL, t.is_first);
        } else if constexpr (FORMAT == INT8) {
            const RowScale row = t.x_scales[r * t.x_scales_stride];
            EACH_OF(VECTORS) {
                // The conversion is exact, because these integers are all below 2^24.
                Floats sum = __builtin_convertvector((Ints)sums[r][i], Floats);
                sum -= row.sum * load(t.w_scales + PANEL + i * LANES);
                sums[r][i] = sum * row.scale * load(t.w_scales + i * LANES);
                // This prevents a fused multiply-add with the sum below, so all tiles round alike.
                IN_REGISTER(sums[r][i]);
            }
        }
    }
    if constexpr (PACKED) {
        if (!t.is_first)
            UNROLLED for (int r = 0; r < ROWS; r++)
                EACH_OF(VECTORS) sums[r][i] += load(t.sums + r * PANEL + i * LANES);
        UNROLLED for (int r = 0; r < ROWS; r++)
            EACH_OF(VECTORS) store(t.sums + r * PANEL + i * LANES, sums[r][i]);
    }
}

// Multiplies ROWS rows by one chunk of the weights of `outputs` outputs.
template <Format FORMAT, int ROWS, int VECTORS, int LINES>
void multiply_strips(const Tile& first, long outputs, Prefetcher& ahead) {
    constexpr int WIDTH = FORMAT == IN_PLACE ? STRIP_VECTORS : STRIP;
    Tile t = first;
    // The compiler can tell that no store to the sums changes these local copies.
    Prefetcher local = ahead;
    for (long done = 0; done < outputs; done += WIDTH) {
        multiply_tile<FORMAT, ROWS, VECTORS, LINES>(t, local);
        t.w += WIDTH * t.w_stride, t.sums += WIDTH, t.w_scales += FORMAT == INT8 ? WIDTH : 0;
    }
    ahead.next = local.next;
}

using Strips = void (*)(const Tile&, long, Prefetcher&);

template <Format FORMAT, int VECTORS, int LINES, int ROWS = tile_rows(FORMAT)>
INLINE Strips strips_of_height(long rows) {
    if constexpr (ROWS > 1)
        if (rows < ROWS) return strips_of_height<FORMAT, VECTORS, LINES, ROWS - 1>(rows);
    return multiply_strips<FORMAT, ROWS, VECTORS, LINES>;
}

// One iteration of a tile's loop reads this many bytes of weights.
constexpr long ITERATION_BYTES = 4 * STRIP;

// Returns the loop for tiles of `rows` rows that prefetches `pace` bytes in each iteration.
template <Format FORMAT>
Strips strips_for(long rows, long outputs, long pace) {
    if (FORMAT == FP32 && outputs <= STRIP / 2)
        return strips_of_height<FP32, STRIP_VECTORS / 2, 1>(rows);
    if constexpr (FORMAT == IN_PLACE && ITERATION_BYTES > 128)
        if (pace > 64 && pace <= 128) return strips_of_height<FORMAT, STRIP_VECTORS, 2>(rows);
    return pace > 64 ? strips_of_height<FORMAT, STRIP_VECTORS, ITERATION_BYTES / 64>(rows)
                     : strips_of_height<FORMAT, STRIP_VECTORS, 1>(rows);
}

inline Strips strips_for(Format format, long rows, long outputs, long pace) {
    switch (format) {
        case IN_PLACE: return strips_for<IN_PLACE>(rows, outputs, pace);
        case FP32: return strips_for<FP32>(rows, outputs, pace);
#ifdef __AVX512BF16__
        case BF16: return strips_for<BF16>(rows, outputs, pace);
#endif
        case INT8: return strips_for<INT8>(rows, outputs, pace);
        default: __builtin_trap();  // the caller has refused bf16
    }
}
