// io_uring and Linux AIO.
#include "check.h"
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/openat2.h>
#include <sys/epoll.h>

static int ring;
static struct io_uring_params parameters;
static char *queues;
static struct io_uring_sqe *entries;
#define WORD(offset) (*(_Atomic unsigned *)(queues + parameters.offset))

// Submits one entry as liburing would, and returns its result.
static int ask(struct io_uring_sqe entry) {
    unsigned slot = WORD(sq_off.tail) % parameters.sq_entries, head = WORD(cq_off.head);
    entries[slot] = entry, (&WORD(sq_off.array))[slot] = slot, WORD(sq_off.tail)++;
    if (!(parameters.flags & IORING_SETUP_SQPOLL)) CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    else if (WORD(sq_off.flags) & IORING_SQ_NEED_WAKEUP) CHECK(syscall(SYS_io_uring_enter, ring, 1, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0) == 1);
    while (WORD(cq_off.tail) == head) sched_yield();
    int result = ((struct io_uring_cqe *)&WORD(cq_off.cqes))[head % parameters.cq_entries].res;
    WORD(cq_off.head)++;
    CHECK(!memcmp(&entries[slot], &entry, sizeof entry));
    return result;
}
#define ASK(...) ask((struct io_uring_sqe){__VA_ARGS__})

static void io_uring(int flags) {
    parameters = (struct io_uring_params){.flags = flags};
    CHECK((ring = syscall(SYS_io_uring_setup, 2, &parameters)) >= 0);
    queues = mmap(NULL, PAGE, RW, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    entries = mmap(NULL, PAGE, RW, MAP_SHARED, ring, IORING_OFF_SQES);
    char text[8] = "";
    struct open_how how = {O_NOFOLLOW};
    int file = ASK(IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (uintptr_t)"file"), poller = epoll_create1(0), ends[2];
    CHECK(ASK(IORING_OP_READ, .fd = file, .addr = (uintptr_t)text, .len = 7) == 5 && !strcmp(text, "rings"));
    CHECK(ASK(IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (uintptr_t)"file", .open_flags = O_DIRECTORY) == -ENOTDIR);
    CHECK(ASK(IORING_OP_OPENAT2, .fd = AT_FDCWD, .addr = (uintptr_t)"link", .addr2 = (uintptr_t)&how, .len = sizeof how) == -ELOOP);
    struct epoll_event wanted = {EPOLLOUT, {.u64 = 0x1122334455667788}}, seen;
    CHECK(!pipe(ends) && !ASK(IORING_OP_EPOLL_CTL, .fd = poller, .addr = (uintptr_t)&wanted, .len = EPOLL_CTL_ADD, .off = ends[1]));
    CHECK(epoll_wait(poller, &seen, 1, 0) == 1 && seen.data.u64 == wanted.data.u64);
    // Nothing is queued, so this does not wait.
    if (!flags) CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 0);
    CHECK(!munmap(queues, PAGE) && !munmap(entries, PAGE) && !close(ring));
}

static void aio(void) {
    aio_context_t context = 0;
    char text[8] = "";
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = open("file", O_RDONLY), .aio_buf = (uintptr_t)text, .aio_nbytes = 7};
    struct io_event event;
    CHECK(!syscall(SYS_io_setup, 1, &context) && syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1);
    CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == 5 && !strcmp(text, "rings"));
    CHECK(!syscall(SYS_io_destroy, context));
}

int main(void) {
    put("file", "rings", 0600);
    CHECK(!symlink("file", "link"));
    io_uring(0);
    io_uring(IORING_SETUP_SQPOLL);
    aio();
    return finish();
}
