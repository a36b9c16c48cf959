// Under LSE2 no one sees half of a pair within 16 aligned bytes. The reader gets hot before there is a writer.
// Usage: pairs thread|process. Exits with 1 if a pair was torn.

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TURNS = 2000000 };

static volatile struct shared { _Alignas(16) uint64_t pair[2], words[2], is_done; } private, *shared = &private;

static void *write_pairs(void *) {
    for (uint64_t count = 0; !shared->is_done; count++) {
        volatile void *at = shared;
        __asm__ volatile("stp %w1, %w1, [%0, #20]\nstp %w2, %w2, [%0, #20]\n"
                         "stp %1, %1, [%0]\nstp %2, %2, [%0], #16" : "+&r"(at) : "r"(count), "r"(~count) : "memory");
    }
    return NULL;
}

// Reads with a plain base, with writeback, through sp, and as W registers.
__attribute__((noipa)) static uint64_t read_pairs(int turns) {
    uint64_t torn = 0;
    while (turns--)
        __asm__ volatile("mov x9, %1\nldp x10, x11, [x9]\nldp x12, x13, [x9], #16\n"
                         "mov x9, sp\nmov sp, %1\nldp x14, x15, [sp]\nmov sp, x9\n"
                         "cmp x10, x11\nccmp x12, x13, #0, eq\nccmp x14, x15, #0, eq\n"
                         "ldp w10, w11, [%1, #20]\nccmp w10, w11, #0, eq\ncinc %0, %0, ne"
                         : "+&r"(torn) : "r"(shared) : "x9", "x10", "x11", "x12", "x13", "x14", "x15", "cc", "memory");
    return torn;
}

int main(int, char **argv) {
    read_pairs(TURNS);
    if (argv[1][0] == 't') {
        pthread_create(&(pthread_t){0}, NULL, write_pairs, NULL);
    } else {
        shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (!fork()) return !!write_pairs(NULL);
    }
    while (!shared->pair[0]) {}
    uint64_t torn = read_pairs(TURNS);
    shared->is_done = 1;
    return torn != 0;
}
