// ptrace between two guests: signals, breakpoints, steps, syscalls and events.
#include "check.h"
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/user.h>

#ifdef __aarch64__
#define PC pc
#define RESULT regs[0]
static const uint32_t BREAKPOINT = 0xd4200000, PC_PAST_BREAKPOINT = 0;
#else
#define PC rip
#define RESULT rax
static const uint8_t BREAKPOINT = 0xcc, PC_PAST_BREAKPOINT = 1;
#endif
#define EVENT(name) (SIGTRAP | PTRACE_EVENT_##name << 8)
#define TRACED(...) ({ pid_t child_ = fork(); \
    if (!child_) { ptrace(PTRACE_TRACEME, 0, 0, 0), syscall(SYS_kill, getpid(), SIGSTOP); __VA_ARGS__; _exit(0); } \
    CHECK(stop_of(child_) == SIGSTOP); child_; })

static int stop_of(pid_t child) {
    int status = status_of(child);
    return WIFSTOPPED(status) ? status >> 8 : -1;
}

static int resume(int request, pid_t child, long signal) { return ptrace(request, child, 0, signal) ? -1 : stop_of(child); }
static int end_of(pid_t child, long signal) { return ptrace(PTRACE_CONT, child, 0, signal) ? -1 : status_of(child); }

static struct user_regs_struct registers(pid_t child) {
    struct user_regs_struct values = {0};
    CHECK(!ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &(struct iovec){&values, sizeof values}));
    return values;
}

static void set_registers(pid_t child, struct user_regs_struct values) {
    CHECK(!ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &(struct iovec){&values, sizeof values}));
}

static long message(pid_t child) {
    long value = -1;
    ptrace(PTRACE_GETEVENTMSG, child, 0, &value);
    return value;
}

static void leave(int signal, siginfo_t *info, void *context) { _exit(signal); }

static void signals_can_be_dropped_and_changed(void) {
    pid_t child = TRACED(handle(SIGUSR1, leave, 0), handle(SIGUSR2, leave, 0), raise(SIGTERM), raise(SIGWINCH), raise(SIGUSR1));
    siginfo_t info;
    CHECK(resume(PTRACE_CONT, child, 0) == SIGTERM && !ptrace(PTRACE_GETSIGINFO, child, 0, &info) && info.si_pid == child);
    CHECK(resume(PTRACE_CONT, child, 0) == SIGWINCH && resume(PTRACE_CONT, child, SIGWINCH) == SIGUSR1);
    CHECK(end_of(child, SIGUSR2) == EXITED(SIGUSR2));
    child = TRACED(handle(SIGUSR1, leave, 0), handle(SIGUSR2, leave, 0), raise(SIGUSR1));
    CHECK(resume(PTRACE_CONT, child, 0) == SIGUSR1 && !ptrace(PTRACE_SETSIGINFO, child, 0, &(siginfo_t){.si_signo = SIGUSR2}));
    CHECK(end_of(child, SIGUSR2) == EXITED(SIGUSR2));
    child = TRACED(raise(SIGTERM));
    CHECK(resume(PTRACE_CONT, child, 0) == SIGTERM && end_of(child, SIGTERM) == SIGTERM);
}

static volatile long total, outcome;
static __attribute__((noipa)) void add(long value) { total += value; }

static void spin(int ready) {
    for (int n = 0; n < 100000; n++) add(0);
    (void)!write(ready, "", 1);
    while (!outcome) add(0);
    _exit(outcome);
}

