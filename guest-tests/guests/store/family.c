// Processes that make others, in the way that the first argument names.
#define _GNU_SOURCE
#include <errno.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// Runs a good deal of code that nothing else here does.
static int match(void) {
    regex_t date;
    if (regcomp(&date, "([A-Z][a-z]+) +([0-9]{1,2})", REG_EXTENDED)) return 1;
    return regexec(&date, "May 4", 0, NULL, 0);
}

// A fork server, whose children all do the same.
static int serve(int children) {
    for (int status; children--;) {
        if (!fork()) _exit(match());
        if (wait(&status) < 0 || status) return 1;
    }
    return 0;
}

static volatile sig_atomic_t endings;
static void count_ending(int signal) { endings++; }

// Inherits every orphan below it, and prints how many children it has waited for and heard of.
static int reap(char *self) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, count_ending);
    int waited = 0;
    for (int turn = 0; turn < 4; turn++) {
        if (!fork()) {
            if (turn % 2) execl(self, self, "match", NULL);
            _exit(match());
        }
        while (waitpid(-1, NULL, __WALL) > 0) waited++;
    }
    printf("%d %d\n", waited, endings);
    return errno != ECHILD;
}

int main(int count, char **words) {
    if (!strcmp(words[1], "serve")) return serve(atoi(words[2]));
    if (!strcmp(words[1], "reap")) return reap(words[0]);
    return match();
}
