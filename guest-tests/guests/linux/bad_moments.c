// Signals, deaths and limits that come while dbt is making a thread or a process, or is stopping one.
#include "check.h"
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>

static volatile int flag, second_flag;
static char child_stack[1 << 16] __attribute__((aligned(16)));
#define CHILD_STACK (child_stack + sizeof child_stack)

static void set_flag(union sigval) { flag = 1; }
static void ignore(int, siginfo_t *, void *) {}

static void timer_for_a_thread_that_is_only_just_made(void) {
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = set_flag}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL);
    while (!flag) usleep(100);
}

static void spawn_true(void) {
    pid_t child;
    if (!posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ)) status_of(child);
}

static void *keep_spawning(void *) {
    for (;;) spawn_true();
}

static void children_are_killed_before_their_exec(void) {
    setpgid(0, 0);
    handle(SIGTERM, ignore, SA_RESTART);
    pid_t killer = fork();
    if (!killer)
        for (prctl(PR_SET_PDEATHSIG, SIGKILL);; usleep(200)) kill(0, SIGTERM);
    for (int n = 0; n < 500; n++) spawn_true();
    kill(killer, SIGKILL);
}

// A child that hung would keep the pipe open.
static void parent_is_killed_before_its_childs_exec(int microseconds) {
    int ends[2];
    CHECK(!pipe(ends));
    pid_t parent = fork();
    if (!parent) {
        setpgid(0, 0);
        for (int n = 0; n < 2; n++) pthread_create(&(pthread_t){0}, NULL, keep_spawning, NULL);
        for (;;) access("/", F_OK);
    }
    close(ends[1]);
    usleep(microseconds);
    kill(parent, SIGKILL);
    status_of(parent);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, 20000) == 1);
    if (failures) kill(-parent, SIGKILL);
    close(ends[0]);
}

static int check_death_signal(void *) {
    int signal = -1;
    return prctl(PR_GET_PDEATHSIG, &signal) || signal != 0;
}

static int spin(void *) {
    for (second_flag = 1; !flag;) {}
    return 0;
}

static void *spin_as_a_thread(void *) { return (void *)(long)spin(NULL); }

// To unmap code that has run, dbt must stop whatever is spinning.
static void *unmap_code_then_end_the_spin(void *) {
    while (!second_flag) usleep(100);
    for (int n = 0; n < 20; n++) {
        uint32_t *code = mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0);
        // `ret` on x86-64, after the `ret` of arm64.
        code[0] = 0xd65f03c0, code[1] = 0xc3;
        __builtin___clear_cache((char *)code, (char *)(code + 2));
#ifdef __x86_64__
        code++;
#endif
        ((void (*)(void))code)();
        munmap((void *)((uintptr_t)code & -PAGE), PAGE);
        usleep(200);
    }
    flag = 1;
    return NULL;
}

static void no_room_to_queue_a_signal(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, spin_as_a_thread, NULL);
    CHECK(!setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}));
    unmap_code_then_end_the_spin(NULL);
    pthread_join(thread, NULL);
}

static int wait_for_a_byte(void *ends) {
    fcntl(*(int *)ends, F_SETFL, O_NONBLOCK);
    while (read(*(int *)ends, &(char){0}, 1) != 1)
        for (volatile int n = 0; n < 100000; n++) {}
    return getpid() != 1;
}

static void *unmap_code_then_write(void *ends) {
    second_flag = 1;
    unmap_code_then_end_the_spin(NULL);
    return (void *)write(((int *)ends)[1], "", 1);
}

static void vfork_into_another_pid_namespace(void) {
    int ends[2];
    CHECK(!pipe(ends) && !unshare(CLONE_NEWUSER));
    pthread_create(&(pthread_t){0}, NULL, unmap_code_then_write, ends);
    CHECK(status_of(clone(wait_for_a_byte, CHILD_STACK, CLONE_VM | CLONE_VFORK | CLONE_NEWPID | SIGCHLD, ends)) == 0);
}

static void spawn_from_inside_a_new_pid_namespace(void) {
    pthread_create(&(pthread_t){0}, NULL, spin_as_a_thread, NULL);
    CHECK(posix_spawn(&(pid_t){0}, "/absent", NULL, NULL, (char *[]){"absent", NULL}, environ) == ENOENT);
}

static void the_first_process_outlives_fatal_signals(void) {
    CHECK(getpid() == 1 && !raise(SIGSEGV) && !raise(SIGABRT) && !raise(SIGQUIT) && !raise(SIGTERM));
}

static int set_flag_and_end(void *) { return flag = 1, 0; }

static void bad_place_for_a_threads_id(void) {
    int flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_FS | CLONE_FILES | CLONE_PARENT_SETTID;
    CHECK(clone(set_flag_and_end, CHILD_STACK, flags, NULL, BAD_POINTER) > 0);
    while (!flag) usleep(100);
}

static void own_maps_with_no_room_for_a_file(void) {
    pthread_attr_t attributes;
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) && !pthread_getattr_np(pthread_self(), &attributes));
}

static long locked_kib(void) { return atol(strstr(contents("/proc/self/status"), "VmLck:") + strlen("VmLck:")); }

static void only_own_memory_is_locked(void) {
    char *guarded = mmap(NULL, 2 * PAGE, RW, ANONYMOUS, -1, 0);
    unsigned char resident = 0;
    CHECK(!mprotect(guarded, PAGE, PROT_NONE) && !mlockall(MCL_CURRENT | MCL_FUTURE));
    CHECK(!mincore(guarded + PAGE, PAGE, &resident) && resident);
    long before = locked_kib();
    CHECK(before > 0 && before < 8192);
    CHECK(mmap(NULL, 1 << 18, RW, ANONYMOUS, -1, 0) != MAP_FAILED && locked_kib() == before + 256);
    CHECK(!munlockall() && mmap(NULL, 1 << 18, RW, ANONYMOUS, -1, 0) != MAP_FAILED && locked_kib() == 0);
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    FAILS(mlockall(MCL_FUTURE), EPERM);
}

int main(void) {
    for (int n = 0; n < 50; n++) CHECK(IN_CHILD(timer_for_a_thread_that_is_only_just_made()) == 0);
    CHECK(IN_CHILD(children_are_killed_before_their_exec()) == 0);
    for (int n = 0; n < 150 && !failures; n++) parent_is_killed_before_its_childs_exec(1000 + 30 * n);
    CHECK(status_of(clone(check_death_signal, CHILD_STACK, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL)) == 0);
    CHECK(IN_CHILD(no_room_to_queue_a_signal()) == 0);
    CHECK(IN_CHILD(vfork_into_another_pid_namespace()) == 0);
    CHECK(IN_CHILD(CHECK(!unshare(CLONE_NEWUSER | CLONE_NEWPID) && IN_CHILD(spawn_from_inside_a_new_pid_namespace()) == 0)) == 0);
    CHECK(IN_CHILD(CHECK(!unshare(CLONE_NEWUSER | CLONE_NEWPID) && IN_CHILD(the_first_process_outlives_fatal_signals()) == 0)) == 0);
    CHECK(IN_CHILD(bad_place_for_a_threads_id()) == 0);
    CHECK(IN_CHILD(own_maps_with_no_room_for_a_file()) == 0);
    CHECK(IN_CHILD(only_own_memory_is_locked()) == 0);
    return finish();
}
