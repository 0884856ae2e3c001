// A matrix product shared among threads, whose sums are handed on while they are in the cache.
//
// What takes them is a sink. `sink.expect(sums)` is called just before their last tile, to fetch
// whatever else it will touch while the tile multiplies, and `sink.finish(sums)` just after it.
#pragma once

#include "threads.h"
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
        const float* scales = w.format == INT8 ? w.scales + panel * chunks * 2 * PANEL : nullptr;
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
                if (w.format == INT8) t.w_scales = scales + chunk * 2 * PANEL;
                if (w.format == INT8) fetch(t.w_scales, 2 * PANEL);
                // One tile is bound by memory and looks just ahead. More have time for a chunk.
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

    Rows x;
    Weights w;
    long first_row, chunks, passes;
    long tiles, height, taller;  // so many tiles have one row more than `height`
    long pace, width;
    Strips strips[2];
};

// Gives `sink` all of `rows @ weights.T`. All threads call this together. Weights that are used
// again and again should be used `backwards` every other time, to start with what the cache holds.
template <class Sink>
void multiply(Member& self, const Rows& rows, const Weights& weights, const Sink& sink,
              bool backwards = false) {
    const long threads = self.threads, panels = weights.panels();
    // Rows are also split if there are too few panels for the threads to get equal shares.
    long splits = blocks_of(rows.count, BLOCK_ROWS);
    while (splits * panels % threads && splits * panels < 8 * threads && 12 * splits < rows.count)
        splits++;
    auto block_of = [&](long split) {
        const long first_row = rows.count * split / splits;
        return Block(rows, weights, first_row, rows.count * (split + 1) / splits - first_row);
    };
    Block block = block_of(0);
    long first_job = 0;  // of that block
    const bool is_heavy = rows.count * weights.inputs >= 4096;
    self.share(splits * panels, is_heavy, backwards, [&](long job, long next_job) {
        if (job < first_job || job >= first_job + panels)
            block = block_of(job / panels), first_job = job - job % panels;
        long next_panel = next_job - first_job;
        next_panel += next_panel < 0 ? panels : next_panel >= panels ? -panels : 0;
        block.multiply(job - first_job, next_panel, sink);
    });
}

// The same for rows that are not yet in the weights' format.
template <class Sink>
void multiply(Member& self, const View& view, const Weights& weights, float* room, const Sink& sink,
              bool backwards = false) {
    multiply(self, prepare(view, weights, room), weights, sink, backwards);
}
