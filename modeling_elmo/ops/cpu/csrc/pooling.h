// The character CNN's convolutions, and each filter's maximum over a word.
//
// A window's sum has one term for each of its characters: the character's embedding times the
// filter's weights at that offset. A batch uses few distinct characters, so every term is computed
// once, and a window only looks its terms up and adds them.
#pragma once

#include "operands.h"

struct Convolution {
    long filters, width;
    const float* weight;  // [filters, size, width]
    const float* bias;    // [filters]
    float* d_weight;      // like `weight`
};

struct Pooling {
    const Convolution* convolutions;
    long count, filters;    // of convolutions, and of all their filters
    long characters, size;  // of the table
    long widest, words, length;
    const long* ids;           // [words, length]
    const long* word_lengths;  // [words]: after this many, a word's ids are padding
    const float* table;        // [characters, size]
    float* maxima;             // [words, filters], or their gradient
    int32_t* argmax;           // like `maxima`: the window that gave each. Null without a gradient.
    float* workspace;          // as `PoolingWorkspace` measures it
    float* d_table;            // zero at the start
    long workspace_floats;

    // Windows of only padding all give the same value, so a word is cut after the first of them.
    long cut_length(long word) const { return minimum(word_lengths[word] + widest, length); }
};

// A thread works on a bank of this many filters at a time.
constexpr int BANK_VECTORS = 2, BANK = BANK_VECTORS * LANES;

// Divides a job's workspace into arrays. With a null workspace, it only measures the size.
struct PoolingWorkspace {
    int32_t* used;     // the number of characters in use, and then their ids
    int32_t* indices;  // [characters]: each one's index among those in use
    int32_t* starts;   // [words + 1]: where each word starts in `text`
    int32_t* text;     // all words' characters end to end, as those indices
    // Each thread has its own of these.
    float* weights;  // [size, width, BANK]
    float* terms;    // [in use, width, BANK], or their gradient
    float* d_used;   // [in use, size]
    long thread_floats, floats = 0;

    PoolingWorkspace(const Pooling& job, long threads, long thread) {
        long total_length = 0;
        for (long word = 0; word < job.words; word++) total_length += job.cut_length(word);
        const long most_used = minimum(job.characters, total_length);
        auto allocate = [&](long count) {
            const long first = floats;
            floats += ceil_div(count, CACHE_LINE) * CACHE_LINE;
            return job.workspace ? job.workspace + first : nullptr;
        };
        used = (int32_t*)allocate(1 + most_used), indices = (int32_t*)allocate(job.characters);
        starts = (int32_t*)allocate(job.words + 1), text = (int32_t*)allocate(total_length);
        const long shared = floats;
        weights = allocate(job.size * job.widest * BANK);
        terms = allocate(most_used * job.widest * BANK);
        d_used = allocate(most_used * job.size);
        thread_floats = floats - shared, floats = shared + threads * thread_floats;
        const long shift = thread * thread_floats;
        weights += shift, terms += shift, d_used += shift;
    }
};

// Falls back to one thread if the number of threads was raised after the workspace was measured.
inline long threads_that_fit(const Pooling& job, long threads) {
    return PoolingWorkspace(job, threads, 0).floats <= job.workspace_floats ? threads : 1;
}

// Lists the characters in use, and rewrites the words as indices into that list. All threads call
// this together.
inline PoolingWorkspace index_characters(const Pooling& job) {
    const PoolingWorkspace workspace(job, openmp.thread_count(), openmp.thread_id());
    parallel_for(1, [&](long) {
        memset(workspace.indices, -1, 4 * job.characters);
        int32_t count = 0, end = workspace.starts[0] = 0;
        for (long word = 0; word < job.words; workspace.starts[++word] = end)
            for (long k = 0, length = job.cut_length(word); k < length; k++) {
                const long id = job.ids[word * job.length + k];
                if (workspace.indices[id] < 0)
                    workspace.indices[id] = count, workspace.used[++count] = id;
                workspace.text[end++] = workspace.indices[id];
            }
        workspace.used[0] = count;
    });
    return workspace;
}

