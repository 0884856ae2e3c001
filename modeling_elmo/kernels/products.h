// A matrix product shared among threads, whose sums are handed on while they are in the cache.
#pragma once

#include <omp.h>

#include "tiles.h"

constexpr long BLOCK_ROWS = 192;

// Part of one row of a product: `count` outputs from `output` on, in each group.
struct Sums {
    long row, output, count;
    const float* first;
    Floats at(long lane, long group = 0) const {
        return load(first + group * BLOCK_ROWS * PANEL + lane);
    }
};

// Calls `finish(sums)` for all of `view @ weights.T`. All threads call this together.
template <class Finish>
void multiply(const View& view, const Weights& weights, float* room, Finish finish) {
    const Rows rows = prepare(view, weights, room);
    const long threads = omp_get_num_threads(), thread = omp_get_thread_num();
    const long panels = weights.panels();
    // Rows are also split if there are too few panels for the threads to get equal shares.
    long splits = blocks_of(rows.count, BLOCK_ROWS);
    while (splits * panels % threads && splits * panels < 8 * threads && 12 * splits < rows.count)
        splits++;
    const long begin = splits * panels * thread / threads;
    const long end = splits * panels * (thread + 1) / threads;

    alignas(64) float sums[4][BLOCK_ROWS * PANEL];
    for (long job = begin; job < end; job++) {
        long split = job / panels, panel = job % panels, first_row = rows.count * split / splits;
        Block block = {first_row, rows.count * (split + 1) / splits - first_row, 0, panel};
        for (; block.group < weights.groups; block.group++) {
            block.next_panel = block.group + 1 < weights.groups
                                   ? weights.panel(block.group + 1, panel)
                                   : weights.panel(0, (panel + 1) % panels);
            multiply_block(rows, weights, block, sums[block.group]);
        }
        const long first = panel * PANEL, width = smaller(PANEL, weights.outputs - first);
        for (long row = 0; row < block.rows; row++)
            finish(Sums{first_row + row, first, width, sums[0] + row * PANEL});
    }
#pragma omp barrier
}
