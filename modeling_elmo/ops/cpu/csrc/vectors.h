// The functions on SIMD registers that ELMo needs, for any processor.
#pragma once

#ifdef __aarch64__
#include "neon.h"
#else
#include "x86.h"
#endif

INLINE Floats load(const void* from, long count) {
    return count >= LANES ? load(from) : Mask(count).load(from);
}
INLINE void store(float* to, Floats values, long count) {
    count >= LANES ? store(to, values) : Mask(count).store(to, values);
}

// Prefetches the cache lines of `count` floats.
INLINE void prefetch(const float* first, long count = 1) {
    for (long k = 0; k < count; k += CACHE_LINE) {
        __builtin_prefetch(first + k);
        asm volatile("");  // GCC deletes a loop that has nothing but a prefetch in it.
    }
}

INLINE Floats absolute(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

// This propagates a NaN, so that a diverged model is noticed.
INLINE Floats maximum(Floats a, Floats b) { return ((a > b) | (a != a)) ? a : b; }

// Adding this to a float leaves the nearest integer in the lowest bits of the sum.
constexpr float ROUNDER = 0x1.8p23f;

// Replaces each x by exp(x) - offset. It takes several registers at once to hide the latency of
// each step, which depends on the one before.
template <int N>
INLINE void exp_minus(Floats (&x)[N], float offset) {
    Floats shifted[N], series[N];
    EACH_OF(N) x[i] = clip(x[i], 80);
    EACH_OF(N) shifted[i] = x[i] * 1.44269504f + ROUNDER;
    // Leaves r in x = n ln 2 + r. The first part of ln 2 is short enough for an exact product.
    EACH_OF(N) x[i] -= (shifted[i] - ROUNDER) * 0.693359375f;
    EACH_OF(N) x[i] += (shifted[i] - ROUNDER) * 2.12194440e-4f;
    EACH_OF(N) series[i] = x[i] * (1.f / 5040) + 1.f / 720;
    EACH_OF(N) series[i] = series[i] * x[i] + 1.f / 120;
    EACH_OF(N) series[i] = series[i] * x[i] + 1.f / 24;
    EACH_OF(N) series[i] = series[i] * x[i] + 1.f / 6;
    EACH_OF(N) series[i] = series[i] * x[i] + 0.5f;
    EACH_OF(N) series[i] = series[i] * (x[i] * x[i]) + x[i];
    EACH_OF(N) {
        Floats power = (Floats)(((Bits)shifted[i] + 127) << 23);  // 2 to the n
        x[i] = power * series[i] + (power - offset);
    }
}

template <int N>
INLINE void apply_tanh(Floats (&x)[N]) {
    EACH_OF(N) x[i] *= 2;
    exp_minus(x, 1);
    EACH_OF(N) x[i] /= x[i] + 2;
}

template <int N>
INLINE void apply_sigmoid(Floats (&x)[N]) {
    EACH_OF(N) x[i] = -x[i];
    exp_minus(x, 1);
    EACH_OF(N) x[i] = 1 / (x[i] + 2);
}

// These approximate tanh and sigmoid to about 1 in 10,000, in half the time. They are for int8
// products, whose own error is far larger.
#ifdef __AVX512F__
INLINE Floats approx_exp2(Floats x) {
    const Floats r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    const Floats series = ((0.01342668f * r + 0.05224247f) * r + 0.24128021f) * r + 0.69304484f;
    return _mm512_scalef_ps(series * r + 1, x);
}

template <int N>
INLINE void approx_tanh(Floats (&x)[N]) {
    EACH_OF(N) x[i] = approx_exp2(_mm512_min_ps(broadcast(30), x[i] * 2.88539008f));
    EACH_OF(N) x[i] = (x[i] - 1) * _mm512_rcp14_ps(x[i] + 1);
}

template <int N>
INLINE void approx_sigmoid(Floats (&x)[N]) {
    EACH_OF(N) x[i] = approx_exp2(x[i] * -1.44269504f);
    EACH_OF(N) x[i] = _mm512_rcp14_ps(x[i] + 1);
}
#else
template <int N>
INLINE void approx_tanh(Floats (&x)[N]) {
    apply_tanh(x);
}

template <int N>
INLINE void approx_sigmoid(Floats (&x)[N]) {
    apply_sigmoid(x);
}
#endif

// Transposes a square matrix whose rows are registers.
INLINE void transpose(Floats (&x)[LANES]) {
    UNROLLED for (int size = 1; size < LANES; size *= 2) {
        Floats zipped[LANES];
        EACH_OF(LANES / 2) zip(x[i], x[i + LANES / 2], zipped[2 * i], zipped[2 * i + 1]);
        EACH_OF(LANES) x[i] = zipped[i];
    }
}
