// A matrix product shared among threads, whose sums are handed on while they are in the cache.
//
// What takes them is a sink. `sink.expect(sums)` is called just before their last tile, to fetch
// whatever else it will touch while the tile multiplies, and `sink.finish(sums)` just after it.
#pragma once

#include <omp.h>

#include "tiles.h"

constexpr long BLOCK_ROWS = 192;

struct Sums {  // one tile's: a few rows by one panel
    long first_row, rows, panel;
    const float* values;  // [rows, PANEL]
    Floats at(long row, long column) const { return load(values + row * PANEL + column); }
};

// Up to BLOCK_ROWS rows of a product, in tiles, by any of its panels.
class Block {
   public:
    Block(const Rows& x, const Weights& w, long first_row, long rows)
        : x(x), w(w), first_row(first_row), chunks(w.chunks()), passes(w.passes()) {
        // Rows are shared out evenly, as a tile of one or two would wait for its weights.
        tiles = blocks_of(rows, tile_rows(w.format));
        height = rows / tiles, taller = rows % tiles;
        pace = blocks_of(TURN_BYTES, tiles * passes);
        const long outputs = w.groups == 1 ? w.outputs : PANEL;
        EACH_OF(2) strips[i] = strips_for(w.format, height + i, outputs, pace);
        // Weights in place are read a few outputs at a time, which is their order in memory.
        width = w.format != IN_PLACE ? PANEL : tiles == 1 && chunks > 1 ? STRIP_VECTORS : PANEL / 4;
    }

    template <class Sink>
    void multiply(long panel, long next_panel, const Sink& sink) const {
        alignas(64) float sums[BLOCK_ROWS * PANEL];
        const bool is_packed = w.format != IN_PLACE;
        const long size = w.lanes_for(w.chunk()), depth = w.depth();
        const long turns = chunks * passes, is_kept = turns > 1 || width < PANEL;
        const long outputs = w.groups == 1 ? smaller(width, w.outputs - panel * PANEL) : width;
        for (long output = 0; output < PANEL; output += width) {
            const bool is_last_output = output + width == PANEL;
            const float* weights = start_of(panel, output);
            const float* next =
                is_last_output ? start_of(next_panel, 0) : start_of(panel, output + width);
            Prefetcher ahead = {(const char*)next, pace};
            for (long turn = 0; turn < turns; turn++) {
                const long chunk = passes == 1 ? turn : turn / 2, pass = turn - chunk * passes;
                const long first = chunk * size, shift = first_row + pass * x.count;
                const bool is_last = is_last_output && turn == turns - 1;
                Tile t;
                t.depth = smaller(size, depth - first), t.is_first = turn == 0;
                t.w = weights + (is_packed ? PANEL : 1) * first;
                t.x_stride = x.stride, t.w_stride = is_packed ? t.depth : depth;
                t.x_scales_stride = chunks;
                if (w.format == INT8) t.w_scales = w.scales + (panel * chunks + chunk) * PANEL;
                // One tile is bound by memory and looks just ahead. More have time for a whole chunk.
                if (is_packed && pass == 0) {
                    const float* later = chunk + 1 < chunks ? t.w + PANEL * size : next;
                    ahead.next = (const char*)(tiles == 1 ? t.w + NEAR : later);
                }
                for (long tile = 0, done = 0; tile < tiles; tile++) {
                    const long is_taller = tile < taller, rows = height + is_taller;
                    t.x = x.lanes + (shift + done) * x.stride + first;
                    if (w.format == INT8) t.x_scales = x.scales + (shift + done) * chunks + chunk;
                    t.sums = sums + is_kept * done * PANEL + output;
                    const Sums finished = {first_row + done, rows, panel, t.sums - output};
                    if (is_last) sink.expect(finished);
                    strips[is_taller](t, outputs, ahead);
                    if (is_last) sink.finish(finished);
                    done += rows;
                }
            }
        }
    }

   private:
    static constexpr long NEAR = 2048;  // floats

    const float* start_of(long panel, long column) const {
        return w.format == IN_PLACE ? w.lanes + w.row_of(panel, column) * w.inputs
                                    : w.packed_panel(panel);
    }

    const Rows x;
    const Weights w;
    const long first_row, chunks, passes;
    long tiles, height, taller;  // so many tiles have one row more than `height`
    long pace, width;
    Strips strips[2];
};

// Gives `sink` all of `rows @ weights.T`. All threads call this together. Weights that are used
// again and again should be used `backwards` every other time, to start with what the cache holds.
template <class Sink>
void multiply(const Rows& rows, const Weights& weights, const Sink& sink, bool backwards = false) {
    const long threads = omp_get_num_threads(), thread = omp_get_thread_num();
    const long panels = weights.panels();
    // Rows are also split if there are too few panels for the threads to get equal shares.
    long splits = blocks_of(rows.count, BLOCK_ROWS);
    while (splits * panels % threads && splits * panels < 8 * threads && 12 * splits < rows.count)
        splits++;
    const long begin = splits * panels * thread / threads;
    const long end = splits * panels * (thread + 1) / threads;

    for (long split = begin / panels; split * panels < end; split++) {
        const long first_row = rows.count * split / splits;
        const Block block(rows, weights, first_row, rows.count * (split + 1) / splits - first_row);
        const long low = split == begin / panels ? begin % panels : 0;
        const long count = smaller(panels, end - split * panels) - low;
        auto panel = [&](long index) { return low + (backwards ? count - 1 - index : index); };
        for (long index = 0; index < count; index++)
            block.multiply(panel(index), index + 1 < count ? panel(index + 1) : 0, sink);
    }
#pragma omp barrier
}
