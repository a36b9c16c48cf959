// Restrictions that outlast an exec, and what one process sees of another that runs another program.
#include "check.h"
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>

enum { SET_MDWE = 65, GET_MDWE = 66 };

static void copy_self(const char *path) {
    int from = open("/proc/self/exe", O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0755);
    while (sendfile(to, from, NULL, 1 << 20) > 0) {}
    close(from), close(to);
}

static void code_cannot_be_made(void) {
    void *data = mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0), *code = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, ANONYMOUS, -1, 0);
    FAILS(mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0), EACCES);
    FAILS(mprotect(data, PAGE, PROT_READ | PROT_EXEC), EACCES);
    FAILS(prctl(SET_MDWE, 0, 0, 0, 0), EPERM);
    CHECK(!mprotect(code, PAGE, PROT_EXEC) && prctl(GET_MDWE, 0, 0, 0, 0) == 1);
}

static void only_one_folder_may_run(void) {
    uint64_t rights = LANDLOCK_ACCESS_FS_EXECUTE;
    int rules = syscall(SYS_landlock_create_ruleset, &rights, sizeof rights, 0);
    struct landlock_path_beneath_attr rule = {rights, open("allowed", O_PATH)};
    CHECK(!syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!syscall(SYS_landlock_restrict_self, rules, 0));
    CHECK(!execl("allowed/program", "program", "confined", NULL));
}

static void another_program(void) {
    int input[2], output[2];
    char path[64], link[4096] = "";
    struct stat seen, real;
    CHECK(!pipe2(input, O_CLOEXEC) && !pipe2(output, O_CLOEXEC));
    pid_t child = fork();
    if (!child) dup2(input[0], 0), dup2(output[1], 1), execl("./other", "other", "wait", NULL), _exit(1);
    CHECK(read(output[0], path, 1) == 1);
    snprintf(path, sizeof path, "/proc/%d/exe", child);
    CHECK(readlink(path, link, sizeof link) > 0 && !strcmp(link, realpath("other", NULL)));
    CHECK(!stat(path, &seen) && !stat("other", &real) && seen.st_ino == real.st_ino);
    snprintf(path, sizeof path, "/proc/%d/maps", child);
    CHECK(strstr(contents(path), link) && strstr(contents(path), "[stack]") && strstr(contents(path), "[vdso]"));
    for (char *line = strtok(contents(path), "\n"); line; line = strtok(NULL, "\n")) CHECK(!strchr(line, '/') || strstr(line, link));
    FAILS(open("other", O_WRONLY | O_TRUNC), ETXTBSY);
    FAILS(open("other", O_RDONLY | O_TRUNC), ETXTBSY);
    FAILS(open("other", O_RDWR), ETXTBSY);
    FAILS(truncate("other", 0), ETXTBSY);
    close(input[1]);
    CHECK(status_of(child) == 0);
    int file = open("other", O_WRONLY);
    FAILS(execl("./other", "other", "fail", NULL), ETXTBSY);
    CHECK(open("other", O_WRONLY | O_TRUNC) >= 0 && !fstat(file, &seen) && seen.st_size == 0);
}

int main(int count, char **words) {
    char byte;
    if (count > 1) {
        if (!strcmp(words[1], "wait")) return write(1, "", 1) != 1 || read(0, &byte, 1);
        if (!strcmp(words[1], "denied")) return code_cannot_be_made(), failures;
        if (!strcmp(words[1], "confined")) return FAILS(execl("./other", "other", "fail", NULL), EACCES), failures;
        return 1;
    }
    CHECK(!mkdir("allowed", 0700));
    copy_self("other"), copy_self("allowed/program");
    CHECK(IN_CHILD(prctl(SET_MDWE, 1, 0, 0, 0), code_cannot_be_made(), execl("./other", "other", "denied", NULL), _exit(1)) == 0);
    CHECK(IN_CHILD(only_one_folder_may_run()) == 0);
    another_program();
#ifdef __aarch64__
    uint64_t midr;
    asm("mrs %0, midr_el1" : "=r"(midr));
    CHECK(!chdir("/sys/devices/system/cpu") && strtoull(contents("cpu0/regs/identification/midr_el1"), NULL, 16) == midr);
    CHECK(!strncmp(contents("modalias"), "cpu:type:aarch64:feature:,0000,0001", 35));
#endif
    return finish();
}
