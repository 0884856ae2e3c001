// The character CNN's convolutions, and each filter's maximum over a word.
//
// A window's sum has one term for each of its characters, and few characters are in use. So every
// term is computed once, and a window only looks them up and adds them.
#pragma once

#include <omp.h>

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
    const long* ids;      // [words, length]
    const long* spelled;  // [words]: from here on, each is filler
    const float* table;   // [characters, size]
    float* maxima;        // [words, filters], or their gradient
    int32_t* places;      // like `maxima`: the window that gave each. Null without a gradient.
    float* room;          // as `PoolingRoom` measures it
    float* d_table;       // zero at the start
    long room_floats;

    // Windows of pure filler are all alike, so a word is cut after the first.
    long kept(long word) const { return smaller(spelled[word] + widest, length); }
};

// A thread takes this many filters at a time, which are a bank.
constexpr int BANK_VECTORS = 2, BANK = BANK_VECTORS * LANES;

// How a job's room is shared out.
struct PoolingRoom {
    int32_t* used;     // the number of characters in use, and then their ids
    int32_t* numbers;  // [characters]: each one's place among those in use
    int32_t* starts;   // [words + 1]: in `text`
    int32_t* text;     // the words end to end, as those places
    // Each thread has its own of these.
    float* weights;  // [size, width, BANK]
    float* terms;    // [in use, width, BANK], or their gradient
    float* d_used;   // [in use, size]
    long own_floats, floats = 0;

    PoolingRoom(const Pooling& job, long threads, long thread) {
        long kept = 0;
        for (long word = 0; word < job.words; word++) kept += job.kept(word);
        const long most_used = smaller(job.characters, kept);
        auto take = [&](long count) {
            const long first = floats;
            floats += blocks_of(count, LINE) * LINE;
            return job.room ? job.room + first : nullptr;
        };
        used = (int32_t*)take(1 + most_used), numbers = (int32_t*)take(job.characters);
        starts = (int32_t*)take(job.words + 1), text = (int32_t*)take(kept);
        const long shared = floats;
        weights = take(job.size * job.widest * BANK), terms = take(most_used * job.widest * BANK);
        d_used = take(most_used * job.size);
        own_floats = floats - shared, floats = shared + threads * own_floats;
        const long shift = thread * own_floats;
        weights += shift, terms += shift, d_used += shift;
    }
};

// The number of threads may have been raised since the room was measured.
inline long threads_with_room(const Pooling& job, long threads) {
    return PoolingRoom(job, threads, 0).floats <= job.room_floats ? threads : 1;
}

// All threads call this together.
inline PoolingRoom read_words(const Pooling& job) {
    const PoolingRoom room(job, omp_get_num_threads(), omp_get_thread_num());
#pragma omp single
    {
        memset(room.numbers, -1, 4 * job.characters);
        int32_t count = 0, end = room.starts[0] = 0;
        for (long word = 0; word < job.words; room.starts[++word] = end)
            for (long place = 0, kept = job.kept(word); place < kept; place++) {
                const long id = job.ids[word * job.length + place];
                if (room.numbers[id] < 0) room.numbers[id] = count, room.used[++count] = id;
                room.text[end++] = room.numbers[id];
            }
        room.used[0] = count;
    }
    return room;
}

struct Bank {
    const Convolution& convolution;
    long first, count;  // of that one's filters
    long column;        // the first's, among all filters
};

// Calls `work` with this thread's banks, each once its weights are in `room`.
template <class Work>
INLINE void each_bank(const Pooling& job, const PoolingRoom& room, Work work) {
    const long threads = omp_get_num_threads(), thread = omp_get_thread_num();
    long turn = 0, column = 0;
    for (const Convolution* c = job.convolutions; c < job.convolutions + job.count; c++) {
        for (long first = 0, inputs = job.size * c->width; first < c->filters; first += BANK) {
            if (turn++ % threads != thread) continue;
            const long count = smaller(BANK, c->filters - first);
            for (long base = 0; base < BANK; base += LANES)
                transpose_rows(c->weight + (first + base) * inputs, inputs, count - base, inputs,
                               room.weights + base, BANK);
            work(Bank{*c, first, count, column + first});
        }
        column += c->filters;
    }
}

inline void compute_terms(const Pooling& job, const PoolingRoom& room, long width) {
    const long count = room.used[0], size = job.size;
    for (long first = 0; first < count; first += 4) {
        const float* vectors[4];
        EACH_OF(4) vectors[i] = job.table + room.used[1 + smaller(first + i, count - 1)] * size;
        for (long offset = 0; offset < width; offset++) {
            Floats sums[4][BANK_VECTORS] = {};
            for (long k = 0; k < size; k++) {
                const float* weights = room.weights + (k * width + offset) * BANK;
                UNROLLED for (int c = 0; c < 4; c++)
                    EACH_OF(BANK_VECTORS) sums[c][i] += vectors[c][k] * load(weights + i * LANES);
            }
            UNROLLED for (int c = 0; c < 4; c++) {
                float* to = room.terms + (smaller(first + c, count - 1) * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) store(to + i * LANES, sums[c][i]);
            }
        }
    }
}

