// litmus RUNS [threads|processes|aliases] [NAME]: runs the standard litmus tests, and prints how
// often each gave its outcome of interest. It fails if one that Arm's model forbids ever appears.
// With NAME it runs only that test, or all that are "forbidden", and stops when the outcome appears.
//
// x and y start as 0. Thread N loads into a[N] and b[N].
#include "linux/check.h"
#include <linux/futex.h>
#include <stdatomic.h>

#define W(place, value) "mov w9, " #value "; str w9, [%[" #place "]];"
#define R(to, place) "ldr %w[" #to "], [%[r" #place "]];"
#define RELEASE(place, value) "mov w9, " #value "; stlr w9, [%[" #place "]];"
#define ACQUIRE(to, place) "ldar %w[" #to "], [%[r" #place "]];"
#define ACQUIRE_PC(to, place) "ldapr %w[" #to "], [%[r" #place "]];"
#define SWAP(order, place, value) "mov w9, " #value "; swp" #order " w9, w9, [%[" #place "]];"
#define DMB "dmb ish;"
#define DMB_ST "dmb ishst;"
#define DMB_LD "dmb ishld;"
// These depend on the load into a, though they are the same whatever it read.
#define ZERO "eor x10, %[a], %[a];"
#define R_AT_X10(to, place) "ldr %w[" #to "], [%[r" #place "], x10];"
#define R_ADDR(to, place) ZERO R_AT_X10(to, place)
#define W_DATA(place, value) ZERO "add w9, w10, " #value "; str w9, [%[" #place "]];"
#define CTRL "cbnz %[a], 1f; 1:"

#define MP_SEEN (a[1] && !b[1])
#define SB_SEEN (!a[0] && !a[1])
#define WRC_SEEN (a[1] && a[2] && !b[2])
#define IRIW_SEEN (a[2] && !b[2] && a[3] && !b[3])

