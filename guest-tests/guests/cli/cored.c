// Dies with three threads: one in a syscall, one in a loop, and the first, in the way that is named.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static volatile int started;
char *on_heap, *secret;

static void *sleeper(void *) {
    for (__sync_fetch_and_add(&started, 1);;) pause();
}

static void *spinner(void *) {
    for (__sync_fetch_and_add(&started, 1);;) {}
}

static void culprit(const char *way, int answer) {
    __asm__ volatile("fmov d9, #1.5" ::: "d9");
    if (!strcmp(way, "fault")) *(volatile int *)0x1238 = answer;
    if (!strcmp(way, "quit")) {
        pid_t parent = getpid();
        if (!fork()) _exit(kill(parent, SIGQUIT));
        for (;;) pause();
    }
}

int main(int argc, char **argv) {
    if (argc > 2) {
        struct rlimit limit;
        getrlimit(RLIMIT_CORE, &limit);
        limit.rlim_cur = atol(argv[2]);
        setrlimit(RLIMIT_CORE, &limit);
    }
    // A shell starts a background job with this signal ignored.
    signal(SIGQUIT, SIG_DFL);
    on_heap = strdup(argv[1]);
    secret = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *secret = 1;
    madvise(secret, 1, MADV_DONTDUMP);
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &old);
    pthread_create(&(pthread_t){0}, NULL, sleeper, NULL);
    pthread_create(&(pthread_t){0}, NULL, spinner, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    while (started < 2) usleep(100);
    culprit(argv[1], 42);
}
