// Code meets its first tagged pointer at an awkward place, and is translated again from there.

#include "../linux/check.h"

enum { TURNS = 400 };

static void *tagged(void *pointer) { return (void *)((uintptr_t)pointer | 0x5aUL << 56); }

// Adds up what TURNS pointers lead to. The loads lie between the `whilelo` and its branch, and the
// syscall leaves other flags in memory.
long sum_through(long **pointers, long turns);
__asm__(".arch armv9-a\n.text\n.balign 4096\n"
        "sum_through: mov x2, x0\ncntw x3\nmul x1, x1, x3\nmov x3, 0\nmov x4, 0\n"
        "msr nzcv, xzr\nmov x8, 172\nsvc 0\n"
        "1: incw x3\nwhilelo p1.s, x3, x1\nldr x5, [x2], 8\nldr x5, [x5]\nadd x4, x4, x5\n"
        "b.first 1b\nmov x0, x4\nret");

// Increments a word, and returns the tries that it had left. The store is on the page after the
// load.
long increment(long *word, long tries);
__asm__(".balign 4096\n.skip 4096 - 12\n"
        "increment: ldxr x2, [x0]\nadd x2, x2, 1\ncbz x1, 1f\n"
        "stxr w3, x2, [x0]\nsub x1, x1, 1\ncbnz w3, increment\n1: mov x0, x1\nret");

int main(void) {
    static long one = 1, word, *pointers[TURNS];
    for (int n = 0; n < TURNS; n++) pointers[n] = &one;
    for (int n = 0; n < 5; n++) CHECK(sum_through(pointers, TURNS) == TURNS);
    pointers[TURNS / 2] = tagged(&one);
    CHECK(sum_through(pointers, TURNS) == TURNS);

    CHECK(increment(tagged(&word), 1000) > 0 && word == 1);
    return finish();
}
