// For an arm64 gdb. With an argument, it makes that file and waits for a debugger to release it.
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile int is_held = 1;

int twice(int value) {
    int result = 2 * value;
    return result;
}

int main(int count, char **words) {
    if (count > 1) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        for (fclose(fopen(words[1], "w")); is_held;) usleep(1000);
    }
    return twice(21);
}
