// Runs random words of SVE and of the other newer extensions, and prints a digest of the state that each leaves.
// Usage: encodings VECTOR_BYTES COUNT. A signal frame holds a whole state, so one handler starts and ends each run.

#include <asm/sigcontext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "../instructions/states.h"

enum { RUNS = 3, BREAKPOINT = 0xd4200000, WINDOW = 0x20000000, WINDOW_BYTES = 8192 };
enum { UFC = 1 << 3, IXC = 1 << 4, IDC = 1 << 7, FPCR_FLUSHES = 1 << 24 | 1 << 19 };

struct pattern { uint32_t mask, bits; };

static const struct pattern drawn[] = {
    {0xff000000, 0x04000000}, {0xff000000, 0x05000000}, {0xff000000, 0x24000000}, {0xff000000, 0x25000000},
    {0xff000000, 0x44000000}, {0xff000000, 0x45000000}, {0xff000000, 0x64000000}, {0xff000000, 0x65000000},
    {0xff20c210, 0x25004000}, {0xff20e000, 0x6500a000}, {0xff208000, 0x05208000}, {0x9e000000, 0x84000000},
    {0xbe000000, 0xa4000000},
    // SHA-512, SHA-3, SM3 and SM4; the extra and the by-element vector classes; `frint32z` and its kin.
    {0xff000000, 0xce000000}, {0x9f208400, 0x0e008400}, {0xbf009400, 0x2f001000}, {0xbf00f400, 0x0f00f000},
    {0xffbe7c00, 0x1e284000},
};

static const struct pattern left_out[] = {
    // `movprfx` and `wrffr` have no answer alone.
    {0xfffffc00, 0x0420bc00}, {0xff3ee000, 0x04102000}, {0xfffffe1f, 0x25289000},
    // Where the first lane is inactive, QEMU's contiguous first-fault and non-fault loads read the wrong lanes.
    {0xfe00e000, 0xa4006000}, {0xfe10e000, 0xa410a000},
    // Its `whilewr` and `whilerw` are wrong for addresses less than a lane apart.
    {0xff20fc00, 0x25203000},
};

static uint32_t *code;
static uint64_t digest, first_state;
static int vector_bytes, run, count, done;

static uint32_t draw(void) {
    const struct pattern *class = &drawn[below(sizeof drawn / sizeof *drawn)];
    uint32_t word = (random_bits() & ~class->mask) | class->bits;
    for (size_t i = 0; i < sizeof left_out / sizeof *left_out; i++)
        if ((word & left_out[i].mask) == left_out[i].bits) return draw();
    // QEMU 7.2 leaves the rest of the Z register after `eor3`, `bcax` and `sm3ss1`.
    return vector_bytes > 16 && (word & 0xff808000) == 0xce000000 ? draw() : word;
}

static char *record(mcontext_t *context, uint32_t magic) {
    struct _aarch64_ctx *head = (void *)context->__reserved;
    while (head->magic != magic) head = (void *)((char *)head + head->size);
    return (char *)head;
}

// Points the base of an SVE access at the window, whether it is Xn or Zn, and makes its offsets small.
static void aim(uint32_t word, mcontext_t *context, char *vectors) {
    int base = word >> 5 & 31, offset = word >> 16 & 31, lane = run % 2 ? 4 : 8;
    if (offset < 31) context->regs[offset] = below(8);
    *(base < 31 ? &context->regs[base] : &context->sp) = WINDOW + WINDOW_BYTES / 2;
    for (int byte = 0; byte < vector_bytes; byte += lane) {
        uint64_t small = below(16), address = WINDOW + 2048 + below(64);
        memcpy(vectors + offset * vector_bytes + byte, &small, lane);
        memcpy(vectors + base * vector_bytes + byte, &address, lane);
    }
}

static void start_run(mcontext_t *context) {
    const struct state *state = &states[(first_state + run) % STATES];
    struct fpsimd_context *fp = (void *)record(context, FPSIMD_MAGIC);
    char *vectors = record(context, SVE_MAGIC) + SVE_SIG_REGS_OFFSET, *predicates = vectors + 32 * vector_bytes;
    memcpy(context->regs, state->x, sizeof context->regs);
    context->sp = state->x[31] & ~15ul;
    for (int granule = 0; granule < 32 * vector_bytes / 16; granule++)
        memcpy(vectors + 16 * granule, states[(first_state + run + 7 * (granule / 32)) % (STATES / 7 * 7)].v[granule % 32], 16);
    for (int byte = 0; byte < 17 * vector_bytes / 8; byte++)
        predicates[byte] = byte >= 2 * vector_bytes || run == 0 ? 0xff : random_bits();
    if ((code[0] & 0x9e000000) == 0x84000000) aim(code[0], context, vectors);
    for (int n = 0; n < 32; n++) memcpy(&fp->vregs[n], vectors + n * vector_bytes, 16);
    for (int i = 0; i < WINDOW_BYTES / 8; i++) ((uint64_t *)WINDOW)[i] = mix(i, run);
    context->pstate = state->nzcv;
    context->pc = (uint64_t)code;
    fp->fpcr = state->fpcr;
    fp->fpsr = 0;
}

static void add_words(const void *start, size_t bytes) {
    for (size_t i = 0; i < bytes / 8; i++) digest = mix(digest, ((const uint64_t *)start)[i]);
}

static void end_run(mcontext_t *context) {
    struct fpsimd_context *fp = (void *)record(context, FPSIMD_MAGIC);
    add_words(context->regs, 32 * 8);
    add_words(record(context, SVE_MAGIC) + SVE_SIG_REGS_OFFSET, 34 * vector_bytes);
    add_words((void *)WINDOW, WINDOW_BYTES);
    digest = mix(digest, (uint32_t)context->pstate >> 28);
    // These flags are among the listed deviations.
    digest = mix(digest, fp->fpsr & ~(UFC | IDC | (fp->fpcr & FPCR_FLUSHES ? IXC : 0)));
}

static void on_signal(int number, siginfo_t *info, void *frame) {
    mcontext_t *context = &((ucontext_t *)frame)->uc_mcontext;
    (void)info;
    if (context->pc == (uint64_t)(code + 1)) end_run(context);
    if (number == SIGILL || ++run == RUNS) {
        if (number == SIGILL) printf("%08x undefined\n", code[0]);
        else printf("%08x %016lx\n", code[0], digest);
        if (++done == count) exit(0);
        code += 2, run = digest = 0, first_state = below(STATES);
    }
    start_run(context);
}

int main(int, char **argv) {
    static char stack[1 << 16];
    vector_bytes = atoi(argv[1]), count = atoi(argv[2]);
    if (prctl(PR_SVE_SET_VL, vector_bytes) != vector_bytes) return 1;
    make_states();
    mmap((void *)WINDOW, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    code = mmap(NULL, 8 * count, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < count; i++) code[2 * i] = draw(), code[2 * i + 1] = BREAKPOINT;
    __builtin___clear_cache(code, code + 2 * count);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (int *number = (int[]){SIGILL, SIGTRAP, SIGSEGV, SIGBUS, 0}; *number; number++) sigaction(*number, &action, NULL);
    run = -1;
    // The vector instruction makes a kernel put the registers in the frame.
    __asm__ volatile(".arch_extension sve\nptrue p0.b\nbrk #0");
}
