// Threads, changed code, scripts and programs: everything for which dbt makes syscalls of its own.
#include "check.h"
#include <spawn.h>

static volatile int version;
static uint32_t *code;

static void *run_until_changed(void *unused) {
    while (((int (*)(void))code)() == 1) version = 1;
    return unused;
}

static void write_code(int result) {
    code[1] = 0xd65f03c0, code[0] = 0x52800000 | result << 5;
    __builtin___clear_cache(code, code + 2);
}

static int spawn(char *program) {
    pid_t child;
    int error = posix_spawn(&child, program, NULL, NULL, (char *[]){program, "child", NULL}, environ);
    return error ? -error : status_of(child);
}

int main(int count, char **words) {
    if (count > 1) return 7;
    pthread_t thread;
    code = mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0);
    write_code(1);
    if (pthread_create(&thread, NULL, run_until_changed, NULL)) abort();
    while (!version) sched_yield();
    write_code(2);
    CHECK(!pthread_join(thread, NULL));
    char *line;
    CHECK(asprintf(&line, "#!%s\n", words[0]) > 0);
    put("script", line, 0755), put("text", line, 0644);
    CHECK(spawn(words[0]) == EXITED(7) && spawn("./script") == EXITED(7) && spawn("./text") == -EACCES);
    return finish();
}
