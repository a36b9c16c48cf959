// Does some repeatable work, and then whatever its first argument names.
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef ANSWER
#define ANSWER 41
#endif

__attribute__((noipa, aligned(65536))) static int answer(void) { return ANSWER; }

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static unsigned work(void) {
    static int numbers[2000];
    unsigned sum = 0;
    for (int i = 0; i < 2000; i++) numbers[i] = i * 7919 % 2003;
    qsort(numbers, 2000, sizeof *numbers, compare);
    for (int i = 0; i < 2000; i++) sum = sum * 31 + numbers[i];
    return sum;
}

// Fifty functions, of which a run calls those that it is told to.
#define PATH(n) __attribute__((noipa)) static int path##n(int x) { return x * 1##n + 1; }
#define ENTRY(n) path##n,
#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define FIFTY(f) TEN(f, 0) TEN(f, 1) TEN(f, 2) TEN(f, 3) TEN(f, 4)
FIFTY(PATH)
static int (*const paths[])(int) = {FIFTY(ENTRY)};

static void take_paths(char **argv) {
    for (char *letter = argv[2]; *letter; letter++) paths[*letter - 'A'](1);
}

static void *exit_now(void *unused) { exit(0); }

static void exit_from_thread(char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, exit_now, NULL);
    for (;;) pause();
}

static void exec_true(char **argv) { execl("/bin/true", "true", NULL); }

static void die(char **argv) { kill(getpid(), SIGTERM); }

static void work_in_child(char **argv) {
    if (fork() == 0) _exit(paths[7](0) - 1);
    wait(NULL);
}

static void patch(char **argv) {
    uint32_t *code = (uint32_t *)answer;
    mprotect(code, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    *code = 0x52800000 | 99 << 5; // mov w0, #99
    __builtin___clear_cache((char *)code, (char *)(code + 1));
    printf("%d\n", answer());
}

static void patch_through_proc(char **argv) {
    pwrite(open("/proc/self/mem", O_RDWR), &(uint32_t){0x52800000 | 99 << 5}, 4, (off_t)answer);
    printf("%d\n", answer());
}

static sigjmp_buf recovery;
static volatile sig_atomic_t alarms;
extern const char faulting_load[];

static void on_fault(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    int is_exact = machine->pc == (uintptr_t)faulting_load && machine->regs[9] == machine->pc;
    siglongjmp(recovery, is_exact ? 1 : 2);
}

static void on_alarm(int signal) { alarms++; }

static void take_signals(char **argv) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    int verdict = sigsetjmp(recovery, 1);
    if (!verdict)
        __asm__ volatile("adr x9, faulting_load; mov x10, #8; .globl faulting_load;"
                         "faulting_load: ldr x10, [x10]; str x9, [x10]" ::: "x9", "x10");
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (alarms < 5) {}
    puts(verdict == 1 ? "exact" : "inexact");
}

static void round_both_ways(char **argv) {
    volatile double three = 3;
    for (int i = 0; i < 2; i++) {
        fesetround(i ? FE_UPWARD : FE_DOWNWARD);
        printf("%a\n", 1 / three);
    }
}

static void read_clock(char **argv) { clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0}); }

static void run_command(char **argv) { printf("%d %u\n", system(argv[2]), work()); }

static const struct {
    const char *name;
    void (*run)(char **);
} actions[] = {
    {"paths", take_paths},     {"thread", exit_from_thread}, {"exec", exec_true}, {"die", die},
    {"fork", work_in_child},   {"patch", patch},             {"clock", read_clock},
    {"signals", take_signals}, {"round", round_both_ways},   {"system", run_command},
    {"proc", patch_through_proc},
};

int main(int argc, char **argv) {
    printf("%d %u\n", answer(), work());
    fflush(stdout);
    for (size_t i = 0; argc > 1 && i < sizeof actions / sizeof *actions; i++)
        if (!strcmp(argv[1], actions[i].name)) actions[i].run(argv);
}
