// strict CASE: breaks one of the rules that --strict enforces, or in "lawful" comes close to each.
#include "linux/check.h"

enum { RET = 0xd65f03c0, RWX = RW | PROT_EXEC };
static sigjmp_buf back;
static char memory[32] __attribute__((aligned(16)));

static void escape(int signal, siginfo_t *info, void *context) {
    uintptr_t sp = ((ucontext_t *)context)->uc_mcontext.sp;
    CHECK(signal == SIGBUS && info->si_code == BUS_ADRALN && (uintptr_t)info->si_addr == sp);
    siglongjmp(back, 1);
}

#define FAULTS(code) do { \
    if (!sigsetjmp(back, 1)) { \
        __asm__ volatile("mov x10, sp;" code "; mov sp, x10" ::: "x9", "x10", "v0", "memory"); \
        failed(__LINE__, code); \
    } \
} while (0)

static void misalign_sp(void) {
    handle(SIGBUS, escape, 0);
    // Often enough for both tiers.
    for (int n = 0; n < 3; n++) {
        FAULTS("str x9, [sp, -8]!; str x9, [sp, -8]!");
        FAULTS("ldr x9, [sp]; sub sp, sp, 24; ldr x9, [sp, 8]");
        FAULTS("sub sp, sp, 36; ld1 {v0.16b}, [sp]");
        FAULTS("sub x9, sp, 8; mov sp, x9; ldp x9, xzr, [sp]");
    }
}

static void emit(uint32_t *code, int result) { code[0] = 0x52800000 | result << 5, code[1] = RET; }
static void flush(uint32_t *code) { __builtin___clear_cache((char *)code, (char *)(code + 2)); }
static int call(uint32_t *code) { return ((int (*)(void))code)(); }

static void rewrite(int toggles, int flushes) {
    uint32_t *code = mmap(NULL, PAGE, toggles ? RW : RWX, ANONYMOUS, -1, 0);
    for (int result = 1; result <= 2; result++) {
        if (toggles) mprotect(code, PAGE, RW);
        emit(code, result);
        if (toggles) mprotect(code, PAGE, PROT_READ | PROT_EXEC);
        if (flushes || result == 1) flush(code);
        for (int n = 0; n < 3; n++) CHECK(call(code) == result);
    }
    munmap(code, PAGE);
}

static void lawful(void) {
    __asm__ volatile("sub sp, sp, 8; prfm pldl1keep, [sp]; mov x9, sp; ldr x9, [x9]; add sp, sp, 8" ::: "x9");
    __asm__ volatile("str x9, [sp, -8]!; add sp, sp, 8" ::: "memory");
    rewrite(0, 1);
    rewrite(1, 1);
    // Linux flushes a page when it first becomes executable, even at an address that has had code.
    uint32_t *code = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    for (int result = 1; result <= 2; result++) {
        mmap(code, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0);
        emit(code, result);
        mprotect(code, PAGE, RWX);
        CHECK(call(code) == result);
    }
    // Data may follow code, and code that will not run again may be overwritten.
    code[2] = 5;
    CHECK(call(code) == 2);
    code[0] = 0;
}

int main(int count, char **words) {
    const char *name = words[count - 1];
    if (!strcmp(name, "lawful")) lawful();
    if (!strcmp(name, "handled-sp")) misalign_sp();
    if (!strcmp(name, "failing-sp")) return misalign_sp(), 2;
    if (!strcmp(name, "sp")) __asm__ volatile("sub sp, sp, 24; ldr x9, [sp, 8]; add sp, sp, 24" ::: "x9");
    if (!strcmp(name, "atomic")) __asm__ volatile("ldar x9, [%0]" :: "r"(memory + 12) : "x9");
    if (!strcmp(name, "patched")) rewrite(0, 0);
    if (!strcmp(name, "toggled")) rewrite(1, 0);
    if (!strcmp(name, "fresh")) {
        uint32_t *code = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
        emit(code, 2);
        CHECK(call(code) == 2);
    }
    if (!strcmp(name, "moved")) {
        uint32_t *code = mremap(mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0), PAGE, 64 * PAGE, MREMAP_MAYMOVE);
        emit(code, 1), flush(code);
        for (int n = 0; n < 3; n++) CHECK(call(code) == 1);
        emit(code, 2);
        CHECK(call(code) == 2);
    }
    return finish();
}
