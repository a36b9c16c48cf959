// The actions that make a child, which forks, execs, meets limits or is killed while its threads are busy.
#include "crowd.h"
#include <spawn.h>
#include <sys/resource.h>

enum { CHILD_STATUS = 42 };

static char *child_words[] = {"child", NULL};

// What the program does when it is run with `child_words`.
static int be_child(void) {
    prepare_thread(getpid()), work_alone();
    return failures ? 1 : CHILD_STATUS;
}

static void become_child(void) { _exit(execv("/proc/self/exe", child_words)); }

static void fork_child(void) { CHECK(IN_CHILD(compute(), rewrite(), remap(), fault()) == EXITED(0)); }

static void spawn(void) {
    pid_t child;
    if (draw(&seed, 2)) CHECK(!posix_spawn(&child, "/proc/self/exe", NULL, NULL, child_words, environ));
    else if (!(child = fork())) become_child();
    CHECK(status_of(child) == EXITED(CHILD_STATUS));
}

static void *exec_later(void *start) { return seed = (uintptr_t)start, doze(20000), become_child(), NULL; }

static void exec_among_threads(void) {
    struct crowd *crowd = new_crowd();
    pthread_t thread;
    int status = IN_CHILD(start_crowd(crowd), pthread_create(&thread, NULL, exec_later, (void *)crowd->seed), join_crowd(crowd));
    CHECK(status == EXITED(CHILD_STATUS) && !munmap(crowd, PAGE));
}

// The kill may come as the child works, as it execs, or as its new program ends and saves what it has learned.
static void kill_child(void) {
    struct crowd *crowd = new_crowd();
    int execs = draw(&seed, 2);
    pid_t child = fork();
    if (!child) {
        start_crowd(crowd);
        if (execs) become_child();
        start_timer(), join_crowd(crowd), _exit(1);
    }
    doze(100000), kill(child, SIGKILL);
    int status = status_of(child);
    CHECK((status == SIGKILL || status == EXITED(CHILD_STATUS)) && !munmap(crowd, PAGE));
}

static void *do_nothing(void *) { return NULL; }

// Lowers some limits to nothing. What needs no more of those must go on, and the rest fails with the kernel's error.
static void work_under_limits(void) {
    const int resources[] = {RLIMIT_AS, RLIMIT_DATA, RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_NPROC, RLIMIT_SIGPENDING};
    for (int n = 0; n < sizeof resources / sizeof *resources; n++)
        if (draw(&seed, 2)) CHECK(!setrlimit(resources[n], &(struct rlimit){1, 1}));
    start_timer();
    for (int n = 0; n < 10; n++) work_without_mapping();
    pthread_t thread;
    int error = pthread_create(&thread, NULL, do_nothing, NULL);
    CHECK(error ? error == EAGAIN : !pthread_join(thread, NULL));
    pid_t child = fork();
    if (!child) work_without_mapping(), _exit(failures != 0);
    CHECK(child < 0 ? errno == EAGAIN || errno == ENOMEM : status_of(child) == EXITED(0));
}

static void squeeze_child(void) {
    uint64_t own_seed = draw(&seed, -1);
    CHECK(IN_CHILD(seed = own_seed, work_under_limits()) == EXITED(0));
}