// The breakpoint goes into code that is already hot, of a process that is running.
static void attach_break_and_step(int request) {
    int ready[2];
    char path[32], original[sizeof BREAKPOINT];
    CHECK(!pipe(ready));
    pid_t child = fork();
    if (!child) spin(ready[1]);
    CHECK(read(ready[0], path, 1) == 1 && !ptrace(request, child, 0, 0));
    if (request == PTRACE_SEIZE) CHECK(!ptrace(PTRACE_INTERRUPT, child, 0, 0));
    CHECK(stop_of(child) == (request == PTRACE_SEIZE ? EVENT(STOP) : SIGSTOP));
    snprintf(path, sizeof path, "/proc/%d/mem", child);
    int memory = open(path, O_RDWR);
    CHECK(pread(memory, original, sizeof original, (long)add) > 0);
    if (request == PTRACE_SEIZE) CHECK(pwrite(memory, &BREAKPOINT, sizeof original, (long)add) > 0);
    else CHECK(lseek(memory, (long)add, SEEK_SET) > 0 && write(memory, &BREAKPOINT, sizeof original) > 0);
    CHECK(resume(PTRACE_CONT, child, 0) == SIGTRAP);
    struct user_regs_struct values = registers(child);
    CHECK((values.PC -= PC_PAST_BREAKPOINT) == (uintptr_t)add && pwrite(memory, original, sizeof original, (long)add) > 0);
    set_registers(child, values);
    CHECK(resume(PTRACE_SINGLESTEP, child, 0) == SIGTRAP && registers(child).PC - values.PC - 1 < 8);
    CHECK(!ptrace(PTRACE_POKEDATA, child, &outcome, 5) && !ptrace(PTRACE_DETACH, child, 0, 0) && status_of(child) == EXITED(5));
}

static void syscalls_stop_and_can_be_changed(void) {
    pid_t child = TRACED(_exit(syscall(SYS_getpgid, 0x7654321)));
    struct __ptrace_syscall_info info;
    CHECK(!ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD) && resume(PTRACE_SYSCALL, child, 0) == (SIGTRAP | 0x80));
    CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof info, &info) == 80 && info.entry.nr == SYS_getpgid && info.entry.args[0] == 0x7654321);
    CHECK(resume(PTRACE_SYSCALL, child, 0) == (SIGTRAP | 0x80));
    CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof info, &info) == 33 && info.exit.rval == -ESRCH && info.exit.is_error);
    struct user_regs_struct values = registers(child);
    values.RESULT = 9;
    set_registers(child, values);
    CHECK(end_of(child, 0) == EXITED(9));
}

static void *idle(void *unused) { return unused; }

static void events(char *self) {
    pthread_t thread;
    pid_t child = TRACED(pthread_create(&thread, NULL, idle, NULL), pthread_join(thread, NULL), sigprocmask(SIG_BLOCK, only(SIGCHLD), NULL),
                         IN_CHILD(), vfork() || (_exit(0), 0), execl(self, self, "again", NULL));
    long options = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXEC;
    CHECK(!ptrace(PTRACE_SETOPTIONS, child, 0, options));
    for (int *event = (int[]){EVENT(CLONE), EVENT(FORK), EVENT(VFORK), 0}; *event; event++) {
        CHECK(resume(PTRACE_CONT, child, 0) == *event && registers(child).PC);
        pid_t born = message(child);
        CHECK(stop_of(born) == SIGSTOP && registers(born).RESULT == 0 && end_of(born, 0) == 0);
    }
    CHECK(resume(PTRACE_CONT, child, 0) == EVENT(VFORK_DONE) && resume(PTRACE_CONT, child, 0) == EVENT(EXEC));
    CHECK(!ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT) && resume(PTRACE_CONT, child, 0) == EVENT(EXIT));
    CHECK(message(child) == EXITED(6) && end_of(child, 0) == EXITED(6));
}

// As a debugger starts its program.
static void exec_after_vfork(char *self) {
    pid_t child = vfork();
    if (!child) ptrace(PTRACE_TRACEME, 0, 0, 0), execl(self, self, "again", NULL), _exit(1);
    CHECK(stop_of(child) == SIGTRAP && ptrace(PTRACE_PEEKTEXT, child, registers(child).PC, 0) != -1 && end_of(child, 0) == EXITED(6));
}

