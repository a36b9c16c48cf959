// Every way in which the code at an address can become other code.
#include "check.h"
#include <sys/shm.h>
#include <sys/uio.h>

enum { RX = PROT_READ | PROT_EXEC };

static void emit(void *code, int result) {
    memcpy(code, (uint32_t[]){0x52800000 | result << 5, 0xd65f03c0}, 8); // mov w0, #result; ret
}

static int call(void *code) { return ((int (*)(void))code)(); }

static int file_that_returns(int result) {
    uint32_t code[2];
    int file = memfd_create("code", 0);
    emit(code, result);
    CHECK(write(file, code, sizeof code) == sizeof code);
    return file;
}

static int on_the_stack(int value) {
    int nested(void) { return value; }
    int (*volatile trampoline)(void) = nested;
    return trampoline();
}

int main(void) {
    char *code = mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0);
    for (int n = 1; n < 4; n++) CHECK((emit(code, n), __builtin___clear_cache(code, code + 8), call(code) == n));

    CHECK(!mprotect(code, PAGE, RW) && IN_CHILD(call(code)) == SIGSEGV);
    emit(code, 4);
    CHECK(!mprotect(code, PAGE, RX) && call(code) == 4);
    CHECK(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, file_that_returns(5), 0) == code && call(code) == 5);
    FAILS(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, 999, 0), EBADF);
    CHECK(call(code) == 5 && !mprotect(code, PAGE, RW | PROT_EXEC));
    emit(code, 6), __builtin___clear_cache(code, code + 8);
    CHECK(call(code) == 6 && !madvise(code, PAGE, MADV_DONTNEED) && call(code) == 5);

    char *other = mmap(NULL, PAGE, RX, MAP_PRIVATE, file_that_returns(7), 0);
    CHECK(call(other) == 7 && mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code && call(code) == 7);
    CHECK(IN_CHILD(call(other)) == SIGSEGV);

    // A mapping that `mremap` leaves where it is can still be rewritten or replaced.
    other = mmap(NULL, 2 * PAGE, RX, MAP_PRIVATE, file_that_returns(14), 0);
    CHECK(call(other) == 14 && mremap(other, 2 * PAGE, PAGE, 0) == other && !mprotect(other, PAGE, RW | PROT_EXEC));
    CHECK((emit(other, 15), __builtin___clear_cache(other, other + 8), call(other) == 15));
    CHECK(mmap(other, PAGE, RX, MAP_PRIVATE | MAP_FIXED, file_that_returns(16), 0) == other && call(other) == 16);
    CHECK(mremap(other, PAGE, PAGE, 0) == other && !mprotect(other, PAGE, RW));
    CHECK((emit(other, 17), !mprotect(other, PAGE, RX) && call(other) == 17));

    // The kernel flushes what is written this way.
    int memory = open("/proc/self/mem", O_RDWR);
    uint32_t patch[2];
    CHECK(call(code) == 7 && (emit(patch, 11), pwrite(memory, patch, 4, (long)code) == 4) && call(code) == 11);
    CHECK(lseek(memory, (long)code, SEEK_SET) > 0 && (emit(patch, 12), write(memory, patch, 4) == 4) && call(code) == 12);
    CHECK((emit(patch, 13), pwritev2(memory, &(struct iovec){patch, 4}, 1, (long)code, 0) == 4) && call(code) == 13);

    int id = shmget(IPC_PRIVATE, PAGE, 0700);
    char *writable = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    CHECK(shmat(id, code, SHM_EXEC | SHM_RDONLY | SHM_REMAP) == code);
    for (int n = 8; n < 10; n++) CHECK((emit(writable, n), __builtin___clear_cache(code, code + 8), call(code) == n));
    CHECK(!shmdt(code) && IN_CHILD(call(code)) == SIGSEGV);

    CHECK(IN_CHILD(call(mmap(NULL, PAGE, RX, MAP_PRIVATE, memfd_create("empty", 0), 0))) == SIGBUS);
    CHECK(on_the_stack(10) == 10);
    return finish();
}
