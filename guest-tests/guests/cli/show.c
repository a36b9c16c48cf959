// Shows what it was started with. The first argument picks what, and anything else lists the arguments.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

static int is(const char *word, const char *name) { return word && !strcmp(word, name); }

int main(int argc, char **argv) {
    const char *what = argv[1];
    if (is(what, "exit")) return atoi(argv[2]);
    if (is(what, "abort")) abort();
    if (is(what, "cat")) {
        for (int c; (c = getchar()) != EOF;) putchar(c);
    } else if (is(what, "env")) {
        for (int i = 2; i < argc; i++) printf("%s=%s\n", argv[i], getenv(argv[i]) ?: "(unset)");
    } else if (is(what, "uname")) {
        struct utsname names;
        uname(&names);
        printf("%s %s\n", names.machine, names.release);
    } else if (is(what, "atomics")) {
        puts(getauxval(AT_HWCAP) & HWCAP_ATOMICS ? "atomics" : "no atomics");
    } else if (is(what, "stack")) {
        size_t bytes = atol(argv[2]);
        volatile char *frame = alloca(bytes);
        for (; bytes >= 4096; bytes -= 4096) frame[bytes - 1] = 1;
        puts("deep");
    } else if (is(what, "ids")) {
        printf("%d %d %d %lu\n", getuid(), geteuid(), getegid(), getauxval(AT_SECURE));
    } else if (is(what, "seteuid")) {
        return seteuid(atoi(argv[2])) || execv(argv[3], argv + 3);
    } else if (is(what, "chroot")) {
        return chroot(argv[2]) || execv(argv[3], argv + 3);
    } else if (is(what, "exec")) {
        // Leaves behind the folder and the variables that the settings came from.
        if (chdir("/")) return 1;
        execve(argv[2], argv + 2, (char *[]){NULL});
        return 1;
    } else {
        for (int i = 0; i < argc; i++) puts(argv[i]);
    }
    return 0;
}
