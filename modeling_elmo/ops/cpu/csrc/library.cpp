// What Python calls. It owns all memory, and `core/cpu_library.py` mirrors the structs.
#include "cross_entropy.h"
#include "linear.h"
#include "lstm.h"
#include "pooling.h"
#include "text.h"

template <class Work>
static void in_parallel(long threads, Work work) {
    Tally tallies[threads];
    memset(tallies, 0, sizeof tallies);
#pragma omp parallel num_threads(threads)
    {
        WithoutDenormals mode;
        Member self = {tallies};
        work(self);
    }
}

#pragma GCC visibility push(default)
extern "C" {

long elmo_row_room(const Weights* weights) { return row_room(*weights); }

long elmo_pooling_room(long threads, const Pooling* job) {
    return PoolingRoom(*job, threads, 0).floats;
}

void elmo_pack(long threads, const View* source, const Weights* weights) {
    in_parallel(threads, [&](Member&) { pack(*source, *weights); });
}

// out [rows, outputs] = rows @ weights.T + bias, if there is one.
void elmo_product(long threads, const View* rows, const Weights* weights, const float* bias,
                  float* room, float* out) {
    const LinearSink sink = {bias, out, weights->outputs};
    in_parallel(threads, [&](Member& self) { multiply(self, *rows, *weights, room, sink); });
}

void elmo_sum_rows(long threads, const View* rows, const float* factors, float* out) {
    in_parallel(threads, [&](Member&) { sum_rows(*rows, factors, out); });
}

void elmo_cross_entropy(long threads, const CrossEntropy* job) {
    in_parallel(threads, [&](Member&) { cross_entropy(*job); });
}

void elmo_highway(long threads, const Highway* job) {
    in_parallel(threads, [&](Member& self) { highway(self, *job); });
}

void elmo_pool_forward(long threads, const Pooling* job) {
    in_parallel(threads_with_room(*job, threads), [&](Member&) { pool_forward(*job); });
}

void elmo_pool_backward(long threads, const Pooling* job) {
    in_parallel(threads_with_room(*job, threads), [&](Member&) { pool_backward(*job); });
}

void elmo_lstm_forward(long threads, const Lstm* job, const LstmInputs* inputs) {
    in_parallel(threads, [&](Member& self) { lstm_forward(self, *job, *inputs); });
}

void elmo_read_text(long threads, const Text* job) {
    in_parallel(threads, [&](Member& self) { read_text(self, *job); });
}

void elmo_lstm_backward(long threads, const Lstm* job) {
    in_parallel(threads, [&](Member& self) { lstm_backward(self, *job); });
}
}
#pragma GCC visibility pop
