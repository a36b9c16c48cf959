// Masks, queues, alternate stacks and restarts.
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <time.h>

#define SS_AUTODISARM (1U << 31)

static volatile int count, values[100], was_blocked;
static int ends[2];

static void note(int signal, siginfo_t *info, void *context) {
    was_blocked = is_blocked(signal);
    values[count++ % 100] = info->si_value.sival_int;
}

static void feed(int signal, siginfo_t *info, void *context) { CHECK(write(ends[1], "x", 1) == 1); }

static void alarm_soon(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL); }

// The translator needs some of these itself, so every rule is tried on every number.
static void each_signal(int signal) {
    sigset_t pending;
    siginfo_t info;
    struct sigaction action;
    handle(signal, note, 0);
    count = 0;
    CHECK(!raise(signal) && count == 1 && was_blocked && !is_blocked(signal));

    sigprocmask(SIG_BLOCK, only(signal), NULL);
    CHECK(!kill(getpid(), signal) && count == 1 && !sigpending(&pending) && sigismember(&pending, signal));
    CHECK(IN_CHILD(sigpending(&pending), CHECK(sigisemptyset(&pending))) == 0);
    FAILS(sigsuspend(only(0)), EINTR);
    CHECK(count == 2 && is_blocked(signal));
    CHECK(!sigqueue(getpid(), signal, (union sigval){42}) && sigwaitinfo(only(signal), &info) == signal);
    CHECK(info.si_value.sival_int == 42 && info.si_code == SI_QUEUE && !raise(signal) && count == 2);
    CHECK(!sigprocmask(SIG_UNBLOCK, only(signal), NULL) && count == 3);

    handle(signal, note, SA_RESETHAND | SA_NODEFER);
    CHECK(!raise(signal) && count == 4 && !was_blocked && !sigaction(signal, NULL, &action) && action.sa_handler == SIG_DFL);
    sigset_t harmless = *only(0);
    for (int *each = (int[]){SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, 0}; *each; each++) sigaddset(&harmless, *each);
    if (!sigismember(&harmless, signal)) CHECK(IN_CHILD(raise(signal)) == signal);
    CHECK(IN_CHILD(sigaction(signal, &(struct sigaction){.sa_handler = SIG_IGN}, NULL), raise(signal)) == 0);
}

static void queued_values_keep_their_order(void) {
    handle(SIGRTMIN, note, 0);
    count = 0;
    sigprocmask(SIG_BLOCK, only(SIGRTMIN), NULL);
    for (int n = 0; n < 50; n++) sigqueue(getpid(), SIGRTMIN, (union sigval){n});
    CHECK(!sigprocmask(SIG_UNBLOCK, only(SIGRTMIN), NULL) && count == 50);
    for (int n = 0; n < 50; n++) CHECK(values[n] == n);
}

static void restarts(void) {
    char byte;
    struct timespec left;
    CHECK(!pipe(ends));
    handle(SIGALRM, feed, SA_RESTART);
    alarm_soon();
    CHECK(read(ends[0], &byte, 1) == 1);

    // A timer that repeats, in case the first signal comes before the call.
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    handle(SIGALRM, note, SA_RESTART);
    FAILS(nanosleep(&(struct timespec){1000}, &left), EINTR);
    CHECK(left.tv_sec > 900);
    FAILS(poll(NULL, 0, -1), EINTR);
    handle(SIGALRM, note, 0);
    FAILS(read(ends[0], &byte, 1), EINTR);
    for (int before = count; count == before;) {}
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void temporary_masks(void) {
    struct epoll_event event;
    struct signalfd_siginfo info;
    handle(SIGUSR1, note, SA_RESTART);
    sigprocmask(SIG_BLOCK, only(SIGUSR1), NULL);
    count = 0;
    FAILS((raise(SIGUSR1), ppoll(NULL, 0, NULL, only(0))), EINTR);
    FAILS((raise(SIGUSR1), pselect(0, NULL, NULL, NULL, NULL, only(0))), EINTR);
    FAILS((raise(SIGUSR1), epoll_pwait(epoll_create1(0), &event, 1, -1, only(0))), EINTR);
    CHECK(count == 3 && is_blocked(SIGUSR1) && !raise(SIGUSR1));
    CHECK(read(signalfd(-1, only(SIGUSR1), 0), &info, sizeof info) == sizeof info && info.ssi_signo == SIGUSR1);
    sigprocmask(SIG_UNBLOCK, only(SIGUSR1), NULL);
}

static char alternate[1 << 16];
static volatile int flags_inside;

static void on_alternate(int signal, siginfo_t *info, void *context) {
    stack_t now;
    CHECK((uintptr_t)&now - (uintptr_t)alternate < sizeof alternate && !sigaltstack(NULL, &now));
    flags_inside = now.ss_flags;
    if (now.ss_flags == SS_ONSTACK) FAILS(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), EPERM);
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
}

