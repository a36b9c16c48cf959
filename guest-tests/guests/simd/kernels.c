// Generates loops whose instructions come in like groups, as those of unrolled kernels and of long
// SVE vectors do. It runs each, some into a closed page and some on NaNs, and prints a hash of the
// registers at every fault and of all state at the end. It then runs the same loops in a process
// with no handlers, in which dead state need not be kept.
//
// Arguments: the number of loops, and a vector length in bytes or 0 for Advanced SIMD.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, DATA = 16 * PAGE, MOST_BYTES = 256, TURNS = 3 };

// The bits of an encoding that are fixed, and those that are random besides its registers.
struct form { uint32_t bits, random; };
enum { RD = 0x1f, RN = 0x1f << 5, RM = 0x1f << 16, ALL = RD | RN | RM, SIZE = 3 << 22, Q = 1 << 30 };

static const struct form simd_integer[] = {
    {0x4e200400, ALL | 1 << 29 | SIZE | 0x7800},          // three same, the first half
    {0x4e208400, ALL | 1 << 29 | SIZE | 0x3800},          // three same, the second half
    {0x0e200000, ALL | 1 << 29 | SIZE | 0xf000},          // three different
    {0x4e200800, RD | RN | 1 << 29 | SIZE | 0xf000},      // two registers
    {0x0e212800, RD | RN | 1 << 29 | SIZE | Q},           // xtn, sqxtun
    {0x4f000400, RD | RN | 1 << 29 | 0x7f0000 | 0x7000},  // shifts
    {0x0f008400, RD | RN | 1 << 29 | 0x3f0000 | 0x3800},  // narrowing and widening shifts
    {0x4e000800, ALL | SIZE | 0x7000},                    // permutations
    {0x6e000000, ALL | 0x7800},                           // ext
    {0x4e000000, ALL},                                    // tbl
    {0x4e809400, ALL | 1 << 29},                          // dot products
    {0x4f408000, RD | RN | 0x3f0800},                     // mul by an element
};
static const struct form simd_float[] = {
    {0x4e20cc00, ALL | SIZE}, {0x4e20cc00, ALL | SIZE},   // fmla, fmls
    {0x4e20d400, ALL | SIZE},                             // fadd, fsub
    {0x6e20dc00, ALL | 1 << 22}, {0x6e20fc00, ALL | 1 << 22},  // fmul, fdiv
    {0x4e20f400, ALL | SIZE}, {0x4e20c400, ALL | SIZE},   // maxima and minima
    {0x4f801000, RD | RN | 0x3f4800},                     // fmla and fmls by an element
    {0x4ea0f800, RD | RN | 1 << 29},                      // fabs, fneg
    {0x1e200800, ALL | 0x3000},                           // scalar arithmetic
    {0x4ea1b800, RD | RN}, {0x4e21d800, RD | RN}, {0x6ea0e400, ALL},  // fcvtzs, scvtf, fcmgt
};
static const struct form sve_integer[] = {
    {0x04000000, RD | RN | SIZE | 0x1b0400},              // predicated arithmetic
    {0x04200000, ALL | SIZE | 0x1c00},                    // unpredicated arithmetic
    {0x04004000, ALL | SIZE | 0xa400},                    // multiply and add
    {0x04209000, ALL | SIZE | 0x0c00},                    // shifts
    {0x04108000, RD | RN | SIZE | 0x30400},               // shifts by a vector
    {0x05206000, ALL | SIZE | 0x1c00},                    // permutations
    {0x05303800, RD | RN | SIZE | 0x30000},               // unpacking
    {0x0520c400, ALL | SIZE},                             // sel
    {0x24008001, RN | RM | SIZE | 0x10},                  // compares, into p1
    {0x44800000, ALL | 0x400},                            // dot products
    {0x45000000, ALL | SIZE | 0x7c00},                    // widening arithmetic
    {0x2538c000, RD | SIZE | 0x1fe0},                     // dup
};
static const struct form sve_float[] = {
    {0x65800000, ALL | 0xc00}, {0x65a00000, ALL | 0xe400},  // arithmetic, fused
    {0x65808000, RD | RN | 0x470400},                     // predicated arithmetic
    {0x64a00000, RD | RN | 0x1b0400},                     // by an element
    {0x659ca000, RD | RN | 0x400}, {0x6594a000, RD | RN | 0x400},  // fcvtzs, scvtf
    {0x65804001, RN | RM | 0x10},                         // compares, into p1
};
// These are based on x2 or x3.
static const struct form simd_memory[] = {
    {0xacc10040, RD | 1 << 5}, {0xad400040, RD | 1 << 5 | 3 << 15},  // ldp
    {0xac810040, RD | 1 << 5},                                       // stp
    {0x4c9f2040, RD | 1 << 5 | 1 << 22}, {0x4c9f8040, RD | 1 << 5 | 1 << 22 | 0x400},  // ld1, ld2, st1, st2
    {0x3cc10440, RD | 1 << 5}, {0xbc404440, RD | 1 << 5},            // ldr q, ldr s
};
static const struct form sve_memory[] = {
    {0xa540a040, RD | 1 << 5 | 0x30400}, {0xa400a040, RD | 1 << 5 | 3 << 21 | 0x30400},  // ld1w, ld1b
    {0xe540e040, RD | 1 << 5 | 0x30400}, {0xe400e040, RD | 1 << 5 | 0x30400},  // st1w, st1b
    {0xa520e040, RD | 1 << 5 | 0x400}, {0x8540c040, RD | 1 << 5},    // ld2w, ld1rw
    {0x04225022, 0},                                                 // addvl x2, x2, 1
};

