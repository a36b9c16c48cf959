// reaper SEED JOBS STORM DBT...: a host program that runs storms and `dbt cache` commands, several at a time and on one
// store, and kills some of them and of their builders with SIGKILL. The rest must succeed, and nothing may be left
// running. It signals only its own children, among which are the builders that it inherits.
#include "linux/check.h"
#include "random.h"
#include <sys/prctl.h>

enum { AT_ONCE = 3, MOST_WORDS = 32 };

static struct job {
    pid_t pid;
    int is_killed;
    char text[200];
} jobs[AT_ONCE];

static char **dbt, *storm;
static uint64_t seed;
static long finished, killed, builders_killed, builders_finished;

// Starts dbt with the words of the job's text, as the leader of a process group.
static void launch(struct job *job) {
    job->is_killed = 0;
    if (!(job->pid = fork())) {
        char *words[MOST_WORDS], **next = words;
        while (*dbt) *next++ = *dbt++;
        for (*next = strtok(job->text, " "); *next;) *++next = strtok(NULL, " ");
        sigprocmask(SIG_UNBLOCK, only(SIGCHLD), NULL);
        setpgid(0, 0), execvp(words[0], words), _exit(127);
    }
    setpgid(job->pid, job->pid);
}

static void start(struct job *job) {
    const char *builds[] = {"auto", "auto", "at-exit"};
    const char *upkeep[] = {"clear", "clear", "prune --cache-size 300K", "list", "export exported"};
    // A storm of no rounds has no children to build its code, and so leaves its builder the most to do.
    long rounds = draw(&seed, 2) ? 0 : draw(&seed, 12);
    if (!draw(&seed, 4)) sprintf(job->text, "cache %s", upkeep[draw(&seed, 5)]);
    else sprintf(job->text, "run --cache-build %s %s %lu 3 %ld", builds[draw(&seed, 3)], storm, draw(&seed, 1000000), rounds);
    launch(job);
}

static struct job *job_of(pid_t pid) {
    for (int n = 0; n < AT_ONCE; n++)
        if (jobs[n].pid == pid) return &jobs[n];
    return NULL;
}

// A builder in the background leads a session, unlike the orphans of a storm that was killed.
static void kill_something(void) {
    char *next = contents("/proc/thread-self/children");
    for (pid_t child; (child = strtol(next, &next, 10));) {
        if (getsid(child) == child && draw(&seed, 2)) kill(child, SIGKILL);
        else if (job_of(child) && !draw(&seed, 60)) job_of(child)->is_killed = 1, kill(-child, SIGKILL);
    }
}

// Returns whether a child had ended. Only one that was killed, or has seen its group being killed, may have failed.
static int reap(int options) {
    siginfo_t info = {0};
    if (waitid(P_ALL, 0, &info, WEXITED | WNOWAIT | __WALL | options) || !info.si_pid) return 0;
    int is_builder = getsid(info.si_pid) == info.si_pid, status = status_of(info.si_pid);
    struct job *job = job_of(info.si_pid);
    int may_fail = job ? job->is_killed : !is_builder && WIFEXITED(status);
    if (status && !may_fail && (job || status != SIGKILL))
        dprintf(1, "wait status %#x from %s\n", status, job ? job->text : is_builder ? "a builder" : "an orphan"), failures++;
    if (job) ++*(status ? &killed : &finished), job->pid = 0;
    else if (is_builder) ++*(status ? &builders_killed : &builders_finished);
    return 1;
}

int main(int count, char **words) {
    seed = strtoull(words[1], NULL, 0), storm = words[3], dbt = words + 4;
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1) && !sigprocmask(SIG_BLOCK, only(SIGCHLD), NULL));
    // The pace follows that of the jobs, so that about as many are killed on any machine and by any build.
    long pause = 1000, turns = 0;
    for (int left = atoi(words[2]); left && !failures; turns++) {
        if (job_of(0)) start(job_of(0)), left--, turns = 0;
        if (turns % 8 == 7) pause += pause / 2;
        // A builder starts as its run ends, and is soon done.
        long wait = draw(&seed, 2 * pause);
        if (sigtimedwait(only(SIGCHLD), NULL, &(struct timespec){wait / 1000000, wait % 1000000 * 1000}) > 0 && draw(&seed, 2))
            usleep(draw(&seed, 3000));
        kill_something();
        while (reap(WNOHANG)) pause -= pause / 8;
    }
    while (reap(0)) {}
    // The first check may find half a record that a killed run left, and repairs it.
    for (int round = 0; round < 2; round++) {
        strcpy(jobs->text, "cache verify"), launch(jobs);
        int status = status_of(jobs->pid);
        CHECK(status == EXITED(0) || (!round && status == EXITED(1)));
    }
    dprintf(1, "commands finished: %ld\ncommands killed: %ld\n", finished, killed);
    dprintf(1, "background builds finished: %ld\nbackground builds killed: %ld\n", builders_finished, builders_killed);
    return finish();
}
