// All that is particular to AVX2 and AVX-512. `neon.h` has the same names for ARM.
#pragma once

#include <immintrin.h>

#include "registers.h"

// The compiler must hold `x` in a register here, and can assume nothing about its value.
#define IN_REGISTER(x) asm volatile("" : "+v"(x))

// A tile of a product is this many registers wide.
constexpr int STRIP_VECTORS = LANES / 4;

// The int8 instructions take unsigned weights and signed rows. Without VNNI, pairs of products are
// added in 16 bits, which only 7-bit rows cannot overflow.
constexpr float LOWEST_WEIGHT = 0;
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr float ROW_LIMIT = 127;
#else
constexpr float ROW_LIMIT = 63;
#endif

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

// This propagates a NaN, so that a diverged model is noticed.
INLINE Floats clip(Floats x, float limit) {
#ifdef __AVX512F__
    return _mm512_max_ps(broadcast(-limit), _mm512_min_ps(broadcast(limit), x));
#else
    return _mm256_max_ps(broadcast(-limit), _mm256_min_ps(broadcast(limit), x));
#endif
}

// Interleaves the lanes of two registers.
INLINE void zip(Floats a, Floats b, Floats& first, Floats& second) {
#ifdef __AVX512F__
    const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    first = _mm512_permutex2var_ps(a, (__m512i)low, b);
    second = _mm512_permutex2var_ps(a, (__m512i)(low + 8), b);
#else
    const __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    first = _mm256_permute2f128_ps(low, high, 0x20);
    second = _mm256_permute2f128_ps(low, high, 0x31);
#endif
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

INLINE int32_t largest_lane(Ints x) {
    return reduce_lanes(x, [](__m128i a, __m128i b) { return _mm_max_epi32(a, b); });
}

INLINE int32_t sum_of_lanes(Ints x) {
    return reduce_lanes(x, [](__m128i a, __m128i b) { return _mm_add_epi32(a, b); });
}

// Adds up the lanes of each register, into one of `sums`. With `is_first` it overwrites them.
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

// Stores one byte for each lane, whose value must be from -128 to 127.
INLINE void store_bytes(char* to, Ints x) {
#ifdef __AVX512F__
    _mm_storeu_si128((__m128i*)to, _mm512_cvtepi32_epi8((__m512i)x));
#else
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x),
                                           _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storel_epi64((__m128i*)to, _mm_packs_epi16(halves, halves));
#endif
}

// Adds the four products of bytes in each lane of `x` and `w` to that lane's int32 in `sums`.
INLINE Floats dot_int8(Floats sums, Floats x, Floats w) {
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
}

#ifdef __AVX512BF16__
INLINE Floats dot_bf16(Floats sums, Floats x, Floats w) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(w), "v"(x));
    return sums;
}
#endif

// Flushes denormal numbers to zero while it is in scope. Nearly closed gates produce them, and some
// processors are a hundred times slower on them.
struct WithoutDenormals {
    unsigned before = _mm_getcsr();
    WithoutDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~WithoutDenormals() { _mm_setcsr(before); }
};
