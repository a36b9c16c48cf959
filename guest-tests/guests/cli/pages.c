// pages SIZE: checks that memory behaves as on a kernel with pages of that size.
#include "linux/check.h"
#include <setjmp.h>
#include <sys/auxv.h>
#include <sys/shm.h>

static long page;
static sigjmp_buf back;

static void escape(int signal) { siglongjmp(back, signal); }

// The signal that reading or writing a byte gives, or 0.
static int touch(volatile char *byte, int writes) {
    int signal = sigsetjmp(back, 1);
    if (!signal && writes) *byte = 1;
    if (!signal) (void)*byte;
    return signal;
}

static int is_aligned(void *address) { return address != MAP_FAILED && (long)address % page == 0; }

static void anonymous(void) {
    char *area = mmap(NULL, 2 * page + 1, RW, ANONYMOUS, -1, 0);
    unsigned char resident[4] = {9, 9, 9, 9};
    CHECK(is_aligned(area) && !touch(area + 3 * page - 1, 1));
    CHECK(!mincore(area, 2 * page + 1, resident) && !memcmp(resident, "\0\0\1\11", 4));
    FAILS(mprotect(area + page / 2, page, PROT_READ), EINVAL);
    FAILS(munmap(area + page / 2, page), EINVAL);
    FAILS(msync(area + page / 2, 1, MS_ASYNC), EINVAL);
    FAILS((long)mmap(area + page / 2, 1, RW, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
    CHECK(!madvise(area + 2 * page, 1, MADV_DONTNEED) && !area[3 * page - 1]);
    CHECK(!mprotect(area + page, 1, PROT_READ) && touch(area + 2 * page - 1, 1) == SIGSEGV);
    CHECK(!munmap(area + page, 1) && touch(area + 2 * page - 1, 0) == SIGSEGV);
    CHECK(mmap(area + page + page / 2, 1, RW, ANONYMOUS, -1, 0) == area + page);
    for (int n = 0; n < 8; n++) {
        char *shared = mmap(NULL, 1, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        char *view = mremap(shared, 0, 1, MREMAP_MAYMOVE);
        CHECK(is_aligned(view) && !touch(shared + page - 1, 1) && view[page - 1]);
    }
    char *end = sbrk(1);
    CHECK(!touch((char *)((long)end | (page - 1)), 1));
}

static void files(void) {
    int file = fileno(tmpfile());
    CHECK(write(file, "x", 1) == 1);
    FAILS((long)mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, page / 2), EINVAL);
    char *view = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(!touch(view + page - 1, 0) && !view[page - 1] && touch(view + page - 1, 1) == SIGSEGV);
    CHECK(touch(view + page, 0) == SIGBUS);
    // A file may grow under its mapping.
    char *shared = mmap(NULL, 1, RW, MAP_SHARED, file, 0);
    CHECK(pwrite(file, "y", 1, page - 1) == 1 && shared[page - 1] == 'y');

    for (int n = 0; n < 8; n++) {
        int id = shmget(IPC_PRIVATE, 1, 0600);
        char *segment = shmat(id, NULL, 0);
        CHECK(!shmctl(id, IPC_RMID, NULL) && is_aligned(segment) && !touch(segment + page - 1, 1));
        CHECK(!shmdt(segment) && touch(segment + page - 1, 0) == SIGSEGV);
    }
}

static void proc(void) {
    char line[512];
    unsigned long start, end, kib, pages = 0, virtual_kib = 0;
    for (FILE *maps = fopen("/proc/self/smaps", "r"); fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx", &start, &end) == 2) CHECK(start % page == 0 && end % page == 0);
        if (sscanf(line, "KernelPageSize: %lu", &kib) == 1) CHECK(kib << 10 == page);
    }
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%lu", &pages) == 1);
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        sscanf(line, "VmSize: %lu", &virtual_kib);
    CHECK(pages * page < 2 * virtual_kib << 10 && 2 * pages * page > virtual_kib << 10);
}

static void *check_stack(void *) {
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, &bottom, &size));
    CHECK(is_aligned((char *)bottom + size));
    return NULL;
}

int main(int, char **words) {
    page = atol(words[1]);
    CHECK(getpagesize() == page && is_aligned((void *)getauxval(AT_SYSINFO_EHDR)));
    signal(SIGSEGV, escape), signal(SIGBUS, escape);
    anonymous(), files(), proc(), check_stack(NULL);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, check_stack, NULL) && !pthread_join(thread, NULL));
    return finish();
}
