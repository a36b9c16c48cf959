// Everything that a thread of a storm can do, and how often it does each.
#include "children.h"
#include "tracer.h"
#include <dlfcn.h>

enum { MOST_THREADS = 32 };

static int threads;
static pthread_t workers[MOST_THREADS];
static uint32_t *shared_slot;

static void share(void) {
    static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    static struct function shared;
    pthread_rwlock_wrlock(&lock);
    if (!shared.code || draw(&seed, 2)) shared = write_function(shared_slot, &seed);
    pthread_rwlock_unlock(&lock);
    for (int n = 0; n < 200; n++) {
        pthread_rwlock_rdlock(&lock);
        __asm__ volatile("isb" ::: "memory");
        CHECK(is_right(shared));
        pthread_rwlock_unlock(&lock);
    }
}

static void load(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*hypotenuse)(double, double) = dlsym(library, "hypot");
    for (int n = 1; n < 200; n++) CHECK(hypotenuse(3 * n, 4 * n) == 5 * n);
    CHECK(!dlclose(library));
}

static void send_signals(void) {
    for (int n = 0; n < 10; n++) CHECK(!pthread_kill(workers[draw(&seed, threads)], SIGUSR1));
}

static void *help(void *start) { return seed = (uintptr_t)start, compute(), remap(), NULL; }

static void start_thread(void) {
    pthread_t helper;
    CHECK(!pthread_create(&helper, NULL, help, (void *)draw(&seed, -1)) && !pthread_join(helper, NULL));
}

static struct action {
    const char *name;
    void (*run)(void);
    unsigned weight;
    atomic_long count;
} actions[] = {
    {"computations", compute, 16},
    {"rewrites", rewrite, 16},
    {"shared rewrites", share, 8},
    {"remaps", remap, 8},
    {"library loads", load, 4},
    {"signal bursts", send_signals, 8},
    {"fault bursts", fault, 4},
    {"threads", start_thread, 4},
    {"changes of vector length", change_length, 8},
    {"forks", fork_child, 2},
    {"execs", spawn, 1},
    {"execs among threads", exec_among_threads, 1},
    {"children killed", kill_child, 1},
    {"children under limits", squeeze_child, 1},
    {"children traced", trace_child, 1},
};
enum { ACTIONS = sizeof actions / sizeof *actions, HEAVIEST = 16 };

static void perform(struct action *action) {
    if (action->run != change_length || has_sve) action->run(), action->count++;
}

static void prepare_actions(void) { prepare_work(), shared_slot = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0); }

static void report_actions(void) {
    for (int n = 0; n < ACTIONS; n++) dprintf(1, "%s: %ld\n", actions[n].name, actions[n].count);
    dprintf(1, "signals handled: %ld\n", handled);
}
