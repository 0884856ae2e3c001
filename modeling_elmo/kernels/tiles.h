// The inner loops of a matrix product. A tile is a few rows by a few registers of sums.
#pragma once

#include "operands.h"

// As many as leave registers for the weights.
template <Format FORMAT>
constexpr int TILE_ROWS = FORMAT == INT8 && ROW_LIMIT < 127 ? 5 : 6;

// Adds the products in each lane of `x` and `w` to that lane of `sums`, which for int8 is whole.
template <Format FORMAT>
INLINE Floats multiply_add(Floats sums, Floats x, Floats w) {
    if constexpr (FORMAT == INT8) {
#if defined(__AVX512VNNI__)
        asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(w), "v"(x));  // GCC's intrinsic adds copies
#elif defined(__AVXVNNI__)
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(w), "x"(x));
#else
        Floats pairs, ones = (Floats)(Ints{} + 0x10001);
        asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(pairs)
            : "v"(w), "v"(x), "v"(ones));
#endif
        return sums;
    } else if constexpr (FORMAT == BF16) {
#ifdef __AVX512BF16__
        asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(w), "v"(x));
#else
        __builtin_trap();  // the caller has refused bf16
#endif
        return sums;
    } else {
        return sums + x * w;
    }
}

// Fetches the weights that come next from memory while those in the cache are used.
struct Prefetcher {
    const char* next;
    long pace;  // bytes for each turn of a tile's loop
};

struct Tile {
    const float *x, *w;
    long x_stride, w_stride, depth;
    const RowScale* x_scales;
    long x_scales_stride;
    const float* w_scales;
    float* sums;  // [rows, PANEL]
    bool is_first;  // overwrites the sums
};

// Adds up the lanes of each of a strip's registers.
INLINE void add_across(const Floats (&v)[STRIP_VECTORS], float* sums, bool is_first) {
#ifdef __AVX512F__
    __m512 a = _mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]);
    __m512 b = _mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]);
    __m512 four = _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xee);
    __m256 two = _mm512_castps512_ps256(four) + _mm512_extractf32x8_ps(four, 1);
    __m128 total = _mm256_castps256_ps128(two) + _mm256_extractf128_ps(two, 1);
    _mm_storeu_ps(sums, is_first ? total : total + _mm_loadu_ps(sums));
#else
    __m256 two = _mm256_unpacklo_ps(v[0], v[1]) + _mm256_unpackhi_ps(v[0], v[1]);
    __m128 total = _mm256_castps256_ps128(two) + _mm256_extractf128_ps(two, 1);
    total += _mm_movehl_ps(total, total);
    for (int i = 0; i < 2; i++) sums[i] = is_first ? total[i] : total[i] + sums[i];
#endif
}

// In packed weights a lane is an output, and one input is spread over all lanes. In place a lane is
// an input, so a register is one output and is added up at the end.
template <Format FORMAT, int ROWS, int LINES>
INLINE void multiply_tile(const Tile& t, Prefetcher& ahead) {
    constexpr bool PACKED = FORMAT != IN_PLACE;
    Floats sums[ROWS][STRIP_VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) sums[r][v] = Floats{};
    const char* next = ahead.next;
    const float* w = t.w;
    for (const float *x = t.x, *end = x + t.depth; x < end; x += PACKED ? 1 : LANES) {
        Floats weights[STRIP_VECTORS];
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
            weights[v] = load(w + v * (PACKED ? LANES : t.w_stride));
            asm("" : "+v"(weights[v]));  // or the compiler loads it again for every row
        }
        UNROLLED for (int line = 0; line < LINES; line++) __builtin_prefetch(next + 64 * line);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Floats row;
            if constexpr (PACKED) {
                int32_t lane;
                memcpy(&lane, x + r * t.x_stride, 4);
                row = (Floats)(Ints{} + lane);
            } else {
                row = load(x + r * t.x_stride);
            }
            asm("" : "+v"(row));
            UNROLLED for (int v = 0; v < STRIP_VECTORS; v++)
                sums[r][v] = multiply_add<FORMAT>(sums[r][v], row, weights[v]);
        }
        w += PACKED ? STRIP : LANES;
        next += ahead.pace;
    }
    ahead.next = next;

    // Without this, GCC copies the sums to the stack inside the loop, which halves its speed.
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) asm volatile("" : "+v"(sums[r][v]));

    UNROLLED for (int r = 0; r < ROWS; r++) {
        float* to = t.sums + r * PANEL;
        if constexpr (PACKED) {
            UNROLLED for (int v = 0; v < STRIP_VECTORS; v++, to += LANES) {
                Floats sum = sums[r][v], before = t.is_first ? Floats{} : load(to);
                if constexpr (FORMAT == INT8) {
                    RowScale row = t.x_scales[r * t.x_scales_stride];
                    sum = __builtin_convertvector((Ints)sum - row.excess, Floats) * row.scale;
                    sum *= load(t.w_scales + v * LANES);
                    asm("" : "+v"(sum));  // never fused with the sum, so all tiles round alike
                }
                store(to, before + sum);
            }
        } else {
            add_across(sums[r], to, t.is_first);
        }
    }
}

