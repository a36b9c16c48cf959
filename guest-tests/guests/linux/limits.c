// A small program can use most of a small RLIMIT_AS or RLIMIT_DATA, whether it set the limit or inherited it.
#include "check.h"
#include <sys/resource.h>

enum { MIB = 1 << 20, LIMIT = 128 };

static void *format(void *text) { return snprintf(text, 16, "%g", strtod("2.5e3", NULL)), text; }

static void fill(void) {
    static void *areas[2 * LIMIT];
    int count = 0;
    char text[16];
    pthread_t thread;
    while (count < 2 * LIMIT && (areas[count] = mmap(NULL, MIB, RW, ANONYMOUS, -1, 0)) != MAP_FAILED) count++;
    // This code has never run, and there is no memory left to translate it in.
    CHECK(!strcmp(format(text), "2500") && count <= LIMIT && count >= LIMIT * 3 / 4);
    while (count) munmap(areas[--count], MIB);
    CHECK(!pthread_create(&thread, NULL, format, text) && !pthread_join(thread, NULL));
}

int main(int count, char **words) {
    if (count > 1) return fill(), failures;
    struct rlimit limit = {LIMIT * MIB, LIMIT * MIB};
    for (int *kind = (int[]){RLIMIT_AS, RLIMIT_DATA, -1}; *kind >= 0; kind++) {
        CHECK(IN_CHILD(setrlimit(*kind, &limit), fill()) == 0);
        CHECK(IN_CHILD(setrlimit(*kind, &limit), CHECK(!execl(words[0], words[0], "inherited", NULL))) == 0);
    }
    return finish();
}
