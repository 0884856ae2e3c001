// The cross-entropy loss of a softmax, which overwrites the logits with their gradient.
#pragma once

#include "threads.h"
#include "vectors.h"

struct CrossEntropy {
    long rows, classes;
    long top_classes;     // how many classes, from class 0, the target is compared with
    const long* targets;  // [rows]
    float* logits;        // [rows, classes], overwritten with the gradient times `exp_sums`
    // [rows]: how far the target's logit, and the largest of the first `top_classes`, lie below the
    // largest logit of all.
    float *target_gaps, *top_gaps;
    float* exp_sums;  // [rows]: the sum of exp(logit - largest)
};

inline float largest_of(const float* values, long count) {
    Floats peaks[4];
    EACH_OF(4) peaks[i] = broadcast(-__builtin_inff());
    long k = 0;
    for (; k + 4 * LANES <= count; k += 4 * LANES)
        EACH_OF(4) peaks[i] = maximum(peaks[i], load(values + k + i * LANES));
    for (; k < count; k++) peaks[0] = maximum(peaks[0], broadcast(values[k]));
    const Floats all = maximum(maximum(peaks[0], peaks[1]), maximum(peaks[2], peaks[3]));
    float peak = all[0];
    EACH_OF(LANES) peak = all[i] > peak || all[i] != all[i] ? all[i] : peak;
    return peak;
}

// Replaces each value by exp(value - peak), and returns their sum.
inline float exponentiate(float* values, long count, float peak) {
    constexpr long WIDTH = 4 * LANES, RUN = 64 * WIDTH;  // short runs keep the rounding error small
    double total = 0;
    for (long start = 0; start < count; start += RUN) {
        Floats sum = {};
        for (long k = start; k < minimum(start + RUN, count); k += WIDTH) {
            Floats x[4];
            EACH_OF(4) x[i] = load(values + k + i * LANES, count - k - i * LANES) - peak;
            exp_minus(x, 0);
            EACH_OF(4) store(values + k + i * LANES, x[i], count - k - i * LANES);
            if (k + WIDTH > count) EACH_OF(4) x[i] = load(x + i, count - k - i * LANES);
            sum += (x[0] + x[1]) + (x[2] + x[3]);
        }
        EACH_OF(LANES) total += sum[i];
    }
    return total;
}

// The logarithm is left to Python, as the library links only to the C library.
inline void cross_entropy(const CrossEntropy& job) {
    parallel_for(job.rows, [&](long row) {
        float* logits = job.logits + row * job.classes;
        const float top = largest_of(logits, job.top_classes);
        const float other = largest_of(logits + job.top_classes, job.classes - job.top_classes);
        const float peak = other > top ? other : top;
        job.target_gaps[row] = peak - logits[job.targets[row]], job.top_gaps[row] = peak - top;
        job.exp_sums[row] = exponentiate(logits, job.classes, peak);
        logits[job.targets[row]] -= job.exp_sums[row];
    });
}
