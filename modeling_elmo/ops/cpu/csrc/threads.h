// Divides work among PyTorch's own threads.
#pragma once

#include <stdint.h>

// Python finds these functions in the OpenMP runtime that PyTorch has loaded. So the two share
// their threads whichever compiler built this, and it links to no runtime. Without one, these
// defaults run everything on the calling thread.
struct OpenMp {
    void (*parallel)(void (*work)(void*), void* argument, unsigned threads, unsigned flags);
    void (*barrier)();
    int (*thread_id)();
    int (*thread_count)();
};
inline OpenMp openmp = {[](void (*work)(void*), void* x, unsigned, unsigned) { work(x); }, [] {},
                        [] { return 0; }, [] { return 1; }};

// Calls `work(index)` for this thread's equal share of the indices below `count`.
template <class Work>
inline void own_share(long count, Work work) {
    const long threads = openmp.thread_count(), thread = openmp.thread_id();
    for (long k = count * thread / threads, end = count * (thread + 1) / threads; k < end; k++)
        work(k);
}

// Does the same, and waits for the other threads. All threads call this together.
template <class Work>
inline void parallel_for(long count, Work work) {
    own_share(count, work);
    openmp.barrier();
}

// Counts the jobs taken from one thread's range. The low 32 bits count those that it took from the
// front, and the high 32 bits those that others stole from the back. There are two counts, so that
// one can be cleared while the other is in use.
struct alignas(64) JobCounter {
    uint64_t taken[2];
};

// One thread's state for work stealing. On a busy or virtual machine, threads differ in speed.
struct Worker {
    JobCounter* counters;  // [threads], shared, and zero at the start
    long threads = openmp.thread_count(), thread_id = openmp.thread_id(), round = 0;

    // Calls `work(job, next_job)` for each job, on some thread. All threads call this together.
    //
    // Each thread starts on its own range of jobs, whose data it may have in its cache. If the jobs
    // are heavy enough to repay the atomic operations, a thread that has finished then steals from
    // the end of the others' ranges.
    template <class Work>
    void share_jobs(long jobs, bool are_heavy, bool backwards, Work work) {
        const bool steals = are_heavy && threads > 1;
        const long step = backwards ? -1 : 1;
        for (long offset = 0; offset < (steals ? threads : 1); offset++) {
            const long owner = (thread_id + offset) % threads;
            const long begin = jobs * owner / threads, count = jobs * (owner + 1) / threads - begin;
            uint64_t* counter = counters[owner].taken + round % 2;
            const uint64_t one_job = offset ? 1ul << 32 : 1;
            for (uint64_t taken = 0;; taken++) {
                if (steals) taken = __atomic_fetch_add(counter, one_job, __ATOMIC_RELAXED);
                const long front = uint32_t(taken), back = taken >> 32;
                if (front + back >= count) break;
                const long index = offset ? count - 1 - back : front;
                const long job = begin + (backwards ? count - 1 - index : index);
                work(job, job + (offset ? -step : step));
            }
        }
        if (steals) counters[thread_id].taken[++round % 2] = 0;
        openmp.barrier();
    }
};
