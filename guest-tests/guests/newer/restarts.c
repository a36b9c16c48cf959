// An access that faults partway, and is restarted by a handler, ends as if it had never faulted.

#include "../linux/check.h"

#include <sys/prctl.h>

__asm__(".arch armv8.8-a+sve2");

enum { LONGEST = 256, REACH = 5 * LONGEST };

struct outcome {
    uint8_t vectors[5 * LONGEST];
    uint64_t x[3];
    uint8_t memory[2 * REACH];
};

// x9 has the address, z0 and z1 have offsets from it, and p0 has every lane but the first.
#define ACCESS(name, code) \
    static void name(char *address, struct outcome *out) { \
        __asm__ volatile("mov x9, %0\nmov x10, #1\nmov x11, #77\nsetffr\npfalse p1.b\n" \
                         "ptrue p2.b\nptrue p3.b, vl1\nnot p0.b, p2/z, p3.b\n" \
                         "index z0.d, #0, #9\nindex z1.s, #0, #5\nindex z2.b, #2, #1\nindex z3.h, #3, #1\n" code "\n" \
                         "str z0, [%1]\nstr z1, [%1, #1, mul vl]\nstr z2, [%1, #2, mul vl]\nstr z3, [%1, #3, mul vl]\n" \
                         "rdffr p2.b\nstr p1, [%1, #32, mul vl]\nstr p2, [%1, #33, mul vl]\nstp x9, x10, [%2]\nstr x11, [%2, #16]" \
                         : : "r"(address), "r"(out->vectors), "r"(out->x) \
                         : "x9", "x10", "x11", "v0", "v1", "v2", "v3", "cc", "memory"); \
    }

#define ACCESSES(EACH) \
    EACH(widening, "ld1sb z0.h, p0/z, [x9, x10]") \
    EACH(structures, "ld4w {z0.s-z3.s}, p0/z, [x9]") \
    EACH(stored_structures, "st3h {z0.h-z2.h}, p0, [x9]") \
    EACH(narrowing, "st1b z3.h, p0, [x9, x10]") \
    EACH(repeated, "ld1rqb z0.b, p0/z, [x9]") \
    EACH(broadcast, "ld1rd z0.d, p0/z, [x9]") \
    EACH(whole_vector, "ldr z0, [x9]") \
    EACH(whole_predicate, "ldr p1, [x9]") \
    EACH(gather_over_offsets, "ld1d z0.d, p0/z, [x9, z0.d]") \
    EACH(gather_over_word_offsets, "ld1w z1.s, p0/z, [x9, z1.s, uxtw]") \
    EACH(gather_over_addresses, "ldnt1d z0.d, p0/z, [z0.d, x9]") \
    EACH(scatter_of_offsets, "st1w z1.s, p0, [x9, z1.s, sxtw]") \
    EACH(lanes_with_writeback, "ld3 {v0.s-v2.s}[1], [x9], x9") \
    EACH(pair_over_base, "ldp x9, x10, [x9]") \
    EACH(authenticated, "pacdza x9\nldraa x10, [x9, #8]!") \
    EACH(fill, "setp [x9]!, x11!, x10\nsetm [x9]!, x11!, x10\nsete [x9]!, x11!, x10")

ACCESSES(ACCESS)

static char *border, *closed;
static volatile int faults;

static void open_page(int, siginfo_t *info, void *) {
    CHECK((size_t)((char *)info->si_addr - closed) < PAGE);
    faults++;
    mprotect(closed, PAGE, RW);
    __asm__ volatile("mov z0.b, #-1\nmov z1.b, #-1\npfalse p0.b\nwrffr p0.b" : : : "v0", "v1");
}

static void run(void (*access)(char *, struct outcome *), char *address, int protection, struct outcome *out) {
    for (int i = -REACH; i < REACH; i++) border[i] = i * 7;
    memset(out, 0, sizeof *out);
    mprotect(closed, PAGE, protection);
    access(address, out);
    mprotect(closed, PAGE, RW);
    memcpy(out->memory, border - REACH, sizeof out->memory);
}

static void compare(const char *name, void (*access)(char *, struct outcome *)) {
    faults = 0;
    for (int turn = 0; turn < 2 * 8; turn++) {
        struct outcome plain, restarted;
        char *address = border - (1 << turn / 2);
        closed = turn & 1 ? border : border - PAGE;
        run(access, address, RW, &plain);
        run(access, address, PROT_NONE, &restarted);
        if (memcmp(&plain, &restarted, sizeof plain)) failed(__LINE__, name);
    }
    CHECK(faults >= 8);
}

int main(void) {
    border = mmap(NULL, 2 * PAGE, RW, ANONYMOUS, -1, 0) + PAGE;
    handle(SIGSEGV, open_page, 0);
    for (int length = 16; length <= LONGEST; length *= 4) {
        CHECK(prctl(PR_SVE_SET_VL, length) == length);
#define COMPARE(name, code) compare(#name, name);
        ACCESSES(COMPARE)
    }
    return finish();
}
