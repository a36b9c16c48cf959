// queue ITEMS: sends items through a bounded lock-free queue for many producers and consumers, by
// Dmitry Vyukov's algorithm. -DPUBLISH or -DOBSERVE set to memory_order_relaxed plants a bug.
#include "linux/check.h"
#include <stdatomic.h>

#ifndef PUBLISH
#define PUBLISH memory_order_release
#endif
#ifndef OBSERVE
#define OBSERVE memory_order_acquire
#endif

enum { SLOTS = 64, SPINS = 200 };

// A slot's turn is its position while it is free, and one more once it is full.
static struct slot { atomic_long turn; long item; } slots[SLOTS];
static _Alignas(64) atomic_long head;
static _Alignas(64) atomic_long tail;
static long items;

static int take_position(atomic_long *end, long *position) {
    return atomic_compare_exchange_weak_explicit(end, position, *position + 1, memory_order_relaxed, memory_order_relaxed);
}

static int push(long item) {
    long position = atomic_load_explicit(&tail, memory_order_relaxed);
    struct slot *slot = &slots[position % SLOTS];
    if (atomic_load_explicit(&slot->turn, memory_order_acquire) != position) return 0;
    if (!take_position(&tail, &position)) return 0;
    slot->item = item;
    atomic_store_explicit(&slot->turn, position + 1, PUBLISH);
    return 1;
}

static int pop(long *item) {
    long position = atomic_load_explicit(&head, memory_order_relaxed);
    struct slot *slot = &slots[position % SLOTS];
    if (atomic_load_explicit(&slot->turn, OBSERVE) != position + 1) return 0;
    if (!take_position(&head, &position)) return 0;
    *item = slot->item;
    atomic_store_explicit(&slot->turn, position + SLOTS, memory_order_release);
    return 1;
}

static void *produce(void *unused) {
    for (long item = 1; item <= items; item++)
        for (int spins = 0; !push(item); spins++)
            if (spins > SPINS) sched_yield();
    return unused;
}

int main(int count, char **words) {
    pthread_t producer;
    items = atol(words[count - 1]);
    for (long position = 0; position < SLOTS; position++) slots[position].turn = position;
    pthread_create(&producer, NULL, produce, NULL);
    for (long expected = 1, item; expected <= items; expected++) {
        for (int spins = 0; !pop(&item); spins++)
            if (spins > SPINS) sched_yield();
        if (item != expected) return dprintf(1, "popped %ld, not %ld\n", item, expected), 1;
    }
    pthread_join(producer, NULL);
    return finish();
}