#define TESTS(T) \
    T(mp, "MP", ALLOWED, MP_SEEN, W(x, 1) W(y, 1), R(a, y) R(b, x), "", "") \
    T(mp1, "MP+dmb.st+po", ALLOWED, MP_SEEN, W(x, 1) DMB_ST W(y, 1), R(a, y) R(b, x), "", "") \
    T(mp2, "MP+po+dmb.ld", ALLOWED, MP_SEEN, W(x, 1) W(y, 1), R(a, y) DMB_LD R(b, x), "", "") \
    T(mp3, "MP+po+addr", ALLOWED, MP_SEEN, W(x, 1) W(y, 1), R(a, y) R_ADDR(b, x), "", "") \
    T(mp4, "MP+dmb+ctrl", ALLOWED, MP_SEEN, W(x, 1) DMB W(y, 1), R(a, y) CTRL R(b, x), "", "") \
    T(mp5, "MP+rel+po", ALLOWED, MP_SEEN, W(x, 1) RELEASE(y, 1), R(a, y) R(b, x), "", "") \
    T(mp6, "MP+po+acq", ALLOWED, MP_SEEN, W(x, 1) W(y, 1), ACQUIRE(a, y) R(b, x), "", "") \
    T(mp7, "MP+dmb.ld+dmb", ALLOWED, MP_SEEN, W(x, 1) DMB_LD W(y, 1), R(a, y) DMB R(b, x), "", "") \
    T(mp8, "MP+dmb+dmb.st", ALLOWED, MP_SEEN, W(x, 1) DMB W(y, 1), R(a, y) DMB_ST R(b, x), "", "") \
    T(mp9, "MP+po-swp+acq", ALLOWED, MP_SEEN, W(x, 1) SWAP(, y, 1), ACQUIRE(a, y) R(b, x), "", "") \
    T(mp10, "MP+dmb+ctrl-rfi-addr", ALLOWED, MP_SEEN, W(x, 1) DMB W(y, 1), \
      R(a, y) CTRL "str xzr, [%[own]]; ldr x10, [%[own]];" R_AT_X10(b, x), "", "") \
    T(mp11, "MP+dmbs", FORBIDDEN, MP_SEEN, W(x, 1) DMB W(y, 1), R(a, y) DMB R(b, x), "", "") \
    T(mp12, "MP+dmb.st+dmb.ld", FORBIDDEN, MP_SEEN, W(x, 1) DMB_ST W(y, 1), R(a, y) DMB_LD R(b, x), "", "") \
    T(mp13, "MP+dmb+addr", FORBIDDEN, MP_SEEN, W(x, 1) DMB W(y, 1), R(a, y) R_ADDR(b, x), "", "") \
    T(mp14, "MP+dmb+ctrl-isb", FORBIDDEN, MP_SEEN, W(x, 1) DMB W(y, 1), R(a, y) CTRL "isb;" R(b, x), "", "") \
    T(mp15, "MP+rel+acq", FORBIDDEN, MP_SEEN, W(x, 1) RELEASE(y, 1), ACQUIRE(a, y) R(b, x), "", "") \
    T(mp16, "MP+rel+acq.pc", FORBIDDEN, MP_SEEN, W(x, 1) RELEASE(y, 1), ACQUIRE_PC(a, y) R(b, x), "", "") \
    T(mp17, "MP+swp.rel+ldadd.acq", FORBIDDEN, MP_SEEN, W(x, 1) SWAP(l, y, 1), \
      "ldadda wzr, %w[a], [%[y]];" R(b, x), "", "") \
    T(mp18, "MP+stlxr+ldaxr", FORBIDDEN, MP_SEEN, \
      W(x, 1) "1: ldxr w10, [%[y]]; stlxr w10, w9, [%[y]]; cbnz w10, 1b;", \
      "ldaxr %w[a], [%[ry]]; clrex;" R(b, x), "", "") \
    T(mp19, "MP+dmb+data-rfi-addr", FORBIDDEN, MP_SEEN, W(x, 1) DMB W(y, 1), \
      R(a, y) ZERO "str x10, [%[own]]; mov x10, 8; ldr x10, [%[own]];" R_AT_X10(b, x), "", "") \
    T(mp20, "MP+dmb+vector-addr", FORBIDDEN, MP_SEEN, W(x, 1) DMB W(y, 1), \
      "ldr s0, [%[ry]]; fmov %w[a], s0; eor v0.8b, v0.8b, v0.8b; fmov x10, d0;" R_AT_X10(b, x), "", "") \
    T(sb, "SB", ALLOWED, SB_SEEN, W(x, 1) R(a, y), W(y, 1) R(a, x), "", "") \
    T(sb1, "SB+dmb.sts", ALLOWED, SB_SEEN, W(x, 1) DMB_ST R(a, y), W(y, 1) DMB_ST R(a, x), "", "") \
    T(sb2, "SB+dmb.lds", ALLOWED, SB_SEEN, W(x, 1) DMB_LD R(a, y), W(y, 1) DMB_LD R(a, x), "", "") \
    T(sb3, "SB+rel-acq.pcs", ALLOWED, SB_SEEN, RELEASE(x, 1) ACQUIRE_PC(a, y), RELEASE(y, 1) ACQUIRE_PC(a, x), "", "") \
    T(sb4, "SB+rfi-addrs", ALLOWED, !b[0] && !b[1], W(x, 1) R(a, x) R_ADDR(b, y), W(y, 1) R(a, y) R_ADDR(b, x), "", "") \
    T(sb5, "SB+dmbs", FORBIDDEN, SB_SEEN, W(x, 1) DMB R(a, y), W(y, 1) DMB R(a, x), "", "") \
    T(sb6, "SB+rel-acqs", FORBIDDEN, SB_SEEN, RELEASE(x, 1) ACQUIRE(a, y), RELEASE(y, 1) ACQUIRE(a, x), "", "") \
    T(sb7, "SB+swp.acq.rels", FORBIDDEN, SB_SEEN, SWAP(al, x, 1) R(a, y), SWAP(al, y, 1) R(a, x), "", "") \
    T(lb, "LB", ALLOWED, a[0] && a[1], R(a, x) W(y, 1), R(a, y) W(x, 1), "", "") \
    T(lb1, "LB+datas", FORBIDDEN, a[0] && a[1], R(a, x) W_DATA(y, 1), R(a, y) W_DATA(x, 1), "", "") \
    T(lb2, "LB+ctrls", FORBIDDEN, a[0] && a[1], R(a, x) CTRL W(y, 1), R(a, y) CTRL W(x, 1), "", "") \
    T(s, "S", ALLOWED, a[1] && x == 2, W(x, 2) W(y, 1), R(a, y) W(x, 1), "", "") \
    T(s1, "S+po+data", ALLOWED, a[1] && x == 2, W(x, 2) W(y, 1), R(a, y) W_DATA(x, 1), "", "") \
    T(s2, "S+dmb+po", ALLOWED, a[1] && x == 2, W(x, 2) DMB W(y, 1), R(a, y) W(x, 1), "", "") \
    T(s3, "S+dmb+data", FORBIDDEN, a[1] && x == 2, W(x, 2) DMB W(y, 1), R(a, y) W_DATA(x, 1), "", "") \
    T(r, "R", ALLOWED, y == 2 && !a[1], W(x, 1) W(y, 1), W(y, 2) R(a, x), "", "") \
    T(r1, "R+po+dmb", ALLOWED, y == 2 && !a[1], W(x, 1) W(y, 1), W(y, 2) DMB R(a, x), "", "") \
    T(r2, "R+dmbs", FORBIDDEN, y == 2 && !a[1], W(x, 1) DMB W(y, 1), W(y, 2) DMB R(a, x), "", "") \
    T(ww, "2+2W", ALLOWED, x == 2 && y == 2, W(x, 2) W(y, 1), W(y, 2) W(x, 1), "", "") \
    T(ww1, "2+2W+dmb.sts", FORBIDDEN, x == 2 && y == 2, W(x, 2) DMB_ST W(y, 1), W(y, 2) DMB_ST W(x, 1), "", "") \
    T(ww2, "2+2W+rels", FORBIDDEN, x == 2 && y == 2, W(x, 2) RELEASE(y, 1), W(y, 2) RELEASE(x, 1), "", "") \
    T(wrc, "WRC", ALLOWED, WRC_SEEN, W(x, 1), R(a, x) W(y, 1), R(a, y) R(b, x), "") \
    T(wrc1, "WRC+data+po", ALLOWED, WRC_SEEN, W(x, 1), R(a, x) W_DATA(y, 1), R(a, y) R(b, x), "") \
    T(wrc2, "WRC+po+addr", ALLOWED, WRC_SEEN, W(x, 1), R(a, x) W(y, 1), R(a, y) R_ADDR(b, x), "") \
    T(wrc3, "WRC+data+addr", FORBIDDEN, WRC_SEEN, W(x, 1), R(a, x) W_DATA(y, 1), R(a, y) R_ADDR(b, x), "") \
    T(wrc4, "WRC+dmbs", FORBIDDEN, WRC_SEEN, W(x, 1), R(a, x) DMB W(y, 1), R(a, y) DMB R(b, x), "") \
    T(iriw, "IRIW", ALLOWED, IRIW_SEEN, W(x, 1), W(y, 1), R(a, x) R(b, y), R(a, y) R(b, x)) \
    T(iriw1, "IRIW+addrs", FORBIDDEN, IRIW_SEEN, W(x, 1), W(y, 1), R(a, x) R_ADDR(b, y), R(a, y) R_ADDR(b, x)) \
    T(iriw2, "IRIW+dmbs", FORBIDDEN, IRIW_SEEN, W(x, 1), W(y, 1), R(a, x) DMB R(b, y), R(a, y) DMB R(b, x)) \
    T(iriw3, "IRIW+acqs", FORBIDDEN, IRIW_SEEN, W(x, 1), W(y, 1), ACQUIRE(a, x) R(b, y), ACQUIRE(a, y) R(b, x)) \
    T(corr, "CoRR", FORBIDDEN, a[1] > b[1], W(x, 1) W(x, 2), R(a, x) R(b, x), "", "") \
    T(coww, "CoWW", FORBIDDEN, x != 2, W(x, 1) W(x, 2), R(a, x), "", "") \
    T(corw, "CoRW", FORBIDDEN, a[0] == 1 || (a[0] == 2 && x == 2), R(a, x) W(x, 1), W(x, 2), "", "") \
    T(cowr, "CoWR", FORBIDDEN, !a[0] || (a[0] == 2 && x == 1), W(x, 1) R(a, x), W(x, 2), "", "") \
    T(mixed, "CoRR, word then byte", FORBIDDEN, a[1] && !b[1], W(x, 0x100), R(a, x) "ldrb %w[b], [%[rx], 1];", "", "") \
    T(mixed1, "CoWR, byte then word", FORBIDDEN, !(a[0] & 0xff00) || !(a[1] & 0xff) || x != 0x101, \
      "mov w9, 1; strb w9, [%[x], 1];" R(a, x), "mov w9, 1; strb w9, [%[x]];" R(a, x), "", "") \
    T(mixed2, "Torn doubleword", FORBIDDEN, a[1] != b[1], "mov x9, 0x100000001; str x9, [%[x]];", \
      "ldr w9, [%[rx]]; ldr x9, [%[rx]]; mov %w[a], w9; lsr %[b], x9, 32;", "", "")

