// What a process sees of itself and its machine.
#include "check.h"
#include <dirent.h>
#include <elf.h>
#include <sys/auxv.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <time.h>

#ifdef __aarch64__
#define MACHINE "aarch64"
#define CPU_TEXT "CPU implementer"
#else
#define MACHINE "x86_64"
#define CPU_TEXT "vendor_id"
#endif

static int entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static void executable(const char *real) {
    char text[4096] = "", path[64];
    struct stat own, seen;
    snprintf(path, sizeof path, "/proc/%d/task/%d/../../exe", getpid(), gettid());
    CHECK(readlink(path, text, sizeof text) > 0 && !strcmp(text, real) && readlink(path, text, 3) == 3);
    CHECK(!stat(real, &own) && !stat(path, &seen) && own.st_ino == seen.st_ino);
    CHECK(!lstat("/proc/self/exe", &seen) && S_ISLNK(seen.st_mode));
    CHECK(!symlink("/proc/self/exe", "again") && !strcmp(realpath("again", text), real));
    CHECK(!fstat(open("again", O_RDONLY), &seen) && own.st_ino == seen.st_ino);
}

static void maps(const char *path, const char *real) {
    char local, *heap = sbrk(PAGE);
    struct { uintptr_t address; const char *text; } wanted[] = {
        {(uintptr_t)maps, " r-xp "}, {(uintptr_t)maps, real}, {(uintptr_t)&local, "[stack]"},
        {(uintptr_t)heap, "[heap]"}, {getauxval(AT_SYSINFO_EHDR), "[vdso]"},
    };
    int found = 0;
    for (char *line = strtok(contents(path), "\n"); line; line = strtok(NULL, "\n")) {
        uintptr_t start, end;
        if (sscanf(line, "%lx-%lx ", &start, &end) != 2) continue;
        for (int n = 0; n < 5; n++) found += start <= wanted[n].address && wanted[n].address < end && strstr(line, wanted[n].text);
        CHECK(!strchr(line, '/') || strstr(line, real) || strstr(line, ".so"));
    }
    CHECK(found == 5);
}

static void open_flags(void) {
    char path[64];
    int file = open(".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", file);
    long shown = strtol(strstr(contents(path), "flags:") + 6, NULL, 8);
    CHECK(shown == fcntl(file, F_GETFL) && shown & O_DIRECTORY && shown & O_NOFOLLOW);
}

static void clocks(void) {
    struct timespec before, now, after;
    struct timeval day;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &before);
    CHECK(!clock_gettime(CLOCK_MONOTONIC, &now));
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &after);
    CHECK(before.tv_sec <= now.tv_sec && now.tv_sec <= after.tv_sec);
    CHECK(!gettimeofday(&day, NULL) && day.tv_sec > 1000000000 && !clock_getres(CLOCK_REALTIME, &now) && now.tv_nsec > 0);
    FAILS(clock_gettime(1234, &now), EINVAL);
}

int main(int count, char **words) {
    struct utsname names;
#ifdef __aarch64__
    CHECK(getauxval(AT_RANDOM) % 8 == 0);
#endif
    char *real = realpath((char *)getauxval(AT_EXECFN), NULL);
    int inherited = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) inherited += fcntl(descriptor, F_GETFD) >= 0;
    CHECK(entries("/proc/self/fd") == inherited + 1 && entries("/proc/self/task") == 1);
    CHECK(!uname(&names) && !strcmp(names.machine, MACHINE));
    CHECK(!symlink("/proc/cpuinfo", "cpus") && strstr(contents("cpus"), CPU_TEXT));
    CHECK(!strcmp(contents("/proc/self/cmdline"), words[0]) && !strcmp(contents("/proc/self/environ"), environ[0]));
    CHECK(!strcmp(contents("/proc/self/comm"), "own_view\n"));
    for (Elf64_auxv_t *entry = (void *)contents("/proc/self/auxv"); entry->a_type; entry++)
        CHECK(entry->a_type == AT_HWCAP || entry->a_un.a_val == getauxval(entry->a_type));
    executable(real);
    maps("/proc/self/maps", real);
    maps("/proc/thread-self/smaps", real);
    open_flags();
    clocks();
    return finish();
}
