// SIMD vector types for both AVX2 and AVX-512, and the functions on them that ELMo needs.
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_OF(count) UNROLLED for (int i = 0; i < (count); i++)

#ifdef __AVX512F__
constexpr int LANES = 16;
#else
constexpr int LANES = 8;
#endif

constexpr int CACHE_LINE = 16;  // in floats

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

INLINE long minimum(long a, long b) { return a < b ? a : b; }
INLINE long ceil_div(long size, long block) { return (size + block - 1) / block; }

INLINE Floats load(const void* from) {
    Floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(float* to, Floats values) { memcpy(to, &values, sizeof values); }

// Loads and stores only the first `count` lanes. The other lanes are loaded as zero.
struct Mask {
#ifdef __AVX512F__
    __mmask16 lanes;
    explicit Mask(long count) : lanes(count >= LANES ? 0xffff : count > 0 ? (1 << count) - 1 : 0) {}
    Floats load(const void* from) const { return _mm512_maskz_loadu_ps(lanes, from); }
    void store(float* to, Floats values) const { _mm512_mask_storeu_ps(to, lanes, values); }
#else
    bool is_full;  // masked stores are slow on some of these processors
    __m256i lanes;
    explicit Mask(long count)
        : is_full(count >= LANES), lanes((__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int(count))) {}
    Floats load(const void* from) const {
        return is_full ? ::load(from) : _mm256_maskload_ps((const float*)from, lanes);
    }
    void store(float* to, Floats values) const {
        is_full ? ::store(to, values) : _mm256_maskstore_ps(to, lanes, values);
    }
#endif
};

INLINE Floats load(const void* from, long count) {
    return count >= LANES ? load(from) : Mask(count).load(from);
}
INLINE void store(float* to, Floats values, long count) {
    count >= LANES ? store(to, values) : Mask(count).store(to, values);
}

// Prefetches the cache lines of `count` floats. It uses assembly because GCC deletes a loop that
// has nothing but `__builtin_prefetch` in it.
INLINE void prefetch(const float* first, long count = 1) {
    for (long k = 0; k < count; k += CACHE_LINE) asm volatile("prefetcht0 %a0" : : "p"(first + k));
}

INLINE Floats broadcast(float value) { return value - Floats{}; }
INLINE Floats absolute(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

// Both of these propagate a NaN, so that a diverged model is noticed.
INLINE Floats maximum(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }
INLINE Floats clip(Floats x, float limit) {
#ifdef __AVX512F__
    return _mm512_max_ps(broadcast(-limit), _mm512_min_ps(broadcast(limit), x));
#else
    return _mm256_max_ps(broadcast(-limit), _mm256_min_ps(broadcast(limit), x));
#endif
}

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
        EACH_OF(LANES / 2) {
            const Floats a = x[i], b = x[i + LANES / 2];
#ifdef __AVX512F__
            const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
            zipped[2 * i] = _mm512_permutex2var_ps(a, (__m512i)low, b);
            zipped[2 * i + 1] = _mm512_permutex2var_ps(a, (__m512i)(low + 8), b);
#else
            const __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
            zipped[2 * i] = _mm256_permute2f128_ps(low, high, 0x20);
            zipped[2 * i + 1] = _mm256_permute2f128_ps(low, high, 0x31);
#endif
        }
        EACH_OF(LANES) x[i] = zipped[i];
    }
}

// Reduces all lanes to one number. `combine` takes two registers of four lanes.
template <class Combine>
INLINE int32_t reduce_lanes(Ints x, Combine combine) {
    __m128i parts[LANES / 4];
    memcpy(parts, &x, sizeof x);
    __m128i four = parts[0];
    EACH_OF(LANES / 4 - 1) four = combine(four, parts[i + 1]);
    four = combine(four, _mm_shuffle_epi32(four, 0x4e));
    return _mm_cvtsi128_si32(combine(four, _mm_shuffle_epi32(four, 0xb1)));
}

// Flushes denormal numbers to zero while it is in scope. Nearly closed gates produce them, and some
// processors are a hundred times slower on them.
struct WithoutDenormals {
    unsigned before = _mm_getcsr();
    WithoutDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~WithoutDenormals() { _mm_setcsr(before); }
};