// One chunk of one panel, for ROWS rows or fewer.
template <Format FORMAT, int LINES, int ROWS = TILE_ROWS<FORMAT>>
__attribute__((noinline)) void multiply_strips(Tile t, long rows, long outputs, Prefetcher& ahead) {
    if constexpr (ROWS > 1)
        if (rows < ROWS) return multiply_strips<FORMAT, LINES, ROWS - 1>(t, rows, outputs, ahead);
    constexpr int WIDTH = FORMAT == IN_PLACE ? STRIP_VECTORS : STRIP;
    for (long done = 0; done < outputs; done += WIDTH) {
        multiply_tile<FORMAT, ROWS, LINES>(t, ahead);
        t.w += WIDTH * t.w_stride, t.sums += WIDTH, t.w_scales += FORMAT == INT8 ? WIDTH : 0;
    }
}

struct Block {  // of a product: some rows by one panel
    long first_row, rows, group, panel;
    const float* next_panel;
};

template <Format FORMAT>
void multiply_block(const Rows& x, const Weights& w, const Block& block, float* sums) {
    constexpr long TURN_BYTES = 4 * STRIP, LINES = TURN_BYTES / 64, NEAR = 8192;
    const long lane = per_lane(FORMAT), tiles = blocks_of(block.rows, TILE_ROWS<FORMAT>);
    const long passes = w.passes();
    const float* panel = w.panel(block.group, block.panel);
    // One tile is bound by memory and looks just ahead. More have time to fetch the next panel.
    Prefetcher ahead = {(const char*)block.next_panel, blocks_of(TURN_BYTES, tiles * passes)};
    if (tiles == 1) ahead.next = (const char*)panel + NEAR;
    auto multiply = tiles < LINES ? multiply_strips<FORMAT, LINES> : multiply_strips<FORMAT, 1>;

    // With one tile, weights in place are read output by output, which is their order in memory.
    const long width = FORMAT == IN_PLACE && tiles == 1 && w.chunks() > 1 ? STRIP_VECTORS : PANEL;
    if (width < PANEL) ahead.next = (const char*)(panel + width * w.inputs);
    for (long output = 0; output < PANEL; output += width)
        for (long turn = 0; turn < w.chunks() * passes; turn++) {
            const long chunk = turn / passes, first_row = block.first_row + turn % passes * x.count;
            long first = chunk * CHUNK / lane, depth = smaller(CHUNK / lane, w.depth() - first);
            Tile t = {nullptr, panel + PANEL * first, x.stride, depth, depth};
            if (FORMAT == IN_PLACE) t.w = panel + output * w.inputs + first, t.w_stride = w.inputs;
            if (FORMAT == INT8) t.w_scales = w.panel_scales(block.group, block.panel, chunk);
            t.x_scales_stride = w.chunks(), t.is_first = turn == 0;
            for (long tile = 0, done = 0; tile < tiles; tile++) {
                // Rows are shared out evenly, as a tile of one or two would wait for its weights.
                long row = first_row + done, rows = blocks_of(block.rows - done, tiles - tile);
                t.x = x.lanes + row * x.stride + first, t.sums = sums + done * PANEL + output;
                if (FORMAT == INT8) t.x_scales = x.scales + row * w.chunks() + chunk;
                multiply(t, rows, width, ahead);
                done += rows;
            }
        }
}

// Writes `sums` [block.rows, PANEL].
inline void multiply_block(const Rows& x, const Weights& w, const Block& block, float* sums) {
    switch (w.format) {
        case IN_PLACE: return multiply_block<IN_PLACE>(x, w, block, sums);
        case FP32: return multiply_block<FP32>(x, w, block, sums);
        case BF16: return multiply_block<BF16>(x, w, block, sums);
        case INT8: return multiply_block<INT8>(x, w, block, sums);
    }
}
