// vfork, clone and execve.
#include "check.h"
#include <linux/sched.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

static char self[4096];

// As the program that a test has just started: exits with 42 if the last argument describes the others.
static int started(int count, char **words) {
    char seen[10000] = "";
    for (int n = 0; n < count - 1; n++) strcat(strcat(seen, words[n]), "|");
    CHECK(!strcmp(seen, words[count - 1]) && !strcmp(environ[1], "LD_PRELOAD=") && !strcmp(environ[2], "odd") && !environ[3]);
    CHECK(is_blocked(SIGSEGV) && is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
    CHECK(signal(SIGBUS, SIG_DFL) == SIG_IGN && signal(SIGHUP, SIG_DFL) == SIG_IGN && signal(SIGINT, SIG_DFL) == SIG_DFL);
    CHECK(dup(0) == 3);
    return failures ? 1 : 42;
}

static char *variables[] = {"STARTED=1", "LD_PRELOAD=", "odd", NULL};

#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})
#define RUNS(call) CHECK(IN_CHILD(call) == EXITED(42))

static void nothing(int signal) {}

static void executing(void) {
    char line[5000];
    sigprocmask(SIG_SETMASK, only(SIGSEGV), NULL), sigprocmask(SIG_BLOCK, only(SIGUSR1), NULL);
    signal(SIGBUS, SIG_IGN), signal(SIGHUP, SIG_IGN), signal(SIGINT, nothing);
    RUNS(execve(self, WORDS("--name", "", "--name||"), variables));
    RUNS(execve("/proc/self/exe", WORDS("a", "a|"), variables));
    RUNS(fexecve(open(self, O_PATH | O_CLOEXEC), WORDS("a", "a|"), variables));
    RUNS(execl("/bin/sh", "sh", "-c", "exit 42", NULL));

    CHECK(!symlink(self, "link"));
    put("inner", "#! link  two words \nignored", 0700);
    put("outer", "#!./inner", 0700);
    RUNS(execve("outer", WORDS("dropped", "x", "link|two words|./inner|outer|x|"), variables));
    FAILS(syscall(SYS_execveat, AT_FDCWD, "link", WORDS("a"), variables, AT_SYMLINK_NOFOLLOW), ELOOP);
    int script = open("inner", O_RDONLY | O_CLOEXEC);
    FAILS(fexecve(script, WORDS("a"), variables), ENOENT);
    close(script);

    FAILS(execve("absent", WORDS("a"), variables), ENOENT);
    FAILS(execve(".", WORDS("a"), variables), EACCES);
    put("bad", "#!link\n", 0600);
    FAILS(execve("bad", WORDS("a"), variables), EACCES);
    put("bad", "#!bad\n", 0700);
    FAILS(execve("bad", WORDS("a"), variables), ELOOP);
    put("bad", "#!absent\n", 0700);
    FAILS(execve("bad", WORDS("a"), variables), ENOENT);
    put("bad", "\177ELF", 0700);
    FAILS(execve("bad", WORDS("a"), variables), ENOEXEC);
    FAILS(execve(self, WORDS(memset(calloc(1, 33 * PAGE + 1), 'x', 33 * PAGE)), variables), E2BIG);
    CHECK(dup(0) == 3 && !close(3) && is_blocked(SIGSEGV));
}

static volatile int shared;

static void vfork_shares_memory_alone(void) {
    pid_t child = vfork();
    if (!child) {
        usleep(1000);
        shared = 1;
        signal(SIGINT, SIG_DFL);
        sigprocmask(SIG_BLOCK, only(SIGUSR2), NULL);
        raise(SIGINT);
        _exit(1);
    }
    CHECK(shared == 1 && status_of(child) == SIGINT && signal(SIGINT, nothing) == nothing && !is_blocked(SIGUSR2));
    CHECK(posix_spawn(&child, "absent", NULL, NULL, WORDS("a"), variables) == ENOENT);
    for (int n = 0; n < 5; n++)
        CHECK(!posix_spawn(&child, self, NULL, NULL, WORDS("a", "a|"), variables) && status_of(child) == EXITED(42));
}

static int take_turns(void *unused) {
    while (shared != 2) sched_yield();
    shared = 3;
    stack_t alternate;
    return !sigaltstack(NULL, &alternate) && alternate.ss_flags == SS_DISABLE ? 8 : 1;
}

static void cloning(void) {
    static _Alignas(16) char stack[1 << 16];
    int pidfd = -1, tid = 0;
    siginfo_t info;
    CHECK(!sigaltstack(&(stack_t){malloc(1 << 16), 0, 1 << 16}, NULL));
    pid_t child = clone(take_turns, stack + sizeof stack, CLONE_VM | CLONE_PARENT_SETTID | SIGCHLD, NULL, &tid);
    shared = 2;
    CHECK(child > 0 && child == tid && status_of(child) == EXITED(8) && shared == 3);

    struct clone_args args = {.flags = CLONE_PIDFD | CLONE_CLEAR_SIGHAND, .pidfd = (uintptr_t)&pidfd};
    if (!syscall(SYS_clone3, &args, sizeof args)) _exit(signal(SIGINT, SIG_DFL) == SIG_DFL ? 7 : 1);
    CHECK(!waitid(P_PIDFD, pidfd, &info, WEXITED | __WALL) && info.si_status == 7);
    FAILS(syscall(SYS_clone3, &args, 8), EINVAL);
    FAILS(clone(take_turns, stack + sizeof stack, CLONE_THREAD, NULL), EINVAL);
    FAILS(wait(NULL), ECHILD);
}

int main(int count, char **words) {
    if (getenv("STARTED")) return started(count, words);
    CHECK(readlink("/proc/self/exe", self, sizeof self) > 0 && !close_range(3, ~0U, 0));
    int counter = 0;
    CHECK(!prctl(PR_SET_TSC, PR_TSC_ENABLE) && !prctl(PR_GET_TSC, &counter) && counter == PR_TSC_ENABLE);
    executing();
    vfork_shares_memory_alone();
    cloning();
    return finish();
}
