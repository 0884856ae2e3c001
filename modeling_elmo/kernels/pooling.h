// The character CNN's convolutions, and each filter's maximum over a word.
#pragma once

#include "products.h"

struct Convolution {
    long filters, width;
    const float* weight;  // [filters, size, width]
    const float* bias;    // [filters]
    float* d_weight;      // like `weight`
};

struct Pooling {
    const Convolution* convolutions;
    long count, filters;  // of convolutions, and of all their filters
    long size, widest;    // of a character's vector, and in characters
    long words, length;
    const long* ids;      // [words, length]
    const long* spelled;  // [words]: from here on, each is filler
    const float* table;   // [characters, size]
    float* maxima;        // [words, filters], or their gradient
    int32_t* places;      // like `maxima`: the window that gave each. Null without a gradient.
    float* room;          // of `pooling_room` floats
    float* d_table;       // zero at the start

    // Windows of pure filler are all alike, so a word is cut after the first.
    long kept(long word) const { return smaller(spelled[word] + widest, length); }
};

// How a job's room is shared out.
struct PoolingRoom {
    long* starts;                      // [words + 1]: in characters
    float *characters, *d_characters;  // [all kept, size]. A window is consecutive numbers in it.
    float *by_window, *other_form;     // one convolution's filters, or their gradient
    long floats = 0;

    explicit PoolingRoom(const Pooling& job) {
        long kept = 0, weights = 0;
        for (long word = 0; word < job.words; word++) kept += job.kept(word);
        for (const Convolution* c = job.convolutions; c < job.convolutions + job.count; c++) {
            const long padded = blocks_of(c->filters, PANEL) * PANEL * c->width * job.size;
            weights = padded > weights ? padded : weights;
        }
        auto take = [&](long count) {
            const long first = floats;
            floats += blocks_of(count, LINE) * LINE;
            return job.room ? job.room + first : nullptr;
        };
        starts = (long*)take(2 * (job.words + 1));
        characters = take(kept * job.size), d_characters = take(job.d_table ? kept * job.size : 0);
        by_window = take(weights), other_form = take(weights);
    }
};

// Lays the words' embedded characters end to end. All threads call this together.
inline void embed_characters(const Pooling& job, const PoolingRoom& room) {
#pragma omp single
    {
        room.starts[0] = 0;
        for (long word = 0; word < job.words; word++)
            room.starts[word + 1] = room.starts[word] + job.kept(word);
    }
#pragma omp for schedule(static)
    for (long word = 0; word < job.words; word++)
        for (long place = 0; place < job.kept(word); place++)
            memcpy(room.characters + (room.starts[word] + place) * job.size,
                   job.table + job.ids[word * job.length + place] * job.size, 4 * job.size);
}

// From [count, rows, columns] to [count, columns, rows]. All threads call this together.
inline void transpose_each(const float* from, long count, long rows, long columns, float* to) {
#pragma omp for schedule(static)
    for (long at = 0; at < count * rows * columns; at += rows * columns)
        for (long column = 0; column < columns; column++)
#pragma GCC unroll 4
            for (long row = 0; row < rows; row++)
                to[at + column * rows + row] = from[at + row * columns + column];
}

// Keeps each filter's largest sum over one word's windows, which are the rows.
struct MaximumSink {
    const float* bias;
    long filters, windows;
    float* maxima;
    int32_t* places;

    void expect(const Sums&) const {}

    void finish(const Sums& s) const {
        for (long k = 0; k < smaller(PANEL, filters - s.panel * PANEL); k += LANES) {
            const long filter = s.panel * PANEL + k, real = filters - filter;
            Floats best = s.first_row ? load(maxima + filter, real) : s.at(0, k);
            Ints place = s.first_row && places ? (Ints)load(places + filter, real) : Ints{};
            for (long row = 0; row < s.rows; row++) {
                place = s.at(row, k) > best ? Ints{} + int32_t(s.first_row + row) : place;
                best = larger(best, s.at(row, k));
            }
            if (s.first_row + s.rows == windows) best += load(bias + filter, real);
            store(maxima + filter, best, real);
            if (places) store((float*)places + filter, (Floats)place, real);
        }
    }
};

