// 48 address bits, which an x86-64 host gives by folding the upper half onto the lower.
#include "check.h"

#include <sys/socket.h>
#include <sys/uio.h>

static sigjmp_buf recovery;
static void *volatile fault_address;

static void recover(int signal, siginfo_t *info, void *context) {
    fault_address = info->si_addr;
    siglongjmp(recovery, 1);
}

static void *own_stack(void *unused) {
    pthread_attr_t attributes;
    char *start;
    size_t size;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, (void **)&start, &size));
    CHECK((size_t)((char *)&size - start) < size);
    return NULL;
}

static void mappings_keep_their_addresses(void) {
    char *high = (char *)(3UL << 46);
    CHECK(mmap(high, 3 * PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == high && ++high[5] == 1);
    CHECK(strstr(contents("/proc/self/maps"), "c00000000000-"));
    CHECK(mremap(high, 3 * PAGE, 2 * PAGE, 0) == high && !mprotect(high + PAGE, PAGE, PROT_NONE));
    if (!sigsetjmp(recovery, 1)) *(volatile char *)(high + PAGE + 9) = 1;
    CHECK(fault_address == high + PAGE + 9);
    CHECK(mremap(high, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, high + 8 * PAGE) == high + 8 * PAGE && high[8 * PAGE + 5] == 1);
    CHECK(!munmap(high, 9 * PAGE) && !strstr(contents("/proc/self/maps"), "\nc0000000"));
    // The page that shares its lower 47 bits must survive.
    char *low = mmap((void *)(1UL << 40), PAGE, RW, ANONYMOUS, -1, 0);
    *low = 7;
    mmap(low + (1UL << 47), PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0);
    CHECK(*(volatile char *)low == 7);
}

static void syscalls_take_pointers_to_the_stack(void) {
    int ends[2];
    char text[] = "abc", copy[4] = "";
    struct iovec from = {text, 3}, to = {copy, 3};
    struct mmsghdr sent = {{.msg_iov = &from, .msg_iovlen = 1}}, received = {{.msg_iov = &to, .msg_iovlen = 1}};
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && writev(ends[0], &from, 1) == 3 && read(ends[1], copy, 1) == 1);
    CHECK(sendmmsg(ends[0], &sent, 1, 0) == 1 && sent.msg_len == 3 && recvmmsg(ends[1], &received, 1, 0, NULL) == 1);
    CHECK(received.msg_len == 3 && received.msg_hdr.msg_iov == &to && !strcmp(copy, text));
}

int main(int count, char **words) {
    pthread_t thread;
    CHECK(64 - __builtin_clzl((uintptr_t)__builtin_frame_address(0)) == 48);
    if (count > 1) return failures;
    handle(SIGSEGV, recover, 0);
    own_stack(NULL);
    CHECK(!pthread_create(&thread, NULL, own_stack, NULL) && !pthread_join(thread, NULL));
    mappings_keep_their_addresses();
    syscalls_take_pointers_to_the_stack();
    char again[] = "again";
    CHECK(IN_CHILD(execl(words[0], words[0], again, NULL), _exit(1)) == 0);
    return finish();
}
