// One SIMD register of numbers, for AVX2 and AVX-512 alike, and the functions that ELMo needs.
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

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

// Lanes from `count` on are zero, and their memory is not touched.
INLINE Floats load(const void* from, long count = LANES) {
    Floats values = {};
    if (count >= LANES) return memcpy(&values, from, sizeof values), values;
    float part[LANES] = {};
    for (long i = 0; i < count; i++) memcpy(part + i, (const char*)from + 4 * i, 4);
    return memcpy(&values, part, sizeof values), values;
}

INLINE void store(float* to, Floats values, long count = LANES) {
    if (count >= LANES) return (void)memcpy(to, &values, sizeof values);
    float part[LANES];
    memcpy(part, &values, sizeof values);
    for (long i = 0; i < count; i++) to[i] = part[i];
}

INLINE Floats filled(float value) { return value - Floats{}; }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

// Both keep a NaN, so that a diverged model shows.
INLINE Floats larger(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }
INLINE Floats clip(Floats x, float limit) {
    x = x > limit ? filled(limit) : x;
    return x < -limit ? filled(-limit) : x;
}

// Adding this leaves the nearest whole number in a float's lowest bits.
constexpr float ROUNDER = 0x1.8p23f;

INLINE Floats exp_minus_one(Floats x) {
    x = clip(x, 80);
    Floats shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    // x = n ln 2 + r. The first part of ln 2 is short enough for its product to be exact.
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = r * (1.f / 5040) + 1.f / 720;
    series = (((series * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
    Floats power = (Floats)(((Bits)shifted + 127) << 23);
    return power * (series * r * r + r) + (power - 1);
}

INLINE Floats sigmoid(Floats x) { return 1 / (2 + exp_minus_one(-x)); }

INLINE Floats tanh(Floats x) {
    Floats e = exp_minus_one(2 * x);
    return e / (e + 2);
}

// Shut gates make denormal numbers, on which some processors are a hundred times slower.
struct WithoutDenormals {
    unsigned before = _mm_getcsr();
    WithoutDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~WithoutDenormals() { _mm_setcsr(before); }
};
