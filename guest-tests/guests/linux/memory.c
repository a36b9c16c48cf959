// mmap and its family.
#include "check.h"
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/shm.h>

static int is_mapped(void *page) { return !msync(page, PAGE, MS_ASYNC); }

static void *idle(void *unused) { return unused; }

static void a_hole_stays_free(void) {
    size_t size = 64 << 20;
    char *area = mmap(NULL, 3 * size, PROT_NONE, ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, mmap(NULL, 1 << 20, RW, ANONYMOUS, -1, 0), 1 << 20);
    CHECK(!munmap(area + size, size));
    CHECK(!pthread_create(&thread, &attributes, idle, NULL) && !pthread_join(thread, NULL));
    CHECK(mmap(area + size, size, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == area + size);
}

static void holes(void) {
    char *area = mmap(NULL, 3 * PAGE, RW, ANONYMOUS, -1, 0);
    area[0] = area[2 * PAGE] = 1;
    CHECK(!munmap(area + PAGE, PAGE) && !munmap(area + PAGE, PAGE));
    FAILS(madvise(area, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(area[0] == 0 && area[2 * PAGE] == 0);
    FAILS(mprotect(area, 3 * PAGE, PROT_READ), ENOMEM);
    CHECK(IN_CHILD(*(volatile char *)area = 1) == SIGSEGV && IN_CHILD(*(volatile char *)(area + 2 * PAGE) = 1) == 0);
    FAILS(mmap(area, 3 * PAGE, RW, MAP_PRIVATE | MAP_FIXED, 999, 0), EBADF);
    CHECK(is_mapped(area) && !is_mapped(area + PAGE));
    CHECK(mmap(area, 3 * PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == area && is_mapped(area + PAGE));
}

// Small early holes must not hide the later ones that fit.
static void holes_are_reused(void) {
    enum { COUNT = 4000 };
    static char *areas[COUNT];
    for (int n = 0; n < 400; n++) areas[n] = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    for (int n = 0; n < 400; n += 2) munmap(areas[n], PAGE);
    for (int n = 0; n < COUNT; n++) areas[n] = mmap(NULL, 3 * PAGE, RW, ANONYMOUS, -1, 0);
    for (int n = 0; n < COUNT; n += 2) munmap(areas[n], 3 * PAGE), mmap(NULL, 3 * PAGE, RW, ANONYMOUS, -1, 0);
    int lines = 0;
    for (char *text = contents("/proc/self/maps"); *text; text++) lines += *text == '\n';
    CHECK(lines < 400);
}

static int has_permissions(void *address, const char *wanted) {
    uintptr_t start, end;
    char found[5];
    for (char *line = strtok(contents("/proc/self/maps"), "\n"); line; line = strtok(NULL, "\n"))
        if (sscanf(line, "%lx-%lx %4s", &start, &end, found) == 3 && (uintptr_t)address - start < end - start) break;
    return !strcmp(found, wanted);
}

static void protections_show_as_asked(void) {
    char *area = mmap(NULL, 3 * PAGE, PROT_EXEC, ANONYMOUS, -1, 0);
    CHECK(!mprotect(area + PAGE, PAGE, PROT_READ | PROT_EXEC) && !mprotect(area + 2 * PAGE, PAGE, PROT_WRITE | PROT_EXEC));
    CHECK(has_permissions(area, "--xp") && has_permissions(area + PAGE, "r-xp") && has_permissions(area + 2 * PAGE, "-wxp"));
    CHECK(has_permissions(mremap(area, PAGE, 9 * PAGE, MREMAP_MAYMOVE), "--xp"));
}

static void reading_implies_running(void) {
    CHECK(personality(READ_IMPLIES_EXEC) != -1 && personality(0xffffffff) == READ_IMPLIES_EXEC);
    uint32_t *code = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
#ifdef __aarch64__
    FAILS(personality(PER_LINUX32), EINVAL);
    *code = 0xd65f03c0;
#else
    *code = 0xc3;
#endif
    __builtin___clear_cache(code, code + 1);
    ((void (*)(void))code)();
    CHECK(!mprotect(code, PAGE, PROT_READ) && has_permissions(code, "r-xp"));
    ((void (*)(void))code)();
}

static void bad_arguments(void) {
    char *page = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    FAILS(mmap(NULL, 0, RW, ANONYMOUS, -1, 0), EINVAL);
    FAILS(mmap(NULL, -1UL, RW, ANONYMOUS, -1, 0), ENOMEM);
    FAILS(mmap(NULL, 1UL << 60, RW, ANONYMOUS, -1, 0), ENOMEM);
    FAILS(mmap(page + 1, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
    FAILS(mmap(page, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    FAILS(munmap(page + 1, PAGE), EINVAL);
    FAILS(munmap(page, 0), EINVAL);
    FAILS(munmap(page, 1UL << 60), EINVAL);
    FAILS(mprotect(page, PAGE, 0x100), EINVAL);
    FAILS(mremap(page, PAGE, 0, 0), EINVAL);
    FAILS(mremap(page, PAGE, -PAGE, MREMAP_MAYMOVE), EINVAL);
    FAILS(madvise(page, PAGE, 9999), EINVAL);
    CHECK(!mprotect(page, 0, PROT_NONE) && is_mapped(page));
}

static void bad_flags_come_before_holes(void) {
    char *hole = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    CHECK(!munmap(hole, PAGE));
    FAILS(madvise(hole, PAGE, 9999), EINVAL);
    FAILS(msync(hole, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    FAILS(syscall(SYS_mlock2, hole, PAGE, 64), EINVAL);
    FAILS(syscall(SYS_mremap, hole, PAGE, PAGE, 64L, NULL), EINVAL);
    FAILS(mremap(hole, PAGE, PAGE, MREMAP_FIXED, hole + PAGE), EINVAL);
    FAILS(munlock(hole, PAGE), ENOMEM);
}

static void ranges_at_the_limits(void) {
    char *page = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    // These lengths round up to zero.
    CHECK(!munlock(NULL, -1UL) && !msync(page, -1UL, MS_ASYNC));
    FAILS(msync(page, -PAGE, MS_ASYNC), ENOMEM);
    FAILS(munlock((void *)-PAGE, 1), EINVAL);
    CHECK(!mprotect(page, 0, 0x100));
    FAILS(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)(1UL << 60)), EINVAL);
    FAILS(mremap(page, 1UL << 60, PAGE, 0), EINVAL);
    CHECK(is_mapped(page));
}

static void remapping(void) {
    char *area = mmap(NULL, 4 * PAGE, RW, ANONYMOUS, -1, 0), *moved;
    area[0] = 7;
    CHECK((moved = mremap(area, PAGE, 9 * PAGE, MREMAP_MAYMOVE)) != area && moved[0] == 7 && !is_mapped(area));
    CHECK(mremap(moved, 9 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area) == area && area[0] == 7);
    CHECK(!is_mapped(moved) && mremap(area, 2 * PAGE, PAGE, 0) == area && !is_mapped(area + PAGE));
    char *holed = mmap(NULL, 4 * PAGE, RW, ANONYMOUS, -1, 0);
    CHECK(!munmap(holed + 2 * PAGE, PAGE) && mremap(holed, 4 * PAGE, PAGE, 0) == holed);
    CHECK(is_mapped(holed) && !is_mapped(holed + PAGE) && !is_mapped(holed + 3 * PAGE));
    char *shared = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0), *view = mremap(shared, 0, PAGE, MREMAP_MAYMOVE);
    *(volatile char *)shared = 5;
    CHECK(view != MAP_FAILED && *view == 5 && !munmap(view, PAGE) && is_mapped(shared));
}

static void a_validated_mapping_can_be_fixed(void) {
    char *place = mmap(NULL, PAGE, PROT_NONE, ANONYMOUS, -1, 0);
    CHECK(!munmap(place, PAGE));
    CHECK(mmap(place, PAGE, RW, MAP_SHARED_VALIDATE | MAP_FIXED, memfd_create("empty", 0), 0) == place);
}

static void the_break(void) {
    char *start = sbrk(0);
    CHECK(sbrk(10 * PAGE) == start);
    start[9 * PAGE] = 1;
    CHECK(!brk(start) && !brk(start + 10 * PAGE) && start[9 * PAGE] == 0 && !brk(start));
    CHECK(syscall(SYS_brk, 1) == (long)start && syscall(SYS_brk, -PAGE) == (long)start);
}

static void system_v(void) {
    int id = shmget(IPC_PRIVATE, 100, 0600);
    volatile char *first = shmat(id, NULL, 0), *second = shmat(id, NULL, SHM_RDONLY);
    CHECK(!shmctl(id, IPC_RMID, NULL));
    *first = 3;
    CHECK(*second == 3 && is_mapped((void *)first) && !shmdt((void *)first) && !is_mapped((void *)first));
    CHECK(mremap((void *)second, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, first) == first && !shmdt((void *)first));
    CHECK(!is_mapped((void *)first) && mmap((void *)first, PAGE, RW, ANONYMOUS, -1, 0) == first);
}

static int descend(int frames) {
    volatile char pad[1024];
    pad[0] = 0;
    return frames ? descend(frames - 1) + pad[0] : 0;
}

static void limit_stack(rlim_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = bytes;
    CHECK(!setrlimit(RLIMIT_STACK, &limit));
}

int main(void) {
    a_hole_stays_free();
    holes();
    holes_are_reused();
    protections_show_as_asked();
    CHECK(IN_CHILD(reading_implies_running()) == 0);
    bad_arguments();
    bad_flags_come_before_holes();
    ranges_at_the_limits();
    remapping();
    a_validated_mapping_can_be_fixed();
    the_break();
    system_v();
    CHECK(IN_CHILD(limit_stack(1 << 20), descend(2 << 10)) == SIGSEGV);
    CHECK(IN_CHILD(limit_stack(4 << 20), descend(2 << 10)) == 0);
    return finish();
}
