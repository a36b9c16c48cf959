// Code is noticed to change through whichever view of its memory is written and flushed.
#include "stress/jit.h"
#include <sys/shm.h>

static void emit(uint32_t *code, int result) {
    code[0] = move_immediate(0, result), code[1] = RET;
    publish(code, 2);
}

// Often enough for the code to be optimized.
static int returns(uint32_t *code, long result) {
    for (int n = 0; n < 1200; n++)
        if (((long (*)(void))code)() != result) return 0;
    return 1;
}

static void check_views(int line, uint32_t *written, uint32_t *run) {
    for (int result = 1; result < 4; result++)
        if (emit(written, result), !returns(run, result)) failed(line, "old code ran");
}

static uint32_t *view(int file, int protection, int kind, size_t first_page, size_t pages) {
    return mmap(NULL, pages * PAGE, protection, kind, file, first_page * PAGE);
}

int main(void) {
    // Another process writes and flushes. This one then makes a syscall, or only an `isb`.
    uint32_t *shared = view(-1, RWX, MAP_SHARED | MAP_ANONYMOUS, 0, 1);
    volatile uint32_t *is_written = shared + 100;
    CHECK((emit(shared, 1), returns(shared, 1)));
    CHECK(IN_CHILD(emit(shared, 2)) == 0 && returns(shared, 2));
    pid_t child = fork();
    if (!child) {
        while (*is_written != 1) {}
        emit(shared, 3), __atomic_store_n(is_written, 2, __ATOMIC_RELEASE), _exit(0);
    }
    for (*is_written = 1; __atomic_load_n(is_written, __ATOMIC_ACQUIRE) != 2;) {}
    asm volatile("isb" ::: "memory");
    CHECK(returns(shared, 3) && status_of(child) == 0);

    // With this much shared code of its own, a process has only its flushes to go by.
    enum { PAGES = 40 };
    size_t words = PAGE / 4;
    int file = memfd_create("code", 0);
    CHECK(!ftruncate(file, PAGES * PAGE));
    uint32_t *writable = view(file, RW, MAP_SHARED, 0, PAGES), *all = view(file, RX, MAP_SHARED, 0, PAGES);
    for (int page = 0; page < PAGES; page++) check_views(__LINE__, writable + page * words, all + page * words);
    check_views(__LINE__, writable + 5 * words + 7, view(file, RX, MAP_SHARED, 5, 1) + 7);
    check_views(__LINE__, writable + 6 * words, view(file, RX, MAP_PRIVATE, 6, 1));
    check_views(__LINE__, view(file, RWX, MAP_SHARED, 7, 1), all + 7 * words);
    check_views(__LINE__, mremap(shared, 0, PAGE, MREMAP_MAYMOVE), shared);

    int id = shmget(IPC_PRIVATE, PAGE, 0700);
    check_views(__LINE__, shmat(id, NULL, 0), shmat(id, NULL, SHM_EXEC | SHM_RDONLY));
    shmctl(id, IPC_RMID, NULL);
    return finish();
}
