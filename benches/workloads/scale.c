// scale JOB N: a job whose size is N, for any host. Built with -DLIBRARY, it is the library that `libraries` loads.
#ifdef LIBRARY
// Each copy gets a number of its own in place of these bytes, so that the store takes it for another image.
__asm__(".text; .ascii \"COPY0000\"");
long twice(long value) { return 2 * value; }
#else
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

#ifdef __aarch64__
static const unsigned RETURN = 0xd65f03c0;
#else
static const unsigned RETURN = 0xc3;
#endif

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC };

static pthread_barrier_t barrier;

static void *meet(void *index) {
    char text[32];
    snprintf(text, sizeof text, "%ld", (long)index);
    pthread_barrier_wait(&barrier);
    return (void *)atol(text);
}

// All are alive at once.
static void threads(long count) {
    pthread_t *all = calloc(count, sizeof *all);
    void *result;
    pthread_barrier_init(&barrier, NULL, count);
    for (long n = 0; n < count; n++) NEED(!pthread_create(&all[n], NULL, meet, (void *)n));
    for (long n = 0; n < count; n++) NEED(!pthread_join(all[n], &result) && result == (void *)n);
}

static void write_and_call(char *writable, char *executable) {
    memcpy(writable, &RETURN, sizeof RETURN);
    __builtin___clear_cache(executable, executable + sizeof RETURN);
    ((void (*)(void))executable)();
}

// Every other one has code, so no two merge.
static void mappings(long count) {
    char **all = calloc(count, sizeof *all);
    for (long n = 0; n < count; n++) {
        NEED((all[n] = mmap(NULL, PAGE, n % 2 ? RW : RW | RX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
        if (n % 2 == 0) write_and_call(all[n], all[n]);
    }
    for (long n = 0; n < count; n++) NEED(!mprotect(all[n], PAGE, n % 2 ? PROT_READ : RX));
    for (long n = 0; n < count; n++) NEED(!munmap(all[n], PAGE));
}

// A JIT that maps each page twice, to write it and to run it. The pages are in one file, or each in its own.
static void views(long count, int has_one_file) {
    int file = -1;
    for (long n = 0; n < count; n++) {
        if (!n || !has_one_file) close(file), file = memfd_create("code", 0);
        off_t offset = has_one_file ? n * PAGE : 0;
        NEED(!ftruncate(file, offset + PAGE));
        char *writable = mmap(NULL, PAGE, RW, MAP_SHARED, file, offset), *executable = mmap(NULL, PAGE, RX, MAP_SHARED, file, offset);
        NEED(writable != MAP_FAILED && executable != MAP_FAILED);
        write_and_call(writable, executable);
    }
}

static void libraries(long count) {
    void **all = calloc(count, sizeof *all);
    for (long n = 0; n < count; n++) {
        char path[32];
        snprintf(path, sizeof path, "./%ld.so", n);
        NEED(all[n] = dlopen(path, RTLD_NOW));
        NEED(((long (*)(long))dlsym(all[n], "twice"))(n) == 2 * n);
    }
}

// All start at once.
static void processes(long count, char *program) {
    int status;
    for (long n = 0; n < count; n++)
        if (!fork()) execl(program, program, "threads", "1", NULL), _exit(1);
    for (long n = 0; n < count; n++) NEED(wait(&status) > 0 && !status);
}

int main(int, char **words) {
    long count = atol(words[2]);
    if (!strcmp(words[1], "threads")) threads(count);
    else if (!strcmp(words[1], "mappings")) mappings(count);
    else if (!strcmp(words[1], "views")) views(count, 1);
    else if (!strcmp(words[1], "shared-files")) views(count, 0);
    else if (!strcmp(words[1], "libraries")) libraries(count);
    else if (!strcmp(words[1], "processes")) processes(count, words[0]);
    else return 2;
}
#endif
