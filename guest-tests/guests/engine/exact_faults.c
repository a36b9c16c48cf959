// A fault's handler sees the registers and flags that the code would have overwritten unread.
#include "linux/check.h"
#include <ucontext.h>

// Both set x9, v20 and the flags from their second argument, load, and then overwrite all three.
// `in_a_loop` carries them round a loop, and loads only in a function that it calls.
asm(".pushsection .text\n"
    "straight:\n"
    "    add x9, x1, #1\n  dup v20.2d, x1\n  sub x10, x1, #0\n  cmp x10, #2000\n  mov x10, #7\n"
    "    ldr x0, [x0]\n"
    "    mov x9, #0\n  movi v20.2d, #0\n  cmp x0, #0\n  ret\n"
    "in_a_loop:\n"
    "    mov x15, x30\n  mov x14, #3\n"
    "1:  add x9, x1, #1\n  dup v20.2d, x1\n  cmp x1, #2000\n  sub x14, x14, #1\n  cbnz x14, 1b\n"
    "    bl 2f\n  ret x15\n"
    "2:  ldr x0, [x0]\n"
    "    mov x9, #0\n  movi v20.2d, #0\n  cmp x0, #0\n  ret\n"
    "seldom:\n"
    "    add x9, x1, #1\n  tbz x1, #12, 3f\n  ldr x0, [x0]\n"
    "3:  mov x9, #0\n  ret\n"
    ".popsection");
long straight(long *, long), seldom(long *, long), in_a_loop(long *, long);

static volatile long expected, faults;

static void inspect(int signal, siginfo_t *info, void *raw) {
    mcontext_t *state = &((ucontext_t *)raw)->uc_mcontext;
    struct fpsimd_context *vectors = (void *)state->__reserved;
    unsigned nzcv = expected < 2000 ? 8 : expected == 2000 ? 6 : 2;
    CHECK(state->regs[9] == (uint64_t)expected + 1);
    CHECK((long)vectors->vregs[20] == expected);
    CHECK(state->pstate >> 28 == nzcv);
    state->pc += 4;
    faults++;
}

int main(int count, char **words) {
    long good = 1;
    for (int turn = 0; turn < 3000; turn++) straight(&good, turn), in_a_loop(&good, turn), seldom(&good, turn);
    if (count > 1 && !strcmp(words[1], "crash-later")) seldom(BAD_POINTER, 0x1234);
    if (count > 1 && !strcmp(words[1], "crash")) straight(BAD_POINTER, 0x1234);
    if (count > 1) return finish();

    handle(SIGSEGV, inspect, 0);
    for (expected = 0; expected < 3000; expected++) {
        long *address = expected % 100 ? &good : BAD_POINTER;
        straight(address, expected), in_a_loop(address, expected);
    }
    CHECK(faults == 60);
    return finish();
}
