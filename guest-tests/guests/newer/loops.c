// Runs SVE loops for every short count, and prints a digest of what each has done.
// Usage: loops VECTOR_BYTES. The arrays end at a page that cannot be touched.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { MOST = 150, BYTES = 4096 };

#define KERNEL(name, type, statement)                                                             \
    __attribute__((noipa)) static uint64_t name(int n, void *first_end, void *second_end) {       \
        type *restrict a = (type *)first_end - n, *restrict b = (type *)second_end - 3 * n;       \
        type sum = 0;                                                                             \
        for (int i = 0; i < n; i++) statement;                                                    \
        return (int64_t)sum;                                                                      \
    }

KERNEL(clip, int32_t, if (a[i] > b[i]) a[i] = b[i] / 2)
KERNEL(gather, uint32_t, sum += b[a[i] % 2 * n + i])
KERNEL(scatter, uint64_t, b[3 * i + 1] = a[i] * 5)
KERNEL(mix, uint8_t, a[i] = (77 * b[3 * i] + 150 * b[3 * i + 1] + 29 * b[3 * i + 2]) >> 8)
KERNEL(widen, int64_t, a[i] += ((int8_t *)b)[i] * (int64_t)((uint16_t *)b)[i])
KERNEL(narrow, uint16_t, ((uint8_t *)a)[i] = b[i] * b[i] >> 5)
KERNEL(largest, int16_t, sum = a[i] > sum ? a[i] : sum)
KERNEL(in_order, float, sum += ((int16_t *)a)[i] * 0.37f)

// Counts turns and true lanes, from operands near each end of the signed and unsigned ranges.
#define WHILE(name, instruction, r, step)                                                         \
    static uint64_t name(int n, void *, void *) {                                                 \
        static const uint64_t edges[] = {0, 1ul << 31, 1ul << 32, 1ul << 63};                     \
        uint64_t digest = 0;                                                                      \
        for (int edge = 0; edge < 12; edge++) {                                                   \
            uint64_t limit = edges[edge % 4] + edge / 4 - 1, turns = 40, lanes = 0;               \
            uint64_t at = limit + (#step[0] == 'd' ? n - 9 : 9 - n);                              \
            __asm__("1: " instruction " p1.s, %" r "0, %" r "3\ncset x9, lo\nb.none 2f\n"         \
                    "incp %2, p1.b\nadd %2, x9, %2, lsl 1\n" #step "w %0\n"                       \
                    "sub %1, %1, 1\ncbnz %1, 1b\n2:"                                              \
                    : "+r"(at), "+r"(turns), "+r"(lanes) : "r"(limit) : "x9", "p1", "cc");        \
            digest = digest * 31 + lanes + turns;                                                 \
        }                                                                                         \
        return digest;                                                                            \
    }

WHILE(lower, "whilelo", "x", inc)
WHILE(lower_or_same, "whilels", "w", inc)
WHILE(less, "whilelt", "w", inc)
WHILE(less_or_equal, "whilele", "x", inc)
WHILE(higher, "whilehi", "w", dec)
WHILE(greater_or_equal, "whilege", "x", dec)

// One path of the loop spoils p1, and p2 is all true only for longer lanes.
static uint64_t spoiled(int n, void *, void *) {
    uint64_t sum, turns = n + 1;
    __asm__("ptrue p1.b\nptrue p2.d\nmov z0.b, 0\nmov z1.b, 1\n"
            "1: add z0.s, p1/m, z0.s, z1.s\nadd z0.d, p2/m, z0.d, z1.d\ntbz %1, 4, 2f\n"
            "brkb p1.b, p1/z, p2.b\nadd z0.s, p2/m, z0.s, z1.s\n2: subs %1, %1, 1\nb.ne 1b\n"
            "ptrue p1.b\nuaddv d0, p1, z0.s\nfmov %0, d0"
            : "=r"(sum), "+r"(turns) : : "v0", "v1", "p1", "p2", "cc");
    return sum;
}

static uint64_t *end_of_page(void) {
    char *page = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(page + BYTES, BYTES, PROT_NONE);
    for (int i = 0; i < BYTES; i++) page[i] = rand();
    return (uint64_t *)(page + BYTES);
}

int main(int, char **argv) {
    static uint64_t (*const kernels[])(int, void *, void *) = {
        clip, gather, scatter, mix, widen, narrow, largest, in_order, lower, lower_or_same,
        less, less_or_equal, higher, greater_or_equal, spoiled,
    };
    if (prctl(PR_SVE_SET_VL, atoi(argv[1])) != atoi(argv[1])) return 1;
    uint64_t *first = end_of_page(), *second = end_of_page();
    for (size_t kernel = 0; kernel < sizeof kernels / sizeof *kernels; kernel++) {
        uint64_t digest = 0;
        for (int n = MOST; n >= 0; n--) {
            digest = digest * 31 + kernels[kernel](n, first, second);
            for (int i = 1; i <= MOST; i++) digest = digest * 31 + (first[-i] ^ second[-3 * i + 1]);
        }
        printf("%zu %016lx\n", kernel, digest);
    }
}
