// Jump tables in each compiler's form, and all that can differ from what the optimizer has seen.
#include "linux/check.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { TURNS = 3000 };

// Each takes an index, a table or null for its own, and an address to read. Case k gives 10 * k
// plus the sum of the registers that the sequence set, less what they should hold.
#define CASE(k, label, entry, base, target, value) \
    label #k ": adr x0, " label #k "\n sub x0, x0, " target "\n adr x5, " label "0\n sub x5, x5, " base "\n" \
    "add x0, x0, x5\n mov x5, #" value "\n sub x5, x5, " entry "\n add x0, x0, x5\n add x0, x0, #10 * " #k "\n ret\n"
#define CASES(label, entry, base, target, step) \
    CASE(0, label, entry, base, target, "0") CASE(1, label, entry, base, target, step) \
    CASE(2, label, entry, base, target, "2 * " step) CASE(3, label, entry, base, target, "3 * " step)
asm(".pushsection .text\n"
    "gcc_bytes: cmp w0, #4\n b.hi refuse\n adrp x2, bytes\n add x2, x2, :lo12:bytes\n"
    "    ldrb w3, [x2, w0, uxtw]\n adr x2, .La0\n add x4, x2, w3, sxtb #2\n br x4\n"
    CASES(".La", "x3", "x2", "x4", "10")
    "gcc_hoisted: adrp x6, halves\n add x6, x6, :lo12:halves\n cmp x1, #0\n csel x6, x6, x1, eq\n"
    "    cmp w0, #5\n b.cc 1f\n b refuse\n"
    "1:  ldrh w3, [x6, w0, uxtw #1]\n adr x2, .Lb0\n add x4, x2, w3, sxth #2\n br x4\n"
    CASES(".Lb", "x3", "x2", "x4", "10")
    "clang_unchecked: adrp x9, words + 4\n add x9, x9, :lo12:words + 4\n"
    "    adr x10, .Lc0\n ldrsw x11, [x9, x0, lsl #2]\n add x12, x10, x11\n"
    "reads: ldr x13, [x2]\n br x12\n"
    CASES(".Lc", "x11", "x10", "x12", "40")
    "refuse: mov x0, #-1\n ret\n"
    ".balign 65536\n"
    "bytes: .byte 0, 10, 20, 30, 10\n .balign 4\n"
    "halves: .short 0, 10, 20, 30, 10\n .balign 4\n"
    "words: .word 120, 0, 40, 80, 120, 40\n .fill 60, 4, 80\n"
    ".balign 65536\n .popsection");
typedef long Switch(long, const void *, const long *);
Switch gcc_bytes, gcc_hoisted, clang_unchecked;
extern __attribute__((visibility("hidden"))) char bytes[], reads[];

static const long case_of_index[] = {0, 10, 20, 30, 10}, readable;

static void run_indices_below(long count) {
    for (long turn = 0; turn < TURNS; turn++) {
        long index = turn % count, expected = case_of_index[index];
        CHECK(gcc_bytes(index | 1L << 32, NULL, NULL) == expected);
        CHECK(gcc_hoisted(index, NULL, NULL) == expected);
        CHECK(clang_unchecked(index, NULL, &readable) == expected);
    }
}

static void skip_the_load(int, siginfo_t *, void *raw) {
    mcontext_t *state = &((ucontext_t *)raw)->uc_mcontext;
    CHECK(state->pc == (uintptr_t)reads && state->regs[12] == state->regs[10] + state->regs[11]);
    state->pc += 4;
}

int main(int count, char **words) {
    run_indices_below(2);
    run_indices_below(5);
    CHECK(gcc_bytes(5, NULL, NULL) == -1 && gcc_hoisted(-1, NULL, NULL) == -1);
    CHECK(gcc_hoisted(0, (const short[]){30}, NULL) == 30);
    CHECK(clang_unchecked(-1, NULL, &readable) == 30 && clang_unchecked(50, NULL, &readable) == 20);
    if (count > 1 && !strcmp(words[1], "fault")) {
        handle(SIGSEGV, skip_the_load, 0);
        run_indices_below(5);
        CHECK(clang_unchecked(2, NULL, BAD_POINTER) == 20);
    } else if (count > 1) {
        // A table is data, so the guest need flush nothing.
        CHECK(!mprotect(bytes, 65536, PROT_READ | PROT_WRITE));
        bytes[0] = 30;
        CHECK(gcc_bytes(0, NULL, NULL) == 30);
    }
    return finish();
}
