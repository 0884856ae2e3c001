// Sharing jobs among threads that need not be equally fast, as on a busy or a virtual machine.
#pragma once

#include <omp.h>
#include <stdint.h>

// How many of a thread's jobs it has taken from the front, in the low half, and how many others
// have taken from the back. There are two, so that one is cleared while the other is in use.
struct alignas(64) Tally {
    uint64_t taken[2];
};

// One thread's view of its team.
struct Member {
    Tally* tallies;  // [threads], shared, and zero at the start
    long threads = omp_get_num_threads(), number = omp_get_thread_num(), round = 0;

    // Calls `work(job, next_job)` for each job, on some thread. All threads call this together.
    //
    // Each has a run of jobs of its own, whose data it may have in its cache. If they are heavy
    // enough to repay the asking, one that is done takes over the end of another's run.
    template <class Work>
    void share(long jobs, bool are_heavy, bool backwards, Work work) {
        const bool helps = are_heavy && threads > 1;
        const long step = backwards ? -1 : 1;
        for (long offset = 0; offset < (helps ? threads : 1); offset++) {
            const long owner = (number + offset) % threads;
            const long begin = jobs * owner / threads, count = jobs * (owner + 1) / threads - begin;
            uint64_t* tally = tallies[owner].taken + round % 2;
            const uint64_t one_job = offset ? 1ul << 32 : 1;
            for (uint64_t taken = 0;; taken++) {
                if (helps) taken = __atomic_fetch_add(tally, one_job, __ATOMIC_RELAXED);
                const long front = uint32_t(taken), back = taken >> 32;
                if (front + back >= count) break;
                const long place = offset ? count - 1 - back : front;
                const long job = begin + (backwards ? count - 1 - place : place);
                work(job, job + (offset ? -step : step));
            }
        }
        if (helps) tallies[number].taken[++round % 2] = 0;
#pragma omp barrier
    }
};
