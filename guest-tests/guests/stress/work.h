// What one thread can do on its own, or in a forked child. Each action checks its results.
#include "jit.h"
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <ucontext.h>

enum { SUMS = 8, ADDENDS = 100 };

static uint64_t sums[SUMS], addends[ADDENDS];
static atomic_long handled;
static int has_sve;
static __thread uint64_t seed;
static __thread uint32_t *own_slot;

static __attribute__((noipa)) uint64_t descend(uint64_t value, int depth) {
    return depth ? descend(value * 3 + 1, depth - 1) ^ descend(value >> 1, depth / 4) * 5 : value;
}

static int compare(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

// Keeps integers, flags, floats and vectors live across loops, calls and indirect branches. It is safe in a handler.
static __attribute__((noipa)) uint64_t sum(uint64_t key) {
    int numbers[96];
    float lanes[96];
    double real = 1;
    unsigned __int128 wide = key;
    for (int n = 0; n < 96; n++) lanes[n] = numbers[n] = draw(&key, 1000);
    for (int turn = 0; turn < 40; turn++) {
        for (int n = 0; n < 96; n++) lanes[n] = lanes[n] * 0.75f + numbers[n];
        for (int n = 0; n < 96; n++) wide += wide << 7 ^ numbers[n], real = real / 1.5 + lanes[n];
    }
    qsort(numbers, 96, sizeof *numbers, compare);
    return descend(wide ^ wide >> 64, 30) + numbers[40] + (uint64_t)(real * 1e6);
}

static void compute(void) {
    int key = draw(&seed, SUMS);
    for (int n = draw(&seed, 20); n >= 0; n--) CHECK(sum(key) == sums[key]);
}

static void rewrite(void) {
    for (int version = 0; version < 8; version++) {
        struct function function = write_function(own_slot, &seed);
        for (int n = draw(&seed, 30); n >= 0; n--) CHECK(is_right(function));
    }
}

static void remap(void) {
    uint32_t *code = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    for (int version = 0; version < 3; version++) {
        struct function function = write_function(code, &seed);
        CHECK(!mprotect(code, PAGE, RX) && is_right(function) && !mprotect(code, PAGE, RW));
    }
    CHECK(!munmap(code, PAGE));
}

// Keeps whole vectors and a predicate live across a loop, at whatever length the thread has. It is safe in a handler.
static __attribute__((noipa)) uint64_t add_vectors(uint64_t count, uint64_t turns) {
    uint64_t total, lanes, index, series;
    __asm__ volatile(".arch_extension sve\n"
                     "index z16.d, #1, #1; dup z17.d, #0; ptrue p1.d\n"
                     "1: mov %2, #0; whilelo p0.d, xzr, %5\n"
                     "2: ld1d z0.d, p0/z, [%6, %2, lsl #3]; add z17.d, p0/m, z17.d, z0.d\n"
                     "incd %2; whilelo p0.d, %2, %5; b.mi 2b\n"
                     "subs %4, %4, #1; b.ne 1b\n"
                     "uaddv d0, p1, z17.d; fmov %0, d0; uaddv d0, p1, z16.d; fmov %3, d0; cntd %1"
                     : "=&r"(total), "=&r"(lanes), "=&r"(index), "=&r"(series), "+&r"(turns)
                     : "r"(count), "r"(addends)
                     : "v0", "v16", "v17", "cc", "memory");
    CHECK(series == lanes * (lanes + 1) / 2);
    return total + lanes;
}

static void change_length(void) {
    int bytes = prctl(PR_SVE_SET_VL, 16 << draw(&seed, 5));
    uint64_t count = 1 + draw(&seed, ADDENDS), turns = 1 + draw(&seed, 2000);
    CHECK(bytes > 0 && add_vectors(count, turns) == turns * count * (count - 1) / 2 + bytes / 8);
}

static void on_signal(int, siginfo_t *, void *) {
    if (handled++ % 16 == 0) CHECK(sum(0) == sums[0]);
    if (has_sve) add_vectors(3, 1);
}

// Finishes the load that `fault` could not.
static void on_fault(int, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    if (machine->regs[9] != (uintptr_t)info->si_addr) abort();
    machine->regs[9] *= 3, machine->pc += 4;
}

static void fault(void) {
    for (uintptr_t n = 1; n < 50; n++) {
        register uintptr_t value __asm__("x9") = n * 8;
        __asm__ volatile("cmp %1, #25; ldr x9, [x9]; cinc x9, x9, lo" : "+r"(value) : "r"(n) : "cc");
        CHECK(value == n * 24 + (n < 25));
    }
}

static void prepare_work(void) {
    has_sve = !!(getauxval(AT_HWCAP) & HWCAP_SVE);
    for (int key = 0; key < SUMS; key++) sums[key] = sum(key);
    for (int n = 0; n < ADDENDS; n++) addends[n] = n;
    handle(SIGUSR1, on_signal, SA_RESTART), handle(SIGPROF, on_signal, SA_RESTART), handle(SIGSEGV, on_fault, 0);
}

static void prepare_thread(uint64_t start) { seed = start, own_slot = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0); }
static void start_timer(void) { setitimer(ITIMER_PROF, &(struct itimerval){{0, 4000}, {0, 4000}}, NULL); }

static void work_without_mapping(void) {
    void (*actions[])(void) = {compute, rewrite, fault, change_length};
    actions[draw(&seed, 3 + has_sve)]();
}

static void work_alone(void) { draw(&seed, 5) ? work_without_mapping() : remap(); }
