// Runs each case on numbers at the edges of its format, in many FPCR modes, and prints a digest for each case.
// Given a case's text as its argument, it prints every run of that case instead.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { REGISTERS = 6, ROUNDS = 400 };
enum { UFC = 1 << 3, IXC = 1 << 4, IDC = 1 << 7 };
enum { FZ16 = 1 << 19, UP = 1 << 22, DOWN = 2 << 22, TO_ZERO = 3 << 22, FZ = 1 << 24, DN = 1 << 25, AHP = 1 << 26 };
static const uint64_t MODES[] = {0, UP, DOWN, TO_ZERO, FZ, DN | FZ16, AHP | FZ | DN | DOWN};

typedef unsigned __int128 vector;
struct state { vector v[REGISTERS]; uint64_t x9, nzcv, fpsr, fpcr; };
struct test { void (*run)(struct state *); uint64_t lane_bits; const char *text; };

// `case BITS, "text"` adds a case, whose operands have lanes of that size. It may use v0 to v5, x9 and the flags.
asm(".arch armv8.2-a+fp16\n"
    ".macro case bits, text\n"
    " .pushsection cases, \"aw\"\n .balign 8\n .quad .Lrun\\@, \\bits, .Ltext\\@\n .popsection\n"
    " .pushsection .rodata\n .Ltext\\@: .asciz \"\\text\"\n .popsection\n"
    " .pushsection .text\n"
    ".Lrun\\@: ldp x9, x1, [x0, #96]\n ldr x2, [x0, #120]\n msr fpcr, x2\n ldr x2, [x0, #112]\n msr fpsr, x2\n msr nzcv, x1\n"
    " ldp q0, q1, [x0]\n ldp q2, q3, [x0, #32]\n ldp q4, q5, [x0, #64]\n"
    " \\text\n"
    " mrs x1, nzcv\n mrs x2, fpsr\n stp x9, x1, [x0, #96]\n str x2, [x0, #112]\n"
    " stp q0, q1, [x0]\n stp q2, q3, [x0, #32]\n stp q4, q5, [x0, #64]\n msr fpcr, xzr\n ret\n"
    " .popsection\n"
    ".endm\n");
extern const struct test __start_cases[], __stop_cases[];

static uint64_t seed;

static uint64_t next(void) {
    uint64_t mixed = seed += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static int fraction_bits(int bits) { return bits == 16 ? 10 : bits == 32 ? 23 : 52; }

// Of the choices for the exponent, the first few give ordinary numbers.
static uint64_t number(int bits, int choices) {
    int fraction = fraction_bits(bits), top = (1 << (bits - 1 - fraction)) - 1, bias = top / 2;
    uint64_t dice = next(), ones = (1UL << fraction) - 1, noise = next() & ones;
    int exponents[] = {bias, bias - 1, bias + (dice >> 8) % 8, bias - 2, 0, 1, top, top - 1,
                       bias + 30 + (dice >> 8) % 3, bias + 62 + (dice >> 8) % 3, bias + fraction - 1, dice >> 8};
    uint64_t fractions[] = {0, 0, ones, ones - 1, 1, noise, noise, noise & ~(ones >> 3), ones & ~(ones >> (dice >> 24) % 34)};
    uint64_t exponent = exponents[(dice & 255) % choices] & top;
    return (dice >> 63) << (bits - 1) | exponent << fraction | fractions[(dice >> 40 & 255) % 9];
}

static void fill(struct state *state, int bits) {
    // One rare lane sends a whole vector to software, so some states have few.
    int rarity = 1 << next() % 4;
    // Other states have many default NaNs, which have a path of their own.
    int marks = next() % 4 == 0;
    uint64_t default_nan = (1UL << (bits - 1)) - (1UL << (fraction_bits(bits) - 1));
    for (int i = 0; i < REGISTERS; i++)
        for (int lane = 0; lane < 128 / bits; lane++)
            state->v[i] = state->v[i] << bits | (marks && next() % 3 == 0 ? default_nan : number(bits, next() % rarity ? 4 : 12));
    state->x9 = next() % 2 ? next() >> next() % 64 : number(64, 12);
    state->fpsr = next() % 3 ? 0 : IXC;
    state->nzcv = next() % 16 << 28;
}

static int has_smallest_normal(const struct state *state) {
    for (int bits = 16; bits <= 64; bits *= 2)
        for (int i = 0; i < REGISTERS; i++)
            for (int shift = 0; shift < 128; shift += bits)
                if ((uint64_t)(state->v[i] >> shift) << (65 - bits) == 1UL << (65 - bits + fraction_bits(bits))) return 1;
    return 0;
}

// The deviations that docs/floating-point.md lists. A sequence may have overwritten the result that shows one.
static uint64_t inexact_flags(const struct test *test, const struct state *state) {
    if (state->fpcr & FZ) return UFC | IDC;
    return strchr(test->text, ';') || has_smallest_normal(state) ? UFC : 0;
}

static void print(const char *label, const struct state *state) {
    printf("%s", label);
    for (int i = 0; i < REGISTERS; i++) printf(" %016lx%016lx", (uint64_t)(state->v[i] >> 64), (uint64_t)state->v[i]);
    printf(" x9=%lx nzcv=%lx fpsr=%lx fpcr=%lx\n", state->x9, state->nzcv, state->fpsr, state->fpcr);
}

int main(int argc, char **argv) {
    static struct state inputs[3][ROUNDS];
    for (int size = 0; size < 3; size++)
        for (int round = 0; round < ROUNDS; round++) fill(&inputs[size][round], 16 << size);
    for (const struct test *test = __start_cases; test < __stop_cases; test++) {
        if (argc > 1 && strcmp(argv[1], test->text)) continue;
        uint64_t digest = 0, words[sizeof(struct state) / 8];
        for (size_t mode = 0; mode < sizeof MODES / sizeof *MODES; mode++)
            for (int round = 0; round < ROUNDS; round++) {
                struct state state = inputs[test->lane_bits / 32][round];
                state.fpcr = MODES[mode];
                if (argc > 1) print("from", &state);
                test->run(&state);
                if (state.fpsr & (UFC | IDC)) state.fpsr &= ~inexact_flags(test, &state);
                if (argc > 1) print("  to", &state);
                memcpy(words, &state, sizeof words);
                for (size_t i = 0; i < sizeof words / 8; i++) digest = (digest ^ digest >> 29 ^ words[i]) * 0xbf58476d1ce4e5b9;
            }
        printf("%s: %016lx\n", test->text, digest);
    }
}