// Each interruption races a signal, and none may be lost.
static void interruptions_swallow_no_signal(void) {
    int ready[2], signal = SIGTRAP;
    CHECK(!pipe(ready));
    pid_t child = fork();
    if (!child) {
        handle(signal, leave, 0);
        for ((void)!write(ready[1], "", 1);; pause()) {}
    }
    CHECK(read(ready[0], &(char){0}, 1) == 1 && !ptrace(PTRACE_SEIZE, child, 0, 0) && !ptrace(PTRACE_INTERRUPT, child, 0, 0));
    CHECK(stop_of(child) == EVENT(STOP));
    for (int round = 0; round < 50 && !failures; round++) {
        CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && !ptrace(PTRACE_INTERRUPT, child, 0, 0) && !syscall(SYS_tgkill, child, child, signal));
        int stop = stop_of(child);
        while (stop == EVENT(STOP)) stop = resume(PTRACE_CONT, child, 0);
        CHECK(stop == signal);
    }
    kill(child, SIGKILL), status_of(child);
}

static volatile int is_sent, was_pending;

static int newborn(void *unused) {
    uint64_t pending;
    while (!is_sent) sched_yield();
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    return was_pending = pending >> 31 & 1 ? 1 : -1;
}

// glibc takes signal 32 for itself, and dbt has a glibc too.
static void a_new_thread_blocks_what_its_parent_did(void) {
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){1UL << 31}, NULL, sizeof(uint64_t));
    for (int round = 0; round < 30; round++) {
        is_sent = was_pending = 0;
        int sharing = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
        syscall(SYS_tgkill, getpid(), clone(newborn, (char *)malloc(1 << 16) + (1 << 16), sharing, NULL), 32);
        for (is_sent = 1; !was_pending;) sched_yield();
        if (was_pending < 0) _exit(1);
    }
}

static void *map_forever(void *pipe) {
    (void)!write(*(int *)pipe, &(pid_t){gettid()}, sizeof(pid_t));
    for (;;) munmap(mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0), PAGE);
    return NULL;
}

static void ignore(int signal, siginfo_t *info, void *context) {}

// The threads are nearly always in a call that takes a lock of dbt's, and the tracer waits for them one at a time.
static void a_wait_for_one_thread_is_not_held_up_by_another(void) {
    enum { THREADS = 4 };
    int ends[2] = {-1, -1}, status;
    pid_t tids[THREADS], child = pipe(ends) ? -1 : fork();
    for (int n = 0; n < THREADS && !child; n++) pthread_create(&(pthread_t){0}, NULL, map_forever, &ends[1]);
    while (!child) pause();
    for (int n = 0; n < THREADS; n++) CHECK(read(ends[0], &tids[n], sizeof *tids) == sizeof *tids);
    for (int n = 0; n < THREADS; n++) CHECK(!ptrace(PTRACE_SEIZE, tids[n], 0, 0));
    for (int round = 0; round < 10; round++) {
        for (int n = 0; n < THREADS; n++) CHECK(!ptrace(PTRACE_INTERRUPT, tids[n], 0, 0));
        for (int n = 0; n < THREADS; n++) CHECK(stop_of(tids[n]) == EVENT(STOP));
        for (int n = 0; n < THREADS; n++) CHECK(!ptrace(PTRACE_CONT, tids[n], 0, 0));
    }
    handle(SIGALRM, ignore, 0), setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    FAILS(waitpid(tids[0], &status, __WALL), EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL), kill(child, SIGKILL);
    for (int n = 0; n < THREADS; n++) CHECK(status_of(tids[n]) == SIGKILL);
    CHECK(status_of(child) == SIGKILL);
}

int main(int count, char **words) {
    if (count > 1) return is_blocked(SIGTRAP) ? 1 : 6;
    signals_can_be_dropped_and_changed();
    attach_break_and_step(PTRACE_ATTACH);
    attach_break_and_step(PTRACE_SEIZE);
    syscalls_stop_and_can_be_changed();
    events(words[0]);
    exec_after_vfork(words[0]);
    interruptions_swallow_no_signal();
    a_wait_for_one_thread_is_not_held_up_by_another();
    CHECK(end_of(TRACED(a_new_thread_blocks_what_its_parent_did()), 0) == 0);
    return finish();
}
