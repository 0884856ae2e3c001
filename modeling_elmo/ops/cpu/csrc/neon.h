// All that is particular to 64-bit ARM. `x86.h` has the same names, and says what each does.
#pragma once

#include <arm_neon.h>

#include "registers.h"

#define IN_REGISTER(x) asm volatile("" : "+w"(x))

// A tile of six rows then has 24 of the 32 registers for its sums.
constexpr int STRIP_VECTORS = 4;

// The dot-product instruction takes two signed operands.
constexpr float LOWEST_WEIGHT = -128, ROW_LIMIT = 127;

// NEON has no masks, so a row's last few numbers are copied one by one.
struct Mask {
    long count;
    explicit Mask(long count) : count(count) {}
    Floats load(const void* from) const {
        if (count >= LANES) return ::load(from);
        Floats values = {};
        EACH_OF(LANES - 1) if (i < count) values[i] = ((const float*)from)[i];
        return values;
    }
    void store(float* to, Floats values) const {
        if (count >= LANES) return ::store(to, values);
        EACH_OF(LANES - 1) if (i < count) to[i] = values[i];
    }
};

INLINE Floats clip(Floats x, float limit) {
    return vmaxq_f32(broadcast(-limit), vminq_f32(broadcast(limit), x));
}

INLINE void zip(Floats a, Floats b, Floats& first, Floats& second) {
    first = vzip1q_f32(a, b), second = vzip2q_f32(a, b);
}

INLINE int32_t largest_lane(Ints x) { return vmaxvq_s32(x); }
INLINE int32_t sum_of_lanes(Ints x) { return vaddvq_s32(x); }

INLINE void add_across(const Floats (&v)[STRIP_VECTORS], float* sums, bool is_first) {
    const Floats total = vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
    store(sums, is_first ? total : total + load(sums));
}

INLINE void store_bytes(char* to, Ints x) {
    const int16x4_t halves = vmovn_s32(x);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(to, &bytes, LANES);
}

INLINE Floats dot_int8(Floats sums, Floats x, Floats w) {
#ifdef __ARM_FEATURE_DOTPROD
    return (Floats)vdotq_s32((int32x4_t)sums, (int8x16_t)w, (int8x16_t)x);
#else
    // Each product fits in 16 bits. Two rounds of pairwise sums then add up each lane's four.
    const int8x16_t a = (int8x16_t)w, b = (int8x16_t)x;
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b)), high = vmull_high_s8(a, b);
    return (Floats)vaddq_s32((int32x4_t)sums, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)));
#endif
}

struct WithoutDenormals {
    static constexpr uint64_t FLUSH_TO_ZERO = 1 << 24;
    uint64_t before;
    WithoutDenormals() {
        asm volatile("mrs %0, fpcr" : "=r"(before));
        set(before | FLUSH_TO_ZERO);
    }
    ~WithoutDenormals() { set(before); }
    static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
};
