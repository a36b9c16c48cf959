// What the gdb tests debug. Its argument picks the scene.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <sys/syscall.h>
#include <unistd.h>

int scale(int value);

volatile int spinning = 1;
__thread long own __attribute__((aligned(64))) = 11;

static void *worker(void *value) { return own = 12, (void *)(long)scale((long)value); }

static void *repeater(void *unused) {
    for (int i = 0; i < 5; i++) scale(i);
    return NULL;
}

static void note(int signal) { printf("handled %d\n", signal); }

static void announce(void) { fclose(fopen("running", "w")); }

static void registers(void) {
    long general;
    double vector;
    __asm__ volatile("mov x9, #5; fmov d9, #1.5\n"
                     ".globl inspect; inspect: add x9, x9, #1; fadd d9, d9, d9\n"
                     "mov %0, x9; fmov %d1, d9"
                     : "=r"(general), "=w"(vector)
                     :
                     : "x9", "v9");
    printf("%ld %g\n", general, vector);
}

int main(int argc, char **argv) {
    const char *scene = argv[1];
    pthread_t threads[4];
    if (!strcmp(scene, "thread")) {
        void *result;
        pthread_create(threads, NULL, worker, (void *)7);
        pthread_join(threads[0], &result);
        printf("scaled to %ld\n", (long)result);
    } else if (!strcmp(scene, "crowd")) {
        for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, repeater, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    } else if (!strcmp(scene, "registers")) {
        registers();
    } else if (!strcmp(scene, "spin")) {
        for (announce(); spinning;) {}
    } else if (!strcmp(scene, "block")) {
        int ends[2];
        char byte;
        pipe(ends);
        announce();
        read(ends[0], &byte, 1);
    } else if (!strcmp(scene, "signals")) {
        signal(SIGUSR1, note);
        signal(SIGUSR2, note);
        for (int i = 0; i < 3; i++) raise(SIGUSR1);
        fflush(stdout);
        *(volatile int *)8 = 0;
    } else if (!strcmp(scene, "fork")) {
        int status;
        if (!fork()) _exit(scale(2));
        wait(&status);
        printf("child %d\n", WEXITSTATUS(status));
        return scale(3);
    } else if (!strcmp(scene, "exec")) {
        execl("absent", "absent", NULL);
        scale(1);
        execl(argv[0], argv[0], "last", NULL);
    } else if (!strcmp(scene, "spawn")) {
        int status;
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addclosefrom_np(&actions, 3);
        posix_spawn(&(pid_t){0}, argv[0], &actions, NULL, (char *[]){argv[0], "last", NULL}, environ);
        wait(&status);
        printf("child %d\n", WEXITSTATUS(status));
        return scale(3);
    } else if (!strcmp(scene, "last")) {
        return getenv("DBT_INHERITED_GDB") ? 1 : scale(4);
    } else if (!strcmp(scene, "every-signal")) {
        // glibc's functions refuse the two signals that it keeps for itself, and its `posix_spawn` leaves them ignored.
        for (int number = 1; number <= 64; number++)
            if (number != SIGKILL && number != SIGSTOP && number != SIGSTKFLT) {
                syscall(SYS_rt_sigaction, number, (void *[4]){note}, NULL, 8);
                kill(getpid(), number);
            }
    }
    return 0;
}