struct Bank {
    const Convolution& convolution;
    long first, count;  // among that convolution's filters
    long column;        // the first filter's index among all filters
};

// Calls `work` for each of this thread's banks, after copying its weights to the workspace.
template <class Work>
INLINE void each_bank(const Pooling& job, const PoolingWorkspace& workspace, Work work) {
    const long threads = openmp.thread_count(), thread = openmp.thread_id();
    long bank_index = 0, column = 0;
    for (const Convolution* c = job.convolutions; c < job.convolutions + job.count; c++) {
        for (long first = 0, inputs = job.size * c->width; first < c->filters; first += BANK) {
            if (bank_index++ % threads != thread) continue;
            const long count = minimum(BANK, c->filters - first);
            for (long base = 0; base < BANK; base += LANES)
                transpose_rows(c->weight + (first + base) * inputs, inputs, count - base, inputs,
                               workspace.weights + base, BANK);
            work(Bank{*c, first, count, column + first});
        }
        column += c->filters;
    }
}

// Computes the bank's term for every character in use, at every offset in a window.
inline void compute_terms(const Pooling& job, const PoolingWorkspace& workspace, long width) {
    const long count = workspace.used[0], size = job.size;
    for (long first = 0; first < count; first += 4) {
        const float* vectors[4];
        EACH_OF(4)
            vectors[i] = job.table + workspace.used[1 + minimum(first + i, count - 1)] * size;
        for (long offset = 0; offset < width; offset++) {
            Floats sums[4][BANK_VECTORS] = {};
            for (long k = 0; k < size; k++) {
                const float* weights = workspace.weights + (k * width + offset) * BANK;
                UNROLLED for (int c = 0; c < 4; c++)
                    EACH_OF(BANK_VECTORS) sums[c][i] += vectors[c][k] * load(weights + i * LANES);
            }
            UNROLLED for (int c = 0; c < 4; c++) {
                float* to =
                    workspace.terms + (minimum(first + c, count - 1) * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) store(to + i * LANES, sums[c][i]);
            }
        }
    }
}

inline void find_maxima(const Pooling& job, const PoolingWorkspace& workspace, const Bank& bank) {
    const long width = bank.convolution.width;
    const float* terms = workspace.terms;
    for (long word = 0; word < job.words; word++) {
        const int32_t* text = workspace.text + workspace.starts[word];
        const long windows = minimum(job.word_lengths[word] + 1, job.cut_length(word) - width + 1);
        const long at = word * job.filters + bank.column;
        prefetch(job.maxima + at + 4 * job.filters, BANK);
        Floats best[BANK_VECTORS];
        Ints argmax[BANK_VECTORS] = {};
        EACH_OF(BANK_VECTORS) best[i] = broadcast(-__builtin_inff());
        for (int32_t window = 0; window < windows; window++) {
            Floats sums[BANK_VECTORS] = {};
            for (long offset = 0; offset < width; offset++) {
                const float* term = terms + (text[window + offset] * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) sums[i] += load(term + i * LANES);
            }
            EACH_OF(BANK_VECTORS) {
                argmax[i] = sums[i] > best[i] ? Ints{} + window : argmax[i];
                best[i] = maximum(best[i], sums[i]);
            }
        }
        EACH_OF(BANK_VECTORS) {
            const long k = i * LANES, valid = bank.count - k;
            const Floats bias = load(bank.convolution.bias + bank.first + k, valid);
            store(job.maxima + at + k, best[i] + bias, valid);
            if (job.argmax) store((float*)job.argmax + at + k, (Floats)argmax[i], valid);
        }
    }
}

inline void pool_forward(const Pooling& job) {
    const PoolingWorkspace workspace = index_characters(job);
    each_bank(job, workspace, [&](const Bank& bank) {
        compute_terms(job, workspace, bank.convolution.width);
        find_maxima(job, workspace, bank);
    });
}

