// userfaultfd. While one thread waits in a fault, the thread that is to serve it does what needs every thread to stop.
#include "check.h"

#include <linux/membarrier.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

enum { PAGES = 20 };
static int faults;
static volatile long *area;
static volatile int handled;

static void count(int signal, siginfo_t *info, void *context) { handled++; }

static void *add_up(void *unused) {
    long sum = 0;
    for (size_t index = 0; index < PAGES * PAGE / sizeof *area; index++) sum += area[index];
    return (void *)sum;
}

static void *store(void *value) { return area[1] = (long)value, NULL; }

static struct uffd_msg next_fault(void) {
    struct uffd_msg message = {0};
    CHECK(read(faults, &message, sizeof message) == sizeof message && message.event == UFFD_EVENT_PAGEFAULT);
    return message;
}

static void stop_every_thread(void) { CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0)); }

static void missing_pages_are_filled(void) {
    pthread_t reader;
    long *page = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    void *sum;
    pthread_create(&reader, NULL, add_up, NULL);
    for (int filled = 0; filled < PAGES;) {
        uintptr_t address = next_fault().arg.pagefault.address;
        // A thread that is woken reports its page again.
        if (address != (uintptr_t)area + filled * PAGE) continue;
        stop_every_thread();
        // A handler runs although the fault is not resolved.
        for (pthread_kill(reader, SIGUSR1); handled == filled;) sched_yield();
        page[3] = ++filled;
        CHECK(!ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){address, (uintptr_t)page, PAGE}));
    }
    CHECK(!pthread_join(reader, &sum) && (long)sum == PAGES * (PAGES + 1) / 2);
}

static void a_write_waits_for_permission(void) {
    pthread_t writer;
    struct uffdio_writeprotect protection = {{(uintptr_t)area, PAGE}, UFFDIO_WRITEPROTECT_MODE_WP};
    CHECK(!ioctl(faults, UFFDIO_WRITEPROTECT, &protection));
    pthread_create(&writer, NULL, store, (void *)42);
    CHECK(next_fault().arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WP);
    stop_every_thread();
    protection.mode = 0;
    CHECK(area[1] == 0 && !ioctl(faults, UFFDIO_WRITEPROTECT, &protection) && !pthread_join(writer, NULL) && area[1] == 42);
}

int main(void) {
    faults = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    area = mmap(NULL, (PAGES + 1) * PAGE, RW, ANONYMOUS, -1, 0);
    struct uffdio_register whole = {{(uintptr_t)area, (PAGES + 1) * PAGE}, UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP};
    CHECK(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}) && !ioctl(faults, UFFDIO_REGISTER, &whole));
    CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0));
    if (failures) return 1;
    handle(SIGUSR1, count, 0);
    missing_pages_are_filled();
    a_write_waits_for_permission();
    CHECK(!ioctl(faults, UFFDIO_UNREGISTER, &whole.range) && !mprotect((void *)area, PAGE, PROT_READ | PROT_EXEC));
    // The process ends while a thread waits for the last page.
    pthread_t waiter;
    area += PAGES * PAGE / sizeof *area;
    whole.range = (struct uffdio_range){(uintptr_t)area, PAGE};
    CHECK(!ioctl(faults, UFFDIO_REGISTER, &whole) && !pthread_create(&waiter, NULL, store, NULL));
    next_fault();
    return finish();
}
