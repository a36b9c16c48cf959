// storm SEED THREADS ROUNDS: threads do all that is in actions.h at once, and check every result. Prints how often each
// was done.
#include "actions.h"

static int rounds;
static uint64_t first_seed;
static pthread_barrier_t barrier;

static void *work(void *index) {
    prepare_thread(first_seed * MOST_THREADS + (uintptr_t)index);
    pthread_barrier_wait(&barrier);
    int round = 0;
    // Even a short storm does each thing once.
    for (int n = (uintptr_t)index; n < ACTIONS && round < rounds; n += threads, round++) perform(&actions[(first_seed + n) % ACTIONS]);
    while (round < rounds && !failures) {
        struct action *action = &actions[draw(&seed, ACTIONS)];
        if (draw(&seed, HEAVIEST) < action->weight) perform(action), round++;
    }
    pthread_barrier_wait(&barrier);
    return NULL;
}

int main(int count, char **words) {
    prepare_actions();
    if (count == 1) return be_child();
    first_seed = strtoull(words[1], NULL, 0), threads = atoi(words[2]), rounds = atoi(words[3]);
    pthread_barrier_init(&barrier, NULL, threads + 1);
    for (long n = 0; n < threads; n++) CHECK(!pthread_create(&workers[n], NULL, work, (void *)n));
    start_timer();
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    for (int n = 0; n < threads; n++) pthread_join(workers[n], NULL);
    report_actions();
    return finish();
}
