// A multithreaded matrix product that hands its sums to an epilogue while they are in the cache.
//
// An epilogue is whatever follows the product, such as adding a bias or updating an LSTM's cells.
// `warm_cache(sums)` is called just before the tile that completes the sums, to prefetch the other
// memory that the epilogue will touch. `finish(sums)` is called just after that tile.
#pragma once

#include "threads.h"
#include "tiles.h"

constexpr long BLOCK_ROWS = 192;

struct Sums {  // one tile's results, for a few rows by one panel
    long first_row, rows, panel;
    const float* values;  // [rows, PANEL]
    Floats at(long row, long column) const { return load(values + row * PANEL + column); }
};

// Multiplies up to BLOCK_ROWS rows, tile by tile, by any panel of the weights.
class Block {
   public:
    Block(const Rows& x, const Weights& w, long first_row, long rows)
        : x(x), w(w), first_row(first_row), chunks(w.chunks()), passes(w.passes()) {
        // Rows are divided evenly, as a tile of only one or two would stall on loading weights.
        tiles = ceil_div(rows, tile_rows(w.format));
        height = rows / tiles, taller = rows % tiles;
        pace = ceil_div(ITERATION_BYTES, tiles * passes);
        const long outputs = w.groups == 1 ? w.outputs : PANEL;
        EACH_OF(2) strips[i] = strips_for(w.format, height + i, outputs, pace);
        // Unpacked weights are read a few outputs at a time, which is their order in memory.
        width = w.format != IN_PLACE ? PANEL : tiles == 1 && chunks > 1 ? STRIP_VECTORS : PANEL / 4;
    }

    template <class Epilogue>
    void multiply(long panel, long next_panel, const Epilogue& epilogue) const {
        alignas(64) float sums[BLOCK_ROWS * PANEL];
        const bool is_packed = w.format != IN_PLACE;
        const long size = w.lanes_for(w.chunk()), depth = w.depth();
        const long rounds = chunks * passes, stores_partials = rounds > 1 || width < PANEL;
        const long outputs = w.groups == 1 ? minimum(width, w.outputs - panel * PANEL) : width;
        const float* scales = w.format == INT8 ? w.scales + panel * chunks * 2 * PANEL : nullptr;
        for (long output = 0; output < PANEL; output += width) {
            const bool is_last_output = output + width == PANEL;
            const float* weights = start_of(panel, output);
            const float* next =
                is_last_output ? start_of(next_panel, 0) : start_of(panel, output + width);
            Prefetcher ahead = {(const char*)next, pace};
            for (long round = 0; round < rounds; round++) {
                const long chunk = passes == 1 ? round : round / 2, pass = round - chunk * passes;
                const long first = chunk * size, shift = first_row + pass * x.count;
                const bool is_last = is_last_output && round == rounds - 1;
                Tile t;
                t.depth = minimum(size, depth - first), t.is_first = round == 0;
                t.w = weights + (is_packed ? PANEL : 1) * first;
                t.x_stride = x.stride, t.w_stride = is_packed ? t.depth : depth;
                t.x_scales_stride = chunks;
                if (w.format == INT8) t.w_scales = scales + chunk * 2 * PANEL;
                if (w.format == INT8) prefetch(t.w_scales, 2 * PANEL);
                // A single tile is memory-bound, and prefetches only a little ahead. Several tiles
                // take long enough to prefetch the whole next chunk.
                if (is_packed && pass == 0) {
                    const float* upcoming = chunk + 1 < chunks ? t.w + PANEL * size : next;
                    ahead.next = (const char*)(tiles == 1 ? t.w + NEAR_PREFETCH : upcoming);
                }
                for (long tile = 0, done = 0; tile < tiles; tile++) {
                    const long is_taller = tile < taller, rows = height + is_taller;
                    t.x = x.data + (shift + done) * x.stride + first;
                    if (w.format == INT8) t.x_scales = x.scales + (shift + done) * chunks + chunk;
                    t.sums = sums + stores_partials * done * PANEL + output;
                    const Sums finished = {first_row + done, rows, panel, t.sums - output};
                    if (is_last) epilogue.warm_cache(finished);
                    strips[is_taller](t, outputs, ahead);
                    if (is_last) epilogue.finish(finished);
                    done += rows;
                }
            }
        }
    }

   private:
    static constexpr long NEAR_PREFETCH = 2048;  // floats

    const float* start_of(long panel, long column) const {
        return w.format == IN_PLACE ? w.data + w.row_of(panel, column) * w.inputs
                                    : w.packed_panel(panel);
    }

    Rows x;
    Weights w;
    long first_row, chunks, passes;
    long tiles, height, taller;  // the first `taller` tiles have `height + 1` rows
    long pace, width;
    Strips strips[2];
};

// Computes `rows @ weights.T` and passes it to `epilogue`. All threads call this together. Weights
// that are used repeatedly should be traversed `backwards` every other time, to start with the part
// that is still in the cache.
template <class Epilogue>
void multiply(Worker& worker, const Rows& rows, const Weights& weights, const Epilogue& epilogue,
              bool backwards = false) {
    const long threads = worker.threads, panels = weights.panels();
    // Rows are also split if there are too few panels for the threads to get equal shares.
    long splits = ceil_div(rows.count, BLOCK_ROWS);
    while (splits * panels % threads && splits * panels < 8 * threads && 12 * splits < rows.count)
        splits++;
    auto block_of = [&](long split) {
        const long first_row = rows.count * split / splits;
        return Block(rows, weights, first_row, rows.count * (split + 1) / splits - first_row);
    };
    Block block = block_of(0);
    long first_job = 0;  // of that block
    const bool is_heavy = rows.count * weights.inputs >= 4096;
    worker.share_jobs(splits * panels, is_heavy, backwards, [&](long job, long next_job) {
        if (job < first_job || job >= first_job + panels)
            block = block_of(job / panels), first_job = job - job % panels;
        long next_panel = next_job - first_job;
        next_panel += next_panel < 0 ? panels : next_panel >= panels ? -panels : 0;
        block.multiply(job - first_job, next_panel, epilogue);
    });
}

// Does the same for rows that are not yet in the weights' format.
template <class Epilogue>
void multiply(Worker& worker, const View& view, const Weights& weights, float* workspace,
              const Epilogue& epilogue, bool backwards = false) {
    multiply(worker, prepare_rows(view, weights, workspace), weights, epilogue, backwards);
}
