// A thread is in a loop of the program's own text, which a write to /proc/self/mem then patches.

#include "linux/check.h"
#include <stdatomic.h>

// The loop overwrites x9 unread, but the way out that `patch` opens in place of `hole` reads it.
void *spin(void *turns);
extern const uint32_t hole[], patch[];
__asm__(".text\n.globl spin, hole, patch\n"
        "spin: mov x10, 0\n"
        "hole: nop\nadd x10, x10, 1\nadd x9, x10, 1\nstr x10, [x0]\ncbnz x10, hole\nmov x9, 0\nret\n"
        "1: sub x0, x9, x10\nret\n"
        "patch: b . + (1b - hole)");

int main(void) {
    int memory = open("/proc/self/mem", O_RDWR);
    atomic_long turns = 0;
    pthread_t thread;
    void *difference;
    pthread_create(&thread, NULL, spin, &turns);
    while (turns < 1000000) usleep(50);
    if (pwrite(memory, patch, sizeof *patch, (off_t)hole) != sizeof *patch) return 1;
    CHECK(!pthread_join(thread, &difference) && difference == (void *)1);
    return finish();
}
