// Two threads count, under a lock unless there is an argument.
#include <pthread.h>
#include <stddef.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int count, races, turn;

static void *add(void *own_turn) {
    // A relaxed atomic orders the threads in time, but is no synchronization.
    while (__atomic_load_n(&turn, __ATOMIC_RELAXED) != (long)own_turn) sched_yield();
    if (!races) pthread_mutex_lock(&lock);
    count++;
    if (!races) pthread_mutex_unlock(&lock);
    __atomic_store_n(&turn, 1, __ATOMIC_RELAXED);
    return NULL;
}

int main(int words, char **unused) {
    pthread_t thread;
    races = words > 1;
    pthread_create(&thread, NULL, add, (void *)1);
    add(NULL);
    pthread_join(thread, NULL);
    return count != 2;
}
