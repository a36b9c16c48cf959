// Dies in the way that its argument names, two calls below main.
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static void leave(int signal) { _exit(7); }

KEEP static int bottomless(int depth) { return depth + bottomless(depth + 1) * bottomless(depth); }

KEEP static void store_in_leaf(void) {
    __asm__ volatile("mov x9, #0x1230; mov x10, #0xbeef; str x10, [x9, #8]" ::: "x9", "x10");
}

KEEP static int middle(const char *way) {
    if (!strcmp(way, "handled")) signal(SIGSEGV, leave);
    if (!strcmp(way, "undefined")) __asm__ volatile("udf #0x42");
    if (!strcmp(way, "trap")) __builtin_trap();
    if (!strcmp(way, "jump")) ((void (*volatile)(void))0x4560)();
    if (!strcmp(way, "overflow")) bottomless(0);
    if (!strcmp(way, "abort")) abort();
    if (!strcmp(way, "raise")) raise(SIGSEGV);
    if (!strcmp(way, "wild-frame")) __asm__ volatile("mov x29, #0x777; udf #0");
    store_in_leaf();
    return 1;
}

int main(int argc, char **argv) { return middle(argv[1]) + 1; }
