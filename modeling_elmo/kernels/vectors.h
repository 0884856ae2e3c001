// One SIMD register of numbers, for AVX2 and AVX-512 alike, and the functions that ELMo needs.
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_OF_FOUR UNROLLED for (int i = 0; i < 4; i++)

#ifdef __AVX512F__
constexpr int LANES = 16;
#else
constexpr int LANES = 8;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE long smaller(long a, long b) { return a < b ? a : b; }
INLINE long blocks_of(long size, long block) { return (size + block - 1) / block; }

INLINE Floats load(const void* from) {
    Floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(float* to, Floats values) { memcpy(to, &values, sizeof values); }

// These touch only the first `count` lanes' memory. The other lanes are loaded as zero.
#ifdef __AVX512F__
INLINE __mmask16 first_lanes(long count) { return count > 0 ? (1 << count) - 1 : 0; }
INLINE Floats load(const void* from, long count) {
    return count >= LANES ? load(from) : _mm512_maskz_loadu_ps(first_lanes(count), from);
}
INLINE void store(float* to, Floats values, long count) {
    count >= LANES ? store(to, values) : _mm512_mask_storeu_ps(to, first_lanes(count), values);
}
#else
INLINE __m256i first_lanes(long count) {
    return (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int(count));
}
INLINE Floats load(const void* from, long count) {
    return count >= LANES ? load(from) : _mm256_maskload_ps((const float*)from, first_lanes(count));
}
INLINE void store(float* to, Floats values, long count) {
    count >= LANES ? store(to, values) : _mm256_maskstore_ps(to, first_lanes(count), values);
}
#endif

INLINE Floats filled(float value) { return value - Floats{}; }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

// Both keep a NaN, so that a diverged model shows.
INLINE Floats larger(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }
INLINE Floats clip(Floats x, float limit) {
#ifdef __AVX512F__
    return _mm512_max_ps(filled(-limit), _mm512_min_ps(filled(limit), x));
#else
    return _mm256_max_ps(filled(-limit), _mm256_min_ps(filled(limit), x));
#endif
}

// Adding this leaves the nearest whole number in a float's lowest bits.
constexpr float ROUNDER = 0x1.8p23f;

// Replaces each x by exp(x) - 1. Four at a time, as each step must wait for the one before it.
INLINE void exp_minus_one(Floats (&x)[4]) {
    Floats shifted[4], series[4];
    EACH_OF_FOUR x[i] = clip(x[i], 80);
    EACH_OF_FOUR shifted[i] = x[i] * 1.44269504f + ROUNDER;
    // Leaves r in x = n ln 2 + r. The first part of ln 2 is short enough for an exact product.
    EACH_OF_FOUR x[i] -= (shifted[i] - ROUNDER) * 0.693359375f;
    EACH_OF_FOUR x[i] += (shifted[i] - ROUNDER) * 2.12194440e-4f;
    EACH_OF_FOUR series[i] = x[i] * (1.f / 5040) + 1.f / 720;
    EACH_OF_FOUR series[i] = series[i] * x[i] + 1.f / 120;
    EACH_OF_FOUR series[i] = series[i] * x[i] + 1.f / 24;
    EACH_OF_FOUR series[i] = series[i] * x[i] + 1.f / 6;
    EACH_OF_FOUR series[i] = series[i] * x[i] + 0.5f;
    EACH_OF_FOUR series[i] = series[i] * (x[i] * x[i]) + x[i];
    EACH_OF_FOUR {
        Floats power = (Floats)(((Bits)shifted[i] + 127) << 23);  // 2 to the n
        x[i] = power * series[i] + (power - 1);
    }
}

INLINE void tanh_of_four(Floats (&x)[4]) {
    EACH_OF_FOUR x[i] *= 2;
    exp_minus_one(x);
    EACH_OF_FOUR x[i] /= x[i] + 2;
}

// A sigmoid for the gates write, forget and show, and a tanh for the candidate, which is third.
INLINE void open_gates(Floats (&x)[4]) {
    EACH_OF_FOUR x[i] *= i == 2 ? 2.f : -1.f;
    exp_minus_one(x);
    EACH_OF_FOUR x[i] = (i == 2 ? x[i] : filled(1)) / (x[i] + 2);
}

// Shut gates make denormal numbers, on which some processors are a hundred times slower.
struct WithoutDenormals {
    unsigned before = _mm_getcsr();
    WithoutDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~WithoutDenormals() { _mm_setcsr(before); }
};
