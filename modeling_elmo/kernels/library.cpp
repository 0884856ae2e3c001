// What Python calls. It owns all memory, and `core/cpu_library.py` mirrors the structs.
#include "lstm.h"
#include "pooling.h"

template <class Work>
static void in_parallel(long threads, Work work) {
#pragma omp parallel num_threads(threads)
    {
        WithoutDenormals mode;
        work();
    }
}

extern "C" {

long elmo_row_room(const Weights* weights) { return row_room(*weights); }

void elmo_pack(long threads, const View* source, const Weights* weights) {
    in_parallel(threads, [&] {
#pragma omp for collapse(2) schedule(static)
        for (long group = 0; group < weights->groups; group++)
            for (long panel = 0; panel < weights->panels(); panel++)
                pack_panel(*source, *weights, group, panel);
    });
}

// out [rows, outputs] = rows @ weights.T + bias, if there is one.
void elmo_product(long threads, const View* rows, const Weights* weights, const float* bias,
                  float* room, float* out) {
    const long width = weights->outputs;
    in_parallel(threads, [&] {
        multiply(*rows, *weights, room, [&](Sums s) {
            float* to = out + s.row * width + s.output;
            for (long k = 0; k < s.count; k += LANES) {
                __builtin_prefetch(to + k + 2 * ROWS_AHEAD * width);
                Floats offset = bias ? load(bias + s.output + k, s.count - k) : Floats{};
                store(to + k, s.at(k) + offset, s.count - k);
            }
        });
    });
}

void elmo_pool_forward(long threads, const Pooling* job) {
    in_parallel(threads, [&] { pool_forward(*job); });
}

void elmo_pool_backward(long threads, const Pooling* job) {
    in_parallel(threads, [&] { pool_backward(*job); });
}

void elmo_lstm_forward(long threads, const Lstm* job) {
    in_parallel(threads, [&] { lstm_forward(*job); });
}

void elmo_lstm_backward(long threads, const Lstm* job) {
    in_parallel(threads, [&] { lstm_backward(*job); });
}
}
