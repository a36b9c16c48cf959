// Code that is rewritten while other threads are in it, or are in calls that it made. They never make a syscall.
#include "stress/jit.h"
#include <linux/membarrier.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>

enum { THREADS = 2, VERSIONS = 300, BARRIERS = 40 };

static const uint32_t ISB = 0xd5033fdf;
static atomic_long published, seen[THREADS];
static uint32_t *code, *patch;

// Calls come back to the patched instruction only once a version newer than `known` is published.
static long await_newer(long known) {
    while (published == known) {}
    return published;
}

// Each gives the version that it saw published in x0, and that of its own code in x1.
struct versions {
    long published, code;
};

static void *watch(void *index) {
    struct versions (*function)(long known, void *, void *) = (void *)code;
    for (long known = 0; known < VERSIONS; seen[(uintptr_t)index] = known) {
        struct versions versions = function(known, await_newer, &published);
        CHECK(versions.code == versions.published);
        known = versions.published;
    }
    return NULL;
}

static void rewrite_under_threads(const uint32_t *words, size_t count) {
    pthread_t threads[THREADS];
    memcpy(code, words, count * sizeof *words);
    patch = code + count;
    patch[-1] = ISB, patch[0] = move_immediate(1, 0), patch[1] = RET;
    publish(code, count + 2);
    published = 0;
    for (long n = 0; n < THREADS; n++) seen[n] = 0, pthread_create(&threads[n], NULL, watch, (void *)n);
    for (int version = 1; version <= VERSIONS; version++) {
        *patch = move_immediate(1, version);
        publish(patch, 1);
        published = version;
        for (int n = 0; n < THREADS; n++)
            while (seen[n] != version) usleep(50);
    }
    for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
}

static void *spin(void *turns) { return ((void *(*)(void *))code)(turns); }

// The loop overwrites x9 and the flags unread, but the way out that the patch opens reads both.
static void patch_reads_what_was_dead(void) {
    const uint32_t words[] = {
        0xd280000a, // mov x10, #0
        NOP,        // 1: becomes b 2f
        0x9100054a, // add x10, x10, #1
        0x91000549, // add x9, x10, #1
        0xf900000a, // str x10, [x0]
        0xeb0a013f, // cmp x9, x10
        0x17fffffb, // b 1b
        0xcb0a0120, // 2: sub x0, x9, x10
        0x9a9f8000, // csel x0, x0, xzr, hi
        RET,
    };
    memcpy(code, words, sizeof words);
    publish(code, sizeof words / sizeof *words);
    atomic_long turns = 0;
    pthread_t thread;
    void *difference;
    pthread_create(&thread, NULL, spin, &turns);
    while (turns < 1000000) usleep(50);
    code[1] = 0x14000006;
    publish(code + 1, 1);
    CHECK(!pthread_join(thread, &difference) && difference == (void *)1);
}

// The loop has no isb. On arm64 the interrupt of any membarrier stands in for one.
static void plain_membarrier_synchronizes(void) {
    const uint32_t words[] = {
        0xf9400003, // 1: ldr x3, [x0]
        0x9ac30864, // udiv x4, x3, x3, which takes a while
        0xf9000404, // str x4, [x0, #8]
        0xc8dffc02, // ldar x2, [x0]
        0xd2800001, // mov x1, #version
        0xeb01005f, // cmp x2, x1
        0x54ffff49, // b.ls 1b
        0xaa0203e0, // mov x0, x2
        RET,
    };
    memcpy(code, words, sizeof words);
    publish(code, sizeof words / sizeof *words);
    // On one CPU the other thread is always caught part of the way round.
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0));
    atomic_long cells[2] = {0};
    pthread_t thread;
    void *too_new;
    pthread_create(&thread, NULL, spin, cells);
    for (int version = 1; version <= BARRIERS; version++) {
        usleep(1000);
        code[4] = move_immediate(1, version);
        publish(code + 4, 1);
        CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0));
        cells[0] = version;
    }
    cells[0] = BARRIERS + 1;
    CHECK(!pthread_join(thread, &too_new) && too_new == (void *)(BARRIERS + 1));
}

int main(void) {
    code = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
    // str x30, [sp, #-16]!; blr x1; ldr x30, [sp], #16
    rewrite_under_threads((uint32_t[]){0xf81f0ffe, 0xd63f0020, 0xf84107fe, NOP}, 4);
    // mov x3, x0; 1: ldar x0, [x2]; cmp x0, x3; b.eq 1b
    rewrite_under_threads((uint32_t[]){0xaa0003e3, 0xc8dffc40, 0xeb03001f, 0x54ffffc0, NOP}, 5);
    patch_reads_what_was_dead();
    plain_membarrier_synchronizes();
    return finish();
}
