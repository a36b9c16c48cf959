// seccomp: every action, the checks on a filter, and what threads and programs inherit.
#include "check.h"
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#ifdef __aarch64__
#define ARCH AUDIT_ARCH_AARCH64
#else
#define ARCH AUDIT_ARCH_X86_64
#endif
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define INSTALL(flags, ...) ({ struct sock_filter code[] = {__VA_ARGS__}; \
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){sizeof code / sizeof *code, code}); })
#define ALLOW BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

enum { MARKED = 0x7654321 };

// Answers getpgid(MARKED) with `action`.
static long filter(unsigned action, int flags) {
    return INSTALL(flags, LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ, ARCH, 0, 5), LOAD(nr),
                   BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getpgid, 0, 3), LOAD(args[0]),
                   BPF_JUMP(BPF_JMP | BPF_JEQ, MARKED, 0, 1), BPF_STMT(BPF_RET, action), ALLOW);
}

static long marked(void) { return syscall(SYS_getpgid, MARKED); }

static void bad_filters(void) {
    FAILS(INSTALL(0, LOAD(nr)), EINVAL);
    FAILS(INSTALL(0, BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0), ALLOW), EINVAL);
    FAILS(INSTALL(0, BPF_STMT(BPF_LD | BPF_ABS, 64), ALLOW), EINVAL);
    FAILS(INSTALL(0, BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0), ALLOW), EINVAL);
    FAILS(INSTALL(0, BPF_STMT(BPF_ALU | BPF_DIV, 0), ALLOW), EINVAL);
    FAILS(INSTALL(0, BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0), BPF_STMT(BPF_ST, 3), BPF_STMT(BPF_LD | BPF_MEM, 3), ALLOW), EINVAL);
    FAILS(INSTALL(1 << 20, ALLOW), EINVAL);
    CHECK(prctl(PR_GET_SECCOMP) == 0);
}

static void arithmetic(void) {
    CHECK(!INSTALL(0, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getpgid, 1, 0), ALLOW, LOAD(args[1]), BPF_STMT(BPF_ST, 2),
                   BPF_STMT(BPF_LDX | BPF_MEM, 2), BPF_STMT(BPF_ALU | BPF_MUL | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_LSH, 2),
                   BPF_STMT(BPF_ALU | BPF_SUB, 3), BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO), BPF_STMT(BPF_RET | BPF_A, 0)));
    FAILS(syscall(SYS_getpgid, 0, 5), 97);
}

static siginfo_t trap;
static void trapped(int signal, siginfo_t *info, void *context) { trap = *info; }

static void the_most_severe_wins(void) {
    CHECK(!filter(SECCOMP_RET_TRACE, 0));
    FAILS(marked(), ENOSYS);
    CHECK(!filter(SECCOMP_RET_ERRNO | EDOM, 0) && !filter(SECCOMP_RET_ERRNO | EXDEV, 0) && !filter(SECCOMP_RET_LOG, 0));
    FAILS(marked(), EXDEV);
    handle(SIGSYS, trapped, 0);
    CHECK(!filter(SECCOMP_RET_TRAP | 9, 0) && getpgid(0) > 0 && strstr(contents("/proc/self/status"), "Seccomp:\t2"));
    marked();
    CHECK(trap.si_syscall == SYS_getpgid && trap.si_arch == ARCH && trap.si_errno == 9);
}

static pthread_barrier_t barrier;

static void *call_later(void *own_filter) {
    if (own_filter) filter(SECCOMP_RET_LOG, 0);
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    return (void *)(long)(marked() ? errno : 0);
}

// What a thread's marked call ends with, if the main thread syncs a filter after the thread has started.
static long after_sync(unsigned action, void *own_filter) {
    pthread_t thread;
    void *result;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, call_later, own_filter);
    pthread_barrier_wait(&barrier);
    CHECK((filter(action, SECCOMP_FILTER_FLAG_TSYNC) > 0) == !!own_filter);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, &result);
    return (long)result;
}

static void supervised(void) {
    int listener = filter(SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    pid_t child = fork();
    if (!child) _exit(marked() == 77 && marked() == -1 && errno == ESRCH ? 0 : 1);
    for (int goes_on = 0; goes_on < 2; goes_on++) {
        struct seccomp_notif call = {0};
        CHECK(!ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) && call.pid == child);
        CHECK(call.data.nr == SYS_getpgid && call.data.arch == ARCH && call.data.args[0] == MARKED);
        struct seccomp_notif_resp answer = {call.id, goes_on ? 0 : 77, 0, goes_on * SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        CHECK(!ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer));
    }
    CHECK(status_of(child) == 0);
}

int main(int count, char **words) {
    if (count > 1) return FAILS(marked(), EDOM), CHECK(!environ[0]), failures;
    // A container may have put a filter on the test itself.
    int is_filtered = prctl(PR_GET_SECCOMP);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!is_filtered) {
        bad_filters();
        CHECK(IN_CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), (void)!write(1, "", 0), syscall(SYS_exit, 3)) == EXITED(3));
        CHECK(IN_CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), marked()) == SIGKILL);
    }
    CHECK(IN_CHILD(arithmetic()) == 0);
    CHECK(IN_CHILD(the_most_severe_wins()) == 0);
    CHECK(IN_CHILD(filter(SECCOMP_RET_KILL_PROCESS, 0), marked()) == SIGSYS);
    CHECK(IN_CHILD(filter(SECCOMP_RET_KILL_THREAD, 0), marked()) == SIGSYS);
    CHECK(IN_CHILD(CHECK(after_sync(SECCOMP_RET_ERRNO | EDOM, NULL) == EDOM)) == 0);
    CHECK(IN_CHILD(CHECK(after_sync(SECCOMP_RET_ERRNO | EDOM, "own") == ESRCH)) == 0);
    CHECK(IN_CHILD(CHECK(after_sync(SECCOMP_RET_KILL_THREAD, NULL) == 0)) == 0);
    CHECK(IN_CHILD(supervised()) == 0);
    CHECK(IN_CHILD(filter(SECCOMP_RET_ERRNO | EXDEV, 0), filter(SECCOMP_RET_ERRNO | EDOM, 0),
                   CHECK(!execle(words[0], words[0], "inherited", NULL, (char *[]){NULL}))) == 0);
    return finish();
}
