// Prints what a process can learn of its CPU, and which optional instructions really run.

#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <time.h>

#define READ(name) ({ uint64_t value; __asm__ volatile("mrs %0, " name : "=r"(value)); value; })

#define TRY(name, instruction)                                                                  \
    if (sigsetjmp(refused, 1) == 0) {                                                           \
        __asm__ volatile("mov x0, %0\n" instruction ::"r"(memory) : "x0", "x2", "x3", "v0", "memory"); \
        printf(" " name);                                                                       \
    }

static sigjmp_buf refused;
static _Alignas(64) char memory[64];

static void on_undefined(int signal) {
    siglongjmp(refused, signal);
}

static void try_instructions(void) {
    printf("runs:");
    TRY("aes", "aese v0.16b, v1.16b");
    TRY("pmull", "pmull v0.1q, v1.1d, v2.1d");
    TRY("sha1", "sha1h s0, s1");
    TRY("sha256", "sha256su0 v0.4s, v1.4s");
    TRY("crc32", "crc32b w2, w2, w2");
    TRY("ldadd", "ldadd x2, x2, [x0]");
    TRY("swp", "swpb w2, w2, [x0]");
    TRY("cas", "cas x2, x3, [x0]");
    TRY("casp", "casp x2, x3, x4, x5, [x0]");
    TRY("ldlar", "ldlar x2, [x0]");
    TRY("ldapr", "ldapr x2, [x0]");
    TRY("cvap", "dc cvap, x0");
    TRY("half", "fadd h0, h1, h2");
    TRY("halves", "fadd v0.8h, v1.8h, v2.8h");
    TRY("rdm", "sqrdmlah v0.4s, v1.4s, v2.4s");
    TRY("dot", "udot v0.4s, v1.16b, v2.16b");
    TRY("sha3", "eor3 v0.16b, v1.16b, v2.16b, v3.16b");
    TRY("jscvt", "fjcvtzs w2, d0");
    printf("\n");
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// A sleep is measured by the counter, and a span around that by the clock.
static int counter_keeps_time(void) {
    enum { SLEEP = 2000000 };
    uint64_t outer = -nanoseconds(), ticks = -READ("cntvct_el0");
    nanosleep(&(struct timespec){.tv_nsec = SLEEP}, NULL);
    ticks += READ("cntvct_el0");
    outer += nanoseconds();
    uint64_t counted = ticks * 1000000000 / READ("cntfrq_el0");
    return SLEEP / 2 <= counted && counted <= outer;
}

// Reads every register (3, 0, 0, CRm, op2), and prints for each CRm which of them Linux emulates.
static void try_id_space(void) {
    extern const char id_readers[];
    __asm__(".pushsection .text.ids, \"ax\"\n.balign 4\nid_readers:\n.set number, 0\n.rept 128\n"
            ".inst 0xd5380000 | number << 5\nret\n.set number, number + 1\n.endr\n.popsection");
    printf("ids");
    for (volatile int crm = 0; crm < 16; crm++) {
        volatile int readable = 0;
        for (volatile int op2 = 0; op2 < 8; op2++)
            if (sigsetjmp(refused, 1) == 0) {
                ((uint64_t (*)(void))(id_readers + 8 * (8 * crm + op2)))();
                readable |= 1 << op2;
            }
        printf(" %x", readable);
    }
    printf("\nisar5 %lx, isar6 %lx, ", READ("id_isar5_el1"), READ("s3_0_c0_c2_7"));
    printf("mvfr0 %lx, mvfr1 %lx\n", READ("mvfr0_el1"), READ("mvfr1_el1"));
}

int main(void) {
    signal(SIGILL, on_undefined);
    try_instructions();
    try_id_space();
    printf("hwcap %lx, hwcap2 %lx, midr %lx\n", getauxval(AT_HWCAP), getauxval(AT_HWCAP2), READ("midr_el1"));
    printf("pfr0 %lx, isar0 %lx, isar1 %lx\n", READ("id_aa64pfr0_el1"), READ("id_aa64isar0_el1"), READ("id_aa64isar1_el1"));
    __asm__ volatile("msr fpcr, %0" ::"r"(-1l));
    printf("fpcr %lx, zfr0 %lx, counter %s\n", READ("fpcr"), READ("s3_0_c0_c4_4"), counter_keeps_time() ? "right" : "wrong");
}