inline void pool_forward(const Pooling& job) {
    const PoolingRoom room(job);
    embed_characters(job, room);
    for (long index = 0, first_filter = 0; index < job.count; index++) {
        const Convolution& c = job.convolutions[index];
        const long inputs = c.width * job.size;
        const Weights filters = {FP32, 1, c.filters, inputs, room.other_form};
        transpose_each(c.weight, c.filters, job.size, c.width, room.by_window);
        pack({room.by_window, c.filters, inputs, inputs, 1}, filters);
        // The next convolution's packing comes after a barrier, so none is needed here.
#pragma omp for schedule(static, 2) nowait
        for (long word = 0; word < job.words; word++) {
            const long windows = smaller(job.spelled[word] + 1, job.kept(word) - c.width + 1);
            const long at = word * job.filters + first_filter;
            const Rows rows = {room.characters + room.starts[word] * job.size, windows, job.size};
            const MaximumSink sink = {c.bias, c.filters, windows, job.maxima + at,
                                      job.places ? job.places + at : nullptr};
            for (long first = 0; first < windows; first += BLOCK_ROWS) {
                const Block block(rows, filters, first, smaller(BLOCK_ROWS, windows - first));
                for (long panel = 0; panel * PANEL < c.filters; panel++)
                    block.multiply(panel, panel + 1, sink);
            }
        }
        first_filter += c.filters;
    }
}

INLINE void add_scaled(float* to, float scale, const float* from, long count) {
    long k = 0;
    for (; k + LANES <= count; k += LANES) store(to + k, load(to + k) + scale * load(from + k));
    if (k < count)
        store(to + k, load(to + k, count - k) + scale * load(from + k, count - k), count - k);
}

// Only the window that gave a maximum has a gradient, which is far less work than in a convolution.
inline void pool_backward(const Pooling& job) {
    const PoolingRoom room(job);
    embed_characters(job, room);
#pragma omp for schedule(static)
    for (long word = 0; word < job.words; word++)
        memset(room.d_characters + room.starts[word] * job.size, 0, 4 * job.kept(word) * job.size);

    for (long index = 0, first_filter = 0; index < job.count; index++) {
        const Convolution& c = job.convolutions[index];
        const long inputs = c.width * job.size;
        // Calls `add` with the place of the window that won, its gradient and the filter's place.
        auto each_filter = [&](long word, long first, long end, auto add) {
            const int32_t* places = job.places + word * job.filters + first_filter;
            const float* d_maxima = job.maxima + word * job.filters + first_filter;
            const long start = room.starts[word], size = job.size;
            for (long filter = first; filter < end; filter++)
                add((start + places[filter]) * size, d_maxima[filter], filter * inputs);
        };
        transpose_each(c.weight, c.filters, job.size, c.width, room.by_window);
#pragma omp for schedule(static) nowait
        for (long word = 0; word < job.words; word++)
            each_filter(word, 0, c.filters, [=](long window, float gradient, long filter) {
                add_scaled(room.d_characters + window, gradient, room.by_window + filter, inputs);
            });
#pragma omp for schedule(static)
        for (long first = 0; first < c.filters; first += LINE) {
            const long end = smaller(first + LINE, c.filters);
            memset(room.other_form + first * inputs, 0, 4 * (end - first) * inputs);
            for (long word = 0; word < job.words; word++)
                each_filter(word, first, end, [=](long window, float gradient, long filter) {
                    add_scaled(room.other_form + filter, gradient, room.characters + window, inputs);
                });
        }
        transpose_each(room.other_form, c.filters, c.width, job.size, c.d_weight);
        first_filter += c.filters;
    }
#pragma omp single
    for (long word = 0; word < job.words; word++)
        for (long place = 0; place < job.kept(word); place++)
            add_scaled(job.d_table + job.ids[word * job.length + place] * job.size, 1,
                       room.d_characters + (room.starts[word] + place) * job.size, job.size);
}
