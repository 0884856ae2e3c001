// The functions that Python calls. Python owns all memory, and `../library.py` mirrors the structs.
#include "crf.h"
#include "cross_entropy.h"
#include "linear.h"
#include "lstm.h"
#include "pooling.h"
#include "text.h"

// Runs `work` on each of `threads` threads.
template <class Work>
static void in_parallel(long threads, Work work) {
    JobCounter* counters = (JobCounter*)__builtin_alloca_with_align(
        threads * sizeof(JobCounter), 8 * alignof(JobCounter));
    memset(counters, 0, threads * sizeof(JobCounter));
    auto on_thread = [&] {
        WithoutDenormals mode;
        Worker worker = {counters};
        work(worker);
    };
    openmp.parallel([](void* f) { (*(decltype(on_thread)*)f)(); }, &on_thread, threads, 0);
}

#pragma GCC visibility push(default)
extern "C" {

void elmo_use_openmp(const OpenMp* runtime) { openmp = *runtime; }

long elmo_row_workspace(const Weights* weights) { return row_workspace(*weights); }

long elmo_pooling_workspace(long threads, const Pooling* job) {
    return PoolingWorkspace(*job, threads, 0).floats;
}

void elmo_pack(long threads, const View* source, const Weights* weights) {
    in_parallel(threads, [&](Worker&) { pack(*source, *weights); });
}

// Computes out [rows, outputs] = rows @ weights.T + bias. The bias may be null.
void elmo_product(long threads, const View* rows, const Weights* weights, const float* bias,
                  float* workspace, float* out) {
    const LinearEpilogue epilogue = {bias, out, weights->outputs};
    in_parallel(threads, [&](Worker& worker) {
        multiply(worker, *rows, *weights, workspace, epilogue);
    });
}

void elmo_sum_rows(long threads, const View* rows, const float* factors, float* out) {
    in_parallel(threads, [&](Worker&) { sum_rows(*rows, factors, out); });
}

void elmo_cross_entropy(long threads, const CrossEntropy* job) {
    in_parallel(threads, [&](Worker&) { cross_entropy(*job); });
}

void elmo_crf(long threads, const Crf* job) {
    in_parallel(threads, [&](Worker&) { decode(*job); });
}

void elmo_highway(long threads, const Highway* job) {
    in_parallel(threads, [&](Worker& worker) { highway(worker, *job); });
}

void elmo_pool_forward(long threads, const Pooling* job) {
    in_parallel(threads_that_fit(*job, threads), [&](Worker&) { pool_forward(*job); });
}

void elmo_pool_backward(long threads, const Pooling* job) {
    in_parallel(threads_that_fit(*job, threads), [&](Worker&) { pool_backward(*job); });
}

void elmo_lstm_forward(long threads, const Lstm* job, const LstmInputs* inputs) {
    in_parallel(threads, [&](Worker& worker) { lstm_forward(worker, *job, *inputs); });
}

void elmo_read_text(long threads, const Text* job) {
    in_parallel(threads, [&](Worker& worker) { read_text(worker, *job); });
}

void elmo_lstm_backward(long threads, const Lstm* job) {
    in_parallel(threads, [&](Worker& worker) { lstm_backward(worker, *job); });
}
}
#pragma GCC visibility pop