static void alternate_stacks(void) {
    stack_t now;
    FAILS(sigaltstack(&(stack_t){alternate, 0, 100}, NULL), ENOMEM);
    FAILS(sigaltstack(&(stack_t){alternate, 9, sizeof alternate}, NULL), EINVAL);
    handle(SIGUSR1, on_alternate, SA_ONSTACK);
    CHECK(!sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, &now) && now.ss_flags == SS_DISABLE);
    CHECK(!raise(SIGUSR1) && flags_inside == SS_ONSTACK && is_blocked(SIGUSR2));
    CHECK(!sigaltstack(&(stack_t){alternate, SS_AUTODISARM, sizeof alternate}, NULL) && !raise(SIGUSR1));
    CHECK(flags_inside == SS_DISABLE && !sigaltstack(NULL, &now) && now.ss_flags == (int)SS_AUTODISARM);
    CHECK(IN_CHILD(sigaltstack(&(stack_t){BAD_POINTER, 0, sizeof alternate}, NULL), raise(SIGUSR1)) == SIGSEGV);
}

static void faults_cannot_be_put_off(void) {
    volatile char *bad = BAD_POINTER;
    CHECK(IN_CHILD(handle(SIGSEGV, note, 0), sigprocmask(SIG_BLOCK, only(SIGSEGV), NULL), *bad) == SIGSEGV);
    CHECK(IN_CHILD(signal(SIGSEGV, SIG_IGN), *bad) == SIGSEGV);
    bad = mmap(NULL, PAGE, RW, MAP_SHARED, memfd_create("empty", 0), 0);
    CHECK(IN_CHILD(*bad) == SIGBUS);
}

// A stop can come before the wait has begun, so there are as many as it takes.
static void a_stop_interrupts_some_waits(void) {
    int status;
    pid_t child = fork();
    if (!child) _exit(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1) != -1 || errno != EINTR);
    for (; !kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status); usleep(1000)) kill(child, SIGCONT);
    CHECK(status == 0);
}

// If each signal made the sleep start again, it would never end.
static void a_blocked_signal_does_not_lengthen_a_sleep(void) {
    int status;
    sigprocmask(SIG_BLOCK, only(SIGBUS), NULL);
    pid_t child = fork();
    if (!child) _exit(usleep(100000));
    for (; !waitpid(child, &status, WNOHANG); usleep(2000)) kill(child, SIGBUS);
    CHECK(status == 0);
}

int main(void) {
    sigprocmask(SIG_SETMASK, only(0), NULL);
    for (int signal = 1; signal <= SIGRTMAX; signal = signal == SIGSYS ? SIGRTMIN : signal + 1) {
        if (signal == SIGKILL || signal == SIGSTOP) FAILS(sigaction(signal, &(struct sigaction){0}, NULL), EINVAL);
        else each_signal(signal);
    }
    queued_values_keep_their_order();
    restarts();
    temporary_masks();
    alternate_stacks();
    faults_cannot_be_put_off();
    a_stop_interrupts_some_waits();
    CHECK(IN_CHILD(a_blocked_signal_does_not_lengthen_a_sleep()) == 0);
    return finish();
}