static uint64_t seed = 1, hash;
static unsigned vector_bytes, faults;
static uint8_t *data;
static uint32_t *code;
static uint32_t registers[32 * MOST_BYTES / 4];
static sigjmp_buf undefined;
static int has_handlers;
// Whether each word that is tried is defined. The process with handlers finds out for both.
static uint8_t *verdicts;

static uint32_t random_bits(void) { return (seed = seed * 6364136223846793005 + 1442695040888963407) >> 32; }
#define ANY(forms) (forms[random_bits() % (sizeof forms / sizeof *forms)])

static void mix(const void *start, size_t bytes) {
    for (const uint64_t *word = start; bytes >= 8; bytes -= 8) hash = (hash ^ hash >> 29 ^ *word++) * 0x100000001b3;
}

static void on_undefined(int signal) { siglongjmp(undefined, signal); }

static void on_fault(int signal, siginfo_t *info, void *opaque) {
    mcontext_t *context = &((ucontext_t *)opaque)->uc_mcontext;
    struct fpsimd_context *vectors = (void *)context->__reserved;
    uint64_t at[] = {signal, context->pc % PAGE, (uint8_t *)info->si_addr - data, context->regs[2] - (uint64_t)data,
                     context->regs[3] - (uint64_t)data, context->regs[4], vectors->fpsr};
    mix(at, sizeof at), mix(vectors->vregs, sizeof vectors->vregs), faults++;
    mprotect(data, DATA, PROT_READ | PROT_WRITE);
}

#define EACH(text) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" text "\n.endr\n"
// Runs `loop` on the registers at `state`, with x2, x3 and x4 as they are. Returns the FPSR.
typedef uint64_t runner(void *state, void *loop, void *first, void *second, long turns);
runner run_simd, run_sve;
#define RUNNER(name, load, store) \
    ".globl " #name "\n" #name ": stp d8, d9, [sp, -80]!; stp d10, d11, [sp, 16]; stp d12, d13, [sp, 32]\n" \
    "stp d14, d15, [sp, 48]; str x30, [sp, 64]; msr fpsr, xzr\n" load "blr x1\n" store "mrs x0, fpsr\n" \
    "ldr x30, [sp, 64]; ldp d14, d15, [sp, 48]; ldp d12, d13, [sp, 32]; ldp d10, d11, [sp, 16]\n" \
    "ldp d8, d9, [sp], 80; ret\n"
__asm__(".pushsection .text\n.arch armv8-a+sve\n" RUNNER(run_simd, EACH("ldr q\\n, [x0, 16 * \\n]"), EACH("str q\\n, [x0, 16 * \\n]"))
        RUNNER(run_sve, EACH("ldr z\\n, [x0, \\n, mul vl]") "ptrue p0.b; cmpgt p1.s, p0/z, z30.s, z31.s\n",
               EACH("str z\\n, [x0, \\n, mul vl]")) ".popsection");