inline void find_maxima(const Pooling& job, const PoolingRoom& room, const Bank& bank) {
    const long width = bank.convolution.width;
    const float* terms = room.terms;
    for (long word = 0; word < job.words; word++) {
        const int32_t* text = room.text + room.starts[word];
        const long windows = smaller(job.spelled[word] + 1, job.kept(word) - width + 1);
        const long at = word * job.filters + bank.column;
        fetch(job.maxima + at + 4 * job.filters, BANK);
        Floats best[BANK_VECTORS];
        Ints places[BANK_VECTORS] = {};
        EACH_OF(BANK_VECTORS) best[i] = filled(-__builtin_inff());
        for (int32_t window = 0; window < windows; window++) {
            Floats sums[BANK_VECTORS] = {};
            for (long offset = 0; offset < width; offset++) {
                const float* term = terms + (text[window + offset] * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) sums[i] += load(term + i * LANES);
            }
            EACH_OF(BANK_VECTORS) {
                places[i] = sums[i] > best[i] ? Ints{} + window : places[i];
                best[i] = larger(best[i], sums[i]);
            }
        }
        EACH_OF(BANK_VECTORS) {
            const long k = i * LANES, real = bank.count - k;
            const Floats bias = load(bank.convolution.bias + bank.first + k, real);
            store(job.maxima + at + k, best[i] + bias, real);
            if (job.places) store((float*)job.places + at + k, (Floats)places[i], real);
        }
    }
}

inline void pool_forward(const Pooling& job) {
    const PoolingRoom room = read_words(job);
    each_bank(job, room, [&](const Bank& bank) {
        compute_terms(job, room, bank.convolution.width);
        find_maxima(job, room, bank);
    });
}

// Only the terms of the window that gave a maximum have a gradient.
inline void term_gradients(const Pooling& job, const PoolingRoom& room, const Bank& bank) {
    const long width = bank.convolution.width;
    float* d_terms = room.terms;
    memset(d_terms, 0, 4 * room.used[0] * width * BANK);
    for (long word = 0; word < job.words; word++) {
        const int32_t* text = room.text + room.starts[word];
        const long windows = smaller(job.spelled[word] + 1, job.kept(word) - width + 1);
        const long at = word * job.filters + bank.column;
        Floats d_maxima[BANK_VECTORS];
        Ints places[BANK_VECTORS];
        EACH_OF(BANK_VECTORS) {
            d_maxima[i] = load(job.maxima + at + i * LANES, bank.count - i * LANES);
            places[i] = (Ints)load(job.places + at + i * LANES, bank.count - i * LANES);
        }
        for (int32_t window = 0; window < windows; window++) {
            Floats won[BANK_VECTORS];
            EACH_OF(BANK_VECTORS) won[i] = places[i] == window ? d_maxima[i] : Floats{};
            for (long offset = 0; offset < width; offset++) {
                float* term = d_terms + (text[window + offset] * width + offset) * BANK;
                EACH_OF(BANK_VECTORS) store(term + i * LANES, load(term + i * LANES) + won[i]);
            }
        }
    }
}

// From the terms' gradients to those of the characters, and then to those of the weights.
inline void factor_gradients(const Pooling& job, const PoolingRoom& room, const Bank& bank) {
    const long width = bank.convolution.width, count = room.used[0], size = job.size;
    for (long used = 0; used < count; used++)
        for (long first = 0; first < size; first += LANES) {
            Floats sums[LANES] = {};  // one for each number of the character, still by filter
            for (long at = 0; at < width * BANK; at += LANES) {
                const Floats d_term = load(room.terms + used * width * BANK + at);
                EACH_OF(LANES) {
                    const long k = smaller(first + i, size - 1);
                    sums[i] += d_term * load(room.weights + k * width * BANK + at);
                }
            }
            transpose(sums);
            float* to = room.d_used + used * size + first;
            Floats total = load(to, size - first);
            EACH_OF(LANES) total += sums[i];
            store(to, total, size - first);
        }
    for (long first = 0; first < size; first += 8)
        for (long at = 0; at < width * BANK; at += LANES) {
            Floats sums[8] = {};
            for (long used = 0; used < count; used++) {
                const Floats d_term = load(room.terms + used * width * BANK + at);
                const float* vector = job.table + room.used[1 + used] * size;
                EACH_OF(8) sums[i] += d_term * vector[smaller(first + i, size - 1)];
            }
            float* to = room.weights + at;  // the weights have been used, and lend their room
            EACH_OF(8) store(to + smaller(first + i, size - 1) * width * BANK, sums[i]);
        }
    float* d_weight = bank.convolution.d_weight + bank.first * size * width;
    for (long filter = 0; filter < bank.count; filter++)
        for (long k = 0; k < size * width; k++) *d_weight++ = room.weights[k * BANK + filter];
}

inline void pool_backward(const Pooling& job) {
    const PoolingRoom room = read_words(job);
    memset(room.d_used, 0, 4 * room.used[0] * job.size);
    each_bank(job, room, [&](const Bank& bank) {
        term_gradients(job, room, bank);
        factor_gradients(job, room, bank);
    });
#pragma omp barrier
    if (omp_get_thread_num() > 0) return;
    for (long thread = 0; thread < omp_get_num_threads(); thread++) {
        const float* d_used = room.d_used + thread * room.own_floats;
        for (long used = 1; used <= room.used[0]; used++)
            for (long k = 0; k < job.size; k++)
                job.d_table[room.used[used] * job.size + k] += *d_used++;
    }
}
