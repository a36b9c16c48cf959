// A tracer that stops, steps and breaks busy threads at random. They must compute what they would have without it.
#include "crowd.h"
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

// Reads a set of registers and writes it back.
static void touch_registers(pid_t tid) {
    static char values[16 << 10] __attribute__((aligned(16)));
    long set = draw(&seed, 2) ? NT_PRSTATUS : has_sve ? NT_ARM_SVE : NT_PRFPREG;
    struct iovec range = {values, sizeof values};
    CHECK(!ptrace(PTRACE_GETREGSET, tid, set, &range) && !ptrace(PTRACE_SETREGSET, tid, set, &range));
}

static void set_breakpoint(pid_t tid, int is_on) {
    const uint64_t original = *(volatile uint64_t *)descend, breakpoint = 0xd4200000;
    CHECK(!ptrace(PTRACE_POKETEXT, tid, descend, is_on ? original >> 32 << 32 | breakpoint : original));
}

// The signal to pass on after a stop. Every SIGTRAP is the tracer's own doing.
static long signal_of(int status) { return (WSTOPSIG(status) & 0x7f) == SIGTRAP ? 0 : WSTOPSIG(status); }

// Stops a thread, or takes whichever stops first. Returns its id.
static pid_t stop_one(pid_t tid, int takes_any, int *status) {
    CHECK(!ptrace(PTRACE_INTERRUPT, tid, 0, 0));
    tid = waitpid(takes_any ? -1 : tid, status, __WALL);
    CHECK(tid > 0 && WIFSTOPPED(*status));
    return tid;
}

enum ending { FINISH, KILL, DETACH, ENDINGS };

static void be_tracer(struct crowd *crowd) {
    pid_t child = fork(), tid;
    // The first thread is not traced, so it must run no handler that could meet the breakpoint.
    if (!child) start_crowd(crowd), sigprocmask(SIG_BLOCK, only(SIGPROF), NULL), start_timer(), join_crowd(crowd), _exit(failures != 0);
    for (int n = 0; n < CROWD; n++)
        while (!crowd->tids[n]) usleep(1000);
    for (int n = 0; n < CROWD; n++) CHECK(!ptrace(PTRACE_SEIZE, crowd->tids[n], 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL));
    // A trap that is pending would kill a child that has been let go, so that ending has no steps or breakpoints.
    int ending = draw(&seed, ENDINGS), may_trap = ending != DETACH, takes_any = draw(&seed, 2), status;
    for (int turns = draw(&seed, 60); turns >= 0 && !failures; turns--) {
        const int requests[] = {PTRACE_CONT, PTRACE_SYSCALL, PTRACE_SINGLESTEP};
        tid = stop_one(crowd->tids[draw(&seed, CROWD)], takes_any, &status);
        touch_registers(tid);
        if (may_trap) set_breakpoint(tid, turns && !draw(&seed, 4));
        CHECK(!ptrace(requests[draw(&seed, 2 + may_trap)], tid, 0, signal_of(status)));
        if (draw(&seed, 2)) doze(2000);
    }
    for (int n = 0; n < CROWD && ending == DETACH && !failures; n++) {
        tid = stop_one(crowd->tids[n], 0, &status);
        CHECK(!ptrace(PTRACE_DETACH, tid, 0, signal_of(status)));
    }
    if (ending == KILL || failures) kill(child, SIGKILL);
    crowd->should_stop = 1;
    while ((tid = waitpid(-1, &status, __WALL)) > 0 && tid != child)
        if (WIFSTOPPED(status)) ptrace(PTRACE_CONT, tid, 0, signal_of(status));
    CHECK(tid == child && status == (ending == KILL ? SIGKILL : EXITED(0)));
}

// The tracer is a process of its own, so that it can wait for any child.
static void trace_child(void) {
    struct crowd *crowd = new_crowd();
    CHECK(IN_CHILD(be_tracer(crowd)) == EXITED(0) && !munmap(crowd, PAGE));
}