enum { ALLOWED, FORBIDDEN };
enum { MOST_THREADS = 4, BATCH = 16, SPINS = 300 };

struct places { _Alignas(64) int x; int beside_x; _Alignas(64) int y; };
struct loaded { unsigned a, b; };
// Loads go through `view`, which may be a second mapping of `places`.
typedef struct loaded body(struct places *places, struct places *view, long *own);

#define BODY(name, code) static struct loaded name(struct places *places, struct places *view, long *own) { \
    long a = 0, b = 0; \
    __asm__ volatile(".arch armv8.2-a+rcpc\n" code : [a] "+&r"(a), [b] "+&r"(b) \
        : [x] "r"(&places->x), [y] "r"(&places->y), [rx] "r"(&view->x), [ry] "r"(&view->y), [own] "r"(own) \
        : "x9", "x10", "v0", "memory"); \
    return (struct loaded){a, b}; \
}
#define DEFINE(id, name, verdict, outcome, first, second, third, fourth) \
    BODY(id##_0, first) BODY(id##_1, second) BODY(id##_2, third) BODY(id##_3, fourth) \
    static int id##_is_seen(int x, int y, const unsigned *a, const unsigned *b) { \
        (void)x, (void)y, (void)a, (void)b; \
        return outcome; \
    }