// Each piece of code gets a page of its own, so that nothing that was learnt of another applies.
static uint64_t run(const uint32_t *words, int count, uint8_t *first, uint8_t *second) {
    code += PAGE / 4;
    memcpy(code, words, 4 * count);
    code[count] = 0xf1000484, code[count + 1] = 0x54000001 | (-(count + 1) & 0x7ffff) << 5;  // subs x4, x4, 1; b.ne
    code[count + 2] = 0xd65f03c0;
    __builtin___clear_cache((char *)code, (char *)(code + count + 3));
    return (vector_bytes ? run_sve : run_simd)(registers, code, first, second, TURNS);
}

static struct form any_defined(int is_float) {
    for (;;) {
        struct form form = vector_bytes ? is_float ? ANY(sve_float) : ANY(sve_integer) : is_float ? ANY(simd_float) : ANY(simd_integer);
        // Bits 20 to 16 are a register only if they are all random, and bit 21 is not.
        if ((form.random & 0x3f0000) != RM) form.bits |= random_bits() & form.random & RM, form.random &= ~RM;
        form.bits |= random_bits() & form.random & ~ALL;
        if (has_handlers && !sigsetjmp(undefined, 1)) run(&form.bits, 1, data, data), *verdicts = 1;
        if (*verdicts++) return form;
    }
}

// Few registers, so that results are read again. Even ones, so that a group can use the next ones.
static uint32_t with_registers(struct form form) {
    uint32_t fields = (random_bits() & 0x0e) | (random_bits() & 0x0e) << 5 | (random_bits() & 0x0e) << 16;
    return form.bits | (fields & form.random & ALL);
}

static int make_loop(uint32_t *words, int is_float) {
    struct form forms[4];
    int count = 0;
    for (int i = 0; i < 4; i++) forms[i] = any_defined(is_float);
    for (int groups = 4 + random_bits() % 24; groups--;) {
        if (random_bits() % 4 == 0) {
            struct form form = vector_bytes ? ANY(sve_memory) : ANY(simd_memory);
            uint32_t word = form.bits | (random_bits() & form.random & ~0x11);
            int is_pair = (word >> 28) == 0xa && !vector_bytes;
            words[count++] = word | (is_pair ? ((word & RD) + 1) << 10 : 0);
            continue;
        }
        struct form form = ANY(forms);
        uint32_t word = words[count++] = with_registers(form);
        if (vector_bytes) continue;
        // The second of a group takes the high half of the same operands, or the next registers.
        int is_long = (word & 0x5f200c00) == 0x0e200000;
        words[count++] = is_long ? word | Q | 1 : word | (form.random & ALL & (random_bits() % 8 ? 0x10021 : 0x21));
        if (count > 2 && random_bits() % 4 == 0) {
            uint32_t earlier = words[count - 3];
            words[count - 3] = words[count - 2], words[count - 2] = earlier;
        }
    }
    return count;
}

// Numbers near one, in both precisions, with a NaN now and then if `nans` is set.
static void fill(uint32_t *words, size_t bytes, int is_float, int nans) {
    for (size_t i = 0; i < bytes / 4; i++) {
        uint32_t bits = random_bits();
        words[i] = !is_float ? bits : nans && bits % 61 == 0 ? bits | 0x7ff00000 : (bits & 0x800fffff) | 0x3f700000;
    }
}

static void run_loops(int loops) {
    for (int loop = 0; loop < loops; loop++) {
        uint32_t words[64];
        int is_float = loop % 2, nans = loop % 6 == 1, length = make_loop(words, is_float);
        uint8_t *near = data + 2 * PAGE - 16 * (1 + random_bits() % 12), *far = data + 9 * PAGE + 4 * (random_bits() % 8);
        fill(registers, 32 * (vector_bytes ? vector_bytes : 16), is_float, nans);
        fill((uint32_t *)(data + 2 * PAGE - 256), 2048, is_float, nans), fill((uint32_t *)(data + 9 * PAGE), 1024, is_float, nans);
        if (has_handlers && loop % 5 == 0) mprotect(data + 2 * PAGE, PAGE, loop % 3 ? PROT_NONE : PROT_READ);
        uint64_t fpsr = run(words, length, near, far);
        mprotect(data, DATA, PROT_READ | PROT_WRITE);
        mix(registers, sizeof registers), mix(data, DATA);
        printf("%d: %u faults, fpsr %lx, state %016lx\n", loop, faults, fpsr, hash);
        hash = faults = 0;
    }
}

