// Indirect branches whose targets are many, or change after the optimizer has guessed one, and
// changes of the FPCR's mode across calls and signals.
#include "stress/jit.h"
#include <fenv.h>
#include <signal.h>
#include <sys/time.h>

enum { TURNS = 20000, TARGETS = 40000 };

static __attribute__((noipa)) uint64_t twice(uint64_t x) { return 2 * x; }
static __attribute__((noipa)) uint64_t thrice(uint64_t x) { return 3 * x; }

// The flags cross both branches, and `blr x30` goes to the old value.
static __attribute__((noipa)) uint64_t through(uint64_t (*function)(uint64_t), uint64_t x, int far) {
    uint64_t is_odd;
    __asm__ volatile("adr x9, 1f; add x9, x9, %2, lsl #3; tst %1, #1; br x9\n"
                     "1: cset %0, ne; b 2f; cset %0, eq; eor %0, %0, #1\n"
                     "2: adr x30, 3f; blr x30; b 4f; 3: ret; 4:"
                     : "=&r"(is_odd) : "r"(x), "r"((uint64_t)far) : "x9", "x30", "cc");
    return function(x) + is_odd;
}

static void change_the_favourite(void) {
    for (uint64_t n = 0; n < TURNS; n++) CHECK(through(twice, n, 0) == 2 * n + n % 2);
    for (uint64_t n = 0; n < TURNS; n++)
        CHECK(through(n % 3 ? thrice : twice, n, n % 5 > 0) == (n % 3 ? 3 : 2) * n + n % 2);
}

// Function k adds k % 4096.
__asm__(".pushsection .text\n .balign 16\n adders: .set k, 0\n .rept 40000\n"
        "add x0, x0, #(k & 4095)\n ret\n .balign 16\n .set k, k + 1\n .endr\n .popsection");
extern char adders[] __attribute__((visibility("hidden")));

static void call_many(void) {
    for (int round = 0; round < 3; round++)
        for (uint64_t k = 0; k < TARGETS; k++)
            CHECK(((uint64_t (*)(uint64_t))(adders + 16 * k))(7) == 7 + k % 4096);
}

static volatile double one = 1, three = 3;
static volatile int ticks;

static __attribute__((noipa)) double third_when(int rounding) {
    fesetround(rounding);
    return one / three;
}

// The handler's mode ends with it.
static void tick(int) {
    CHECK(third_when(FE_TOWARDZERO) == 0x1.5555555555555p-2);
    ticks++;
}

static void switch_modes(void) {
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    feclearexcept(FE_ALL_EXCEPT);
    feraiseexcept(FE_DIVBYZERO);
    for (int n = 0; n < TURNS || ticks < 5; n++) {
        volatile double up = third_when(FE_UPWARD), again = one / three;
        volatile double down = third_when(FE_DOWNWARD);
        CHECK(up == 0x1.5555555555556p-2 && again == up && down == 0x1.5555555555555p-2);
        fesetround(FE_TONEAREST);
    }
    CHECK(fetestexcept(FE_ALL_EXCEPT) == (FE_DIVBYZERO | FE_INEXACT));
    setitimer(ITIMER_REAL, &(struct itimerval){}, NULL);
}

int main(int count, char **) {
    change_the_favourite();
    switch_modes();
    if (count == 1) call_many();
    puts("ok");
}
