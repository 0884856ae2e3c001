// The types of a SIMD register, which GCC and clang can add, multiply and compare on any processor.
#pragma once

#include <stdint.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_OF(count) UNROLLED for (int i = 0; i < (count); i++)

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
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

INLINE Floats broadcast(float value) { return value - Floats{}; }
