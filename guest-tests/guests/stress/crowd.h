// The threads of a forked child, which work until they are told to stop.
#pragma once
#include "work.h"

enum { CROWD = 3 };

// It is in shared memory, so the parent sees it too.
struct crowd {
    atomic_int started, should_stop, tids[CROWD];
    uint64_t seed;
    pthread_t threads[CROWD];
};

static struct crowd *new_crowd(void) {
    struct crowd *crowd = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    crowd->seed = draw(&seed, -1);
    return crowd;
}

static void *work_in_crowd(void *shared) {
    struct crowd *crowd = shared;
    int index = crowd->started++;
    prepare_thread(crowd->seed + index);
    crowd->tids[index] = gettid();
    while (!crowd->should_stop && !failures) work_alone();
    if (failures) _exit(1);
    return NULL;
}

static void start_crowd(struct crowd *crowd) {
    for (int n = 0; n < CROWD; n++) CHECK(!pthread_create(&crowd->threads[n], NULL, work_in_crowd, crowd));
}

static void join_crowd(struct crowd *crowd) {
    for (int n = 0; n < CROWD; n++) CHECK(!pthread_join(crowd->threads[n], NULL));
}

// Short and long sleeps are about as likely.
static void doze(int most_microseconds) { usleep(draw(&seed, most_microseconds) >> draw(&seed, 8)); }
