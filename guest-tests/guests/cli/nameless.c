// Runs copies of itself that have no name, lose it, or have an AppImage's mark. Each copy checks that
// /proc/self/exe is its own file, that no descriptor was left over, and that it can run itself again.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %m\n", __LINE__), exit(1)))

static int copy_self(int to) {
    static char block[1 << 16];
    int from = open("/proc/self/exe", O_RDONLY);
    CHECK(from >= 0 && to >= 0);
    for (ssize_t count; (count = read(from, block, sizeof block)) > 0;) CHECK(write(to, block, count) == count);
    close(from);
    return to;
}

static int copy_named(const char *name) { return copy_self(open(name, O_WRONLY | O_CREAT | O_EXCL, 0755)); }

static void check_self(void) {
    extern char __ehdr_start[];
    char header[64];
    struct stat status;
    int self = open("/proc/self/exe", O_RDONLY);
    CHECK(self == 3 && read(self, header, sizeof header) == sizeof header);
    CHECK(!memcmp(header, __ehdr_start, sizeof header));
    CHECK(!stat("/proc/self/exe", &status) && status.st_size == lseek(self, 0, SEEK_END));
    close(self);
    for (int descriptor = 3; descriptor < 16; descriptor++) CHECK(fcntl(descriptor, F_GETFD) < 0);
    CHECK(!environ[0]);
}

static void start(const char *way) {
    char *words[] = {"copy", (char *)way, NULL}, *nothing[] = {NULL};
    if (!strcmp(way, "memfd")) fexecve(copy_self(memfd_create("copy", MFD_CLOEXEC)), words, nothing);
    int file = copy_named(way);
    if (!strcmp(way, "marked")) CHECK(pwrite(file, "AI\2", 3, 8) == 3);
    close(file);
    if (!strcmp(way, "unlinked")) {
        file = open(way, O_PATH | O_CLOEXEC);
        unlink(way);
        syscall(SYS_execveat, file, "", words, nothing, AT_EMPTY_PATH);
    } else if (!strcmp(way, "relative")) {
        syscall(SYS_execveat, open(".", O_PATH | O_CLOEXEC), way, words, nothing, 0);
    } else {
        execve(way, words, nothing);
    }
    CHECK(!"exec");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (!strcmp(argv[1], "replaced")) CHECK(!unlink(argv[1]) && !symlink("/bin/false", argv[1]));
        check_self();
        if (!strcmp(argv[1], "again")) return 0;
        execl("/proc/self/exe", "copy", "again", NULL);
        CHECK(!"exec of itself");
    }
    closefrom(3);
    const char *ways[] = {"marked", "memfd", "unlinked", "relative", "replaced"};
    for (int index = 0, status; index < 5; index++) {
        if (!fork()) start(ways[index]);
        if (wait(&status) < 0 || status) return printf("%s: status %#x\n", ways[index], status);
    }
    puts("ok");
}
