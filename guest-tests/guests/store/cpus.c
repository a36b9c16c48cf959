// Prints what depends on the CPU, each thing from a function of its own that is too long to be
// inlined. The code around those calls is the same on every CPU. An argument is a vector length to
// change to, in bytes.
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define APART __attribute__((noipa))
#define PADDING ".rept 48; nop; .endr;"
#define SVE ".arch armv8.2-a+sve;"

APART static uint64_t midr(void) {
    uint64_t value;
    __asm__ volatile(PADDING "mrs %0, midr_el1" : "=r"(value));
    return value;
}

// One signature in 128 is zero, so this tries many.
APART static int signs_pointers(void) {
    uint64_t changed = 0;
    for (uint64_t salt = 1; salt < 30; salt++) {
        register uint64_t pointer __asm__("x17") = 0;
        register uint64_t modifier __asm__("x16") = salt * 0x123456789ab;
        __asm__ volatile(PADDING "hint #8" : "+r"(pointer) : "r"(modifier)); // pacia1716
        changed |= pointer;
    }
    return changed != 0;
}

APART static uint64_t vector_bytes(void) {
    uint64_t count;
    __asm__ volatile(SVE PADDING "cntb %0" : "=r"(count));
    return count;
}

__asm__("write_v16:" PADDING "movi v16.16b, #1; ret");

// It is 16 if a write to a V register zeroes the rest of its Z register.
APART static uint64_t sum_after_neon(void) {
    uint64_t sum;
    __asm__ volatile(SVE "mov z16.b, #2; bl write_v16; ptrue p0.b; uaddv d16, p0, z16.b; fmov %0, d16"
                     : "=r"(sum) : : "v16", "x30");
    return sum;
}

APART static void load_misaligned(void) {
    static _Alignas(16) char bytes[16];
    __asm__ volatile(PADDING "ldar wzr, [%0]" : : "r"(bytes + 1));
}

APART static void call(void (*function)(void)) {
    __asm__ volatile(PADDING);
    function();
    __asm__ volatile("");
}

APART static void miss_landing_pad(void) {
    uint32_t *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *code = 0xd65f03c0; // ret
    __builtin___clear_cache((char *)code, (char *)(code + 1));
    mprotect(code, 4096, PROT_READ | PROT_EXEC | (getauxval(AT_HWCAP2) & HWCAP2_BTI ? PROT_BTI : 0));
    call((void (*)(void))code);
}

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, 1); }

#define FAULTS(call) (sigsetjmp(recovery, 1) ? 1 : ((call), 0))

int main(int argc, char **argv) {
    signal(SIGBUS, recover);
    signal(SIGILL, recover);
    if (argc > 1) prctl(PR_SVE_SET_VL, atoi(argv[1]));
    printf("midr %lx, signs %d, ", midr(), signs_pointers());
    printf("alignment %d, ", FAULTS(load_misaligned()));
    printf("landing %d", FAULTS(miss_landing_pad()));
    if (getauxval(AT_HWCAP) & HWCAP_SVE) printf(", bytes %lu, sum %lu", vector_bytes(), sum_after_neon());
    puts("");
}