TESTS(DEFINE)

#define ROW(id, name, verdict, outcome, first, second, third, fourth) \
    {name, verdict, 2 + (sizeof third > 1) + (sizeof fourth > 1), {id##_0, id##_1, id##_2, id##_3}, id##_is_seen},
static const struct test {
    const char *name;
    int verdict, threads;
    body *bodies[MOST_THREADS];
    int (*is_seen)(int x, int y, const unsigned *a, const unsigned *b);
} tests[] = {TESTS(ROW)}, *test;

static struct arena {
    struct places places[BATCH];
    struct loaded loaded[MOST_THREADS][BATCH];
    _Alignas(64) atomic_int arrived, sleepers, round, is_over;
} *arena, *view;

// A barrier. It soon sleeps, since there may be fewer CPUs than threads.
static void meet(void) {
    int round = arena->round;
    if (++arena->arrived == test->threads) {
        arena->arrived = 0;
        arena->round = round + 1;
        if (arena->sleepers) syscall(SYS_futex, &arena->round, FUTEX_WAKE, MOST_THREADS);
    }
    for (int spins = 0; arena->round == round; spins++) {
        if (spins < SPINS) continue;
        arena->sleepers++;
        syscall(SYS_futex, &arena->round, FUTEX_WAIT, round, NULL);
        arena->sleepers--;
    }
}

// Each thread goes its own way through the batch, so that some runs overlap however they start.
static void run_batch(long thread, unsigned *random) {
    body *code = test->bodies[thread];
    long own[1];
    *random = *random * 1103515245 + 12345;
    unsigned order = *random >> 16 & 1 ? 0 : (*random >> 20) % BATCH;
    for (unsigned step = 0; step < BATCH; step++) {
        unsigned index = step ^ order;
        arena->loaded[thread][index] = code(&arena->places[index], &view->places[index], own);
    }
    meet();
}

static void *follow(void *thread) {
    unsigned random = (long)thread;
    for (meet(); !arena->is_over; meet()) run_batch((long)thread, &random);
    return NULL;
}

static long lead(long runs, int stops_at_first) {
    long seen = 0;
    unsigned random = 0, a[MOST_THREADS], b[MOST_THREADS];
    for (long done = 0; done < runs && !(seen && stops_at_first); done += BATCH) {
        meet();
        run_batch(0, &random);
        for (int index = 0; index < BATCH; index++) {
            struct places *places = &arena->places[index];
            for (int n = 0; n < test->threads; n++) a[n] = arena->loaded[n][index].a, b[n] = arena->loaded[n][index].b;
            seen += test->is_seen(places->x, places->y, a, b);
            places->x = places->beside_x = places->y = 0;
        }
    }
    arena->is_over = 1;
    meet();
    return seen;
}

int main(int count, char **words) {
    const char *kind = count > 2 ? words[2] : "threads", *only_name = count > 3 ? words[3] : NULL;
    int forks = !strcmp(kind, "processes");
    arena = view = mmap(NULL, sizeof *arena, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(kind, "aliases")) view = mremap(arena, 0, sizeof *arena, MREMAP_MAYMOVE);
    for (test = tests; test < tests + sizeof tests / sizeof *tests; test++) {
        if (only_name && strcmp(only_name, test->name) && (strcmp(only_name, "forbidden") || test->verdict == ALLOWED)) continue;
        pthread_t threads[MOST_THREADS];
        arena->is_over = 0;
        for (long n = 1; n < test->threads; n++) {
            if (!forks) pthread_create(&threads[n], NULL, follow, (void *)n);
            else if (!fork()) follow((void *)n), _exit(0);
        }
        long seen = lead(atol(words[1]), only_name != NULL);
        for (int n = 1; n < test->threads; n++) forks ? wait(NULL) : pthread_join(threads[n], NULL);
        dprintf(1, "%-22s %-9s %ld\n", test->name, test->verdict == ALLOWED ? "allowed" : "forbidden", seen);
        CHECK(test->verdict == ALLOWED || !seen);
    }
    return finish();
}