// Only the terms of the window that gave a maximum have a gradient.
inline void term_gradients(const Pooling& job, const PoolingWorkspace& workspace,
                           const Bank& bank) {
    const long width = bank.convolution.width;
    float* d_terms = workspace.terms;
    memset(d_terms, 0, 4 * workspace.used[0] * width * BANK);
    for (long word = 0; word < job.words; word++) {
        const int32_t* text = workspace.text + workspace.starts[word];
        const long windows = minimum(job.word_lengths[word] + 1, job.cut_length(word) - width + 1);
        const long at = word * job.filters + bank.column;
        Floats d_maxima[BANK_VECTORS];
        Ints argmax[BANK_VECTORS];
        EACH_OF(BANK_VECTORS) {
            d_maxima[i] = load(job.maxima + at + i * LANES, bank.count - i * LANES);
            argmax[i] = (Ints)load(job.argmax + at + i * LANES, bank.count - i * LANES);
        }
        for (int32_t window = 0; window < windows; window++) {
            Floats routed[BANK_VECTORS];
            EACH_OF(BANK_VECTORS) routed[i] = argmax[i] == window ? d_maxima[i] : Floats{};
            for (long offset = 0; offset < width; offset++) {
                float* term = d_terms + (text[window + offset] * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) store(term + i * LANES, load(term + i * LANES) + routed[i]);
            }
        }
    }
}

// Backpropagates from the terms to the character embeddings, and then to the weights.
inline void parameter_gradients(const Pooling& job, const PoolingWorkspace& workspace,
                                const Bank& bank) {
    const long width = bank.convolution.width, count = workspace.used[0], size = job.size;
    for (long used = 0; used < count; used++)
        for (long first = 0; first < size; first += LANES) {
            // There is one sum for each embedding dimension, with a lane for each filter.
            Floats sums[LANES] = {};
            for (long at = 0; at < width * BANK; at += LANES) {
                const Floats d_term = load(workspace.terms + used * width * BANK + at);
                EACH_OF(LANES) {
                    const long k = minimum(first + i, size - 1);
                    sums[i] += d_term * load(workspace.weights + k * width * BANK + at);
                }
            }
            transpose(sums);
            float* to = workspace.d_used + used * size + first;
            Floats total = load(to, size - first);
            EACH_OF(LANES) total += sums[i];
            store(to, total, size - first);
        }
    for (long first = 0; first < size; first += 8)
        for (long at = 0; at < width * BANK; at += LANES) {
            Floats sums[8] = {};
            for (long used = 0; used < count; used++) {
                const Floats d_term = load(workspace.terms + used * width * BANK + at);
                const float* vector = job.table + workspace.used[1 + used] * size;
                EACH_OF(8) sums[i] += d_term * vector[minimum(first + i, size - 1)];
            }
            // The weights are no longer needed, so their gradient overwrites them.
            float* to = workspace.weights + at;
            EACH_OF(8) store(to + minimum(first + i, size - 1) * width * BANK, sums[i]);
        }
    float* d_weight = bank.convolution.d_weight + bank.first * size * width;
    for (long filter = 0; filter < bank.count; filter++)
        for (long k = 0; k < size * width; k++) *d_weight++ = workspace.weights[k * BANK + filter];
}

inline void pool_backward(const Pooling& job) {
    const PoolingWorkspace workspace = index_characters(job);
    memset(workspace.d_used, 0, 4 * workspace.used[0] * job.size);
    each_bank(job, workspace, [&](const Bank& bank) {
        term_gradients(job, workspace, bank);
        parameter_gradients(job, workspace, bank);
    });
    openmp.barrier();
    if (openmp.thread_id() > 0) return;
    for (long thread = 0; thread < openmp.thread_count(); thread++) {
        const float* d_used = workspace.d_used + thread * workspace.thread_floats;
        for (long used = 1; used <= workspace.used[0]; used++)
            for (long k = 0; k < job.size; k++)
                job.d_table[workspace.used[used] * job.size + k] += *d_used++;
    }
}