// Scalar code must zero the rest of each Z register that it writes, whatever last wrote there.
static void mix_scalars_with_long_vectors(void) {
    static const uint32_t writers[] = {
        0x04a700e1,  // add z1.s, z7.s, z7.s
        0x05aa30e2,  // tbl z2.s, z7.s, z10.s
        0xa540a043,  // ld1w z3.s, p0/z, [x2]
    };
    for (int i = 0; i < 3; i++) {
        // The scalar code is a block of its own. The writer runs before it only on the last turn.
        uint32_t words[] = {
            0x37080044, writers[i],                          // tbnz x4, 1, past the writer
            0x1e6040e0, 0x1e6040e1, 0x1e6040e2, 0x1e6040e3,  // fmov d0 to d3, d7
        };
        fill(registers, 32 * vector_bytes, 0, 0);
        memset(&registers[10 * vector_bytes / 4], 0, vector_bytes);
        run(words, 6, data + 2 * PAGE, data);
        mix(registers, sizeof registers);
    }
    printf("scalars: %016lx\n", hash);
}

// The host code of these may clear the upper parts of registers, such as one that has a constant.
static void use_a_constant_around_narrow_code(void) {
    static const uint32_t narrow[] = {
        0x5e2828e5,  // sha256su0 v5.4s, v7.4s
        0x1e6848e5,  // fmax d5, d7, d8
        0x1e63c0e5,  // fcvt h5, d7
        0x1e6740e5,  // frintx d5, d7
    };
    for (int i = 0; i < 4; i++) {
        uint32_t words[] = {0x25b8c0a0, narrow[i], 0x25b8c0a2};  // mov z0.s, 5 and mov z2.s, 5
        fill(registers, 32 * vector_bytes, 0, 0);
        memset(&registers[7 * vector_bytes / 4], 0xff, vector_bytes);
        run(words, 3, data, data);
        hash = 0, mix(registers, sizeof registers);
        printf("constants: %016lx\n", hash);
    }
}

// Arithmetic after a store is not packed, and its signalling NaN is put right only when the next
// wide operation is due. That must not cut the constant of that operation.
static void use_a_constant_after_a_nan(void) {
    static const uint32_t words[] = {
        0xf9000044,              // str x4, [x2]
        0x1e6828e5,              // fadd d5, d7, d8
        0x25b8c0a0, 0x25b8c0a2,  // mov z0.s, 5 and mov z2.s, 5
    };
    fill(registers, 32 * vector_bytes, 0, 0);
    registers[7 * vector_bytes / 4 + 1] = 0x7ff00001;
    run(words, 4, data, data);
    hash = 0, mix(registers, sizeof registers);
    printf("after a NaN: %016lx\n", hash);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int loops = atoi(arguments[1]), status;
    vector_bytes = atoi(arguments[2]);
    if (vector_bytes && prctl(PR_SVE_SET_VL, vector_bytes) != (int)vector_bytes) return 3;
    int fresh = MAP_ANONYMOUS | MAP_NORESERVE;
    data = mmap(0, DATA, PROT_READ | PROT_WRITE, MAP_PRIVATE | fresh, -1, 0);
    code = mmap(0, 32ul * PAGE * (loops + 4), PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | fresh, -1, 0);
    verdicts = mmap(0, 32 * (loops + 4), PROT_READ | PROT_WRITE, MAP_SHARED | fresh, -1, 0);
    if ((has_handlers = !fork())) {
        signal(SIGILL, on_undefined);
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    } else if (wait(&status) < 0 || status) {
        return 4;
    }
    run_loops(loops);
    if (vector_bytes) mix_scalars_with_long_vectors(), use_a_constant_around_narrow_code(), use_a_constant_after_a_nan();
}
