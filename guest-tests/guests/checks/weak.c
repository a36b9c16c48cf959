// What must still hold under --weak-memory, besides the litmus tests.
#include "linux/check.h"
#include <linux/membarrier.h>
#include <semaphore.h>
#include <stdatomic.h>

enum { ROUNDS = 200 };

static _Alignas(64) volatile long data;
static _Alignas(64) volatile long flag;
static _Alignas(64) volatile long answer;
static sem_t go, done;

static void beside(void *(*other)(void *), void (*own)(void)) {
    pthread_t thread;
    data = flag = answer = 0;
    pthread_create(&thread, NULL, other, NULL);
    own();
    pthread_join(thread, NULL);
}

// It makes no syscall, which would clear the monitor.
static void await(volatile long *place, long value) {
    while (__atomic_load_n(place, __ATOMIC_ACQUIRE) != value) {}
}

static void *rewrite(void *unused) {
    for (long round = 1; round <= 20; round++) {
        await(&flag, round);
        data = 0;
        __atomic_store_n(&answer, round, __ATOMIC_RELEASE);
    }
    return unused;
}

static void fail_after_a_write_of_the_same_value(void) {
    for (long round = 1, value; round <= 20; round++) {
        int has_failed;
        __asm__ volatile("ldxr %0, %1" : "=r"(value) : "Q"(data) : "memory");
        __atomic_store_n(&flag, round, __ATOMIC_RELEASE);
        await(&answer, round);
        __asm__ volatile("stxr %w0, %2, %1" : "=&r"(has_failed), "+Q"(data) : "r"(value) : "memory");
        CHECK(has_failed);
    }
}

// There is a load between the two, as when a stack is popped. Returns how often the store failed.
static long add_exclusively(void) {
    static volatile long one = 1;
    for (long tries = 0, value, step;; tries++) {
        int has_failed;
        __asm__ volatile("ldxr %1, %3; ldr %2, %4; add %1, %1, %2; stxr %w0, %1, %3"
                         : "=&r"(has_failed), "=&r"(value), "=&r"(step), "+Q"(data) : "Q"(one) : "memory");
        if (!has_failed) return tries;
    }
}

static void add_many(void) { for (int n = 0; n < 20000; n++) add_exclusively(); }
static void *add_many_too(void *unused) { return add_many(), unused; }

static void fail_spuriously(void) {
    int has_failed = 0;
    for (long n = 0, value; n < 1000 && !has_failed; n++)
        __asm__ volatile("ldxr %1, %2; stxr %w0, %1, %2" : "=&r"(has_failed), "=&r"(value), "+Q"(data));
    CHECK(has_failed);
}

// The thread never touches memory again, and is still running at exit.
static void *store_and_spin(void *place) {
    __asm__ volatile("1: str %1, [%0], 8; subs %1, %1, 1; b.ne 1b; 2: b 2b" : "+r"(place), "+r"((long){8}) :: "memory", "cc");
    return NULL;
}

static void see_stores_of_a_busy_thread(void) {
    static volatile long places[8];
    pthread_t thread;
    pthread_create(&thread, NULL, store_and_spin, (void *)places);
    for (int n = 0; n < 8; n++) while (!places[n]) {}
}

// A collector's write barrier: each store either lands before the protection, or faults.
static volatile long *guarded;
static volatile long faults;

static void unprotect(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info, (void)context;
    faults++;
    mprotect((void *)guarded, PAGE, RW);
}

static void *count_up(void *unused) {
    for (long n = 0; !flag; n++) {
        CHECK(guarded[n % 8] == n / 8);
        guarded[n % 8] = n / 8 + 1;
    }
    return unused;
}

static void protect_often(void) {
    for (int n = 0; n < ROUNDS; n++) mprotect((void *)guarded, PAGE, PROT_READ), usleep(20);
    flag = 1;
}

// Store buffering, with a barrier that only one side pays for.
static void *announce(void *unused) {
    for (long round = 1; round <= ROUNDS; round++) {
        sem_wait(&go);
        for (int n = 0; n < 100; n++) {
            data = round * 100 + n;
            if (flag != round) answer = data;
        }
        sem_post(&done);
    }
    return unused;
}

static void use_membarrier(void) {
    for (long round = 1; round <= ROUNDS; round++) {
        sem_post(&go);
        for (int n = 0; n < 1000 && data / 100 != round; n++) {}
        flag = round;
        CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0));
        long seen = data;
        sem_wait(&done);
        CHECK(seen >= answer);
    }
}

static int ends[2];
static pthread_t receiver;

static void on_signal(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    CHECK(data == info->si_value.sival_int);
    sem_post(&done);
}

// The kernel reads `data` itself, and its calls are the only barriers.
static void *send(void *unused) {
    for (int round = 1; round <= ROUNDS; round++) {
        data = -round;
        CHECK(write(ends[1], (void *)&data, sizeof data) == sizeof data);
        sem_wait(&go);
        data = round;
        pthread_sigqueue(receiver, SIGUSR1, (union sigval){.sival_int = round});
        sem_wait(&go);
    }
    return unused;
}

static void receive(void) {
    for (long round = 1, sent; round <= ROUNDS; round++) {
        CHECK(read(ends[0], &sent, sizeof sent) == sizeof sent && sent == -round && data == sent);
        sem_post(&go);
        while (sem_wait(&done)) {}
        sem_post(&go);
    }
}

int main(void) {
    fail_spuriously();
    add_many();
    beside(add_many_too, add_many);
    CHECK(data == 40000);
    beside(rewrite, fail_after_a_write_of_the_same_value);

    guarded = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    handle(SIGSEGV, unprotect, 0);
    beside(count_up, protect_often);

    CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0));
    beside(announce, use_membarrier);

    CHECK(!pipe(ends));
    receiver = pthread_self();
    handle(SIGUSR1, on_signal, SA_RESTART);
    beside(send, receive);

    see_stores_of_a_busy_thread();
    return finish();
}
