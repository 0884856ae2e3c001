// The ARM side of `emulator.py`. It loads the kernels, and calls the one that each line names.
#include <dlfcn.h>
#include <fcntl.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

extern "C" void GOMP_parallel(), GOMP_barrier();

int main(int, char** arguments) {
    void* library = dlopen(arguments[1], RTLD_NOW);
    void* memory = mmap(nullptr, atol(arguments[3]), PROT_READ | PROT_WRITE, MAP_SHARED,
                        open(arguments[2], O_RDWR), 0);
    if (!library || memory == MAP_FAILED) return 1;
    void* openmp[] = {(void*)GOMP_parallel, (void*)GOMP_barrier, (void*)omp_get_thread_num,
                      (void*)omp_get_num_threads};
    ((void (*)(void**))dlsym(library, "elmo_use_openmp"))(openmp);
    char name[99];
    long result = (long)memory, x[6];
    // Every argument is a number or an address, and a function ignores those that it has not.
    while (printf("%ld\n", result), fflush(stdout),
           scanf("%98s %ld %ld %ld %ld %ld %ld", name, x, x + 1, x + 2, x + 3, x + 4, x + 5) == 7) {
        auto kernel = (long (*)(long, long, long, long, long, long))dlsym(library, name);
        result = kernel(x[0], x[1], x[2], x[3], x[4], x[5]);
    }
}
