// Decoding with a CRF. It follows `Crf.logits` in `model/token_classification.py`.
#pragma once

#include "threads.h"
#include "vectors.h"

// T is the number of tags. State T is the edge of a text.
struct Crf {
    long tags, texts;
    const long* bounds;        // [texts, 2]: each text's first row, and the row after its last
    const float* transitions;  // [from, to], each of T + 1
    const float* transposed;   // [to, from]
    const float* scores;       // [rows, T]
    float* logits;             // [rows, T]. Rows outside the texts are left as they are.
    float* onward;             // [rows, T] of workspace
    float margin;
};

// Writes the best score of arriving at each tag from the row before, or from the edge if `before`
// is null. That row's total is the sum of `before` and `scores`, or `before` alone.
INLINE void arrive(long T, const float* moves, const float* before, const float* scores,
                   float* to) {
    for (long k = 0; k < T; k += LANES) {
        const Mask valid(T - k);
        Floats best = before ? broadcast(-__builtin_inff()) : valid.load(moves + T * (T + 1) + k);
        for (long from = 0; before && from < T; from++) {
            const float total = scores ? before[from] + scores[from] : before[from];
            best = maximum(best, total + valid.load(moves + from * (T + 1) + k));
        }
        valid.store(to + k, best);
    }
}

inline void decode_text(const Crf& job, long first, long words) {
    const long T = job.tags;
    const float* scores = job.scores + first * T;
    float *before = job.logits + first * T, *onward = job.onward + first * T;
    for (long at = 0; at < words * T; at += T)
        arrive(T, job.transitions, at ? before + at - T : nullptr, scores + at - T, before + at);
    const long last = (words - 1) * T;
    for (long at = last; at >= 0; at -= T) {
        arrive(T, job.transposed, at < last ? onward + at + T : nullptr, nullptr, onward + at);
        for (long tag = 0; tag < T; tag++) onward[at + tag] += scores[at + tag];
    }

    float best = -__builtin_inff();
    for (long tag = 0; tag < T; tag++) {
        const float ending = job.transposed[T * (T + 1) + tag];
        const float total = before[last + tag] + scores[last + tag] + ending;
        best = total > best ? total : best;
    }
    for (long at = 0, chosen = T; at <= last; at += T) {
        const float* moves = job.transitions + chosen * (T + 1);
        chosen = 0;
        for (long tag = 0; tag < T; tag++) {
            if (moves[tag] + onward[at + tag] > moves[chosen] + onward[at + chosen]) chosen = tag;
            const float behind = before[at + tag] + onward[at + tag] - best;
            before[at + tag] = behind < -1e4f ? -1e4f : behind > -job.margin ? -job.margin : behind;
        }
        before[at + chosen] = 0;
    }
}

inline void decode(const Crf& job) {
    parallel_for(job.texts, [&](long text) {
        const long first = job.bounds[2 * text], words = job.bounds[2 * text + 1] - first;
        if (words > 0) decode_text(job, first, words);
    });
}
