// The vDSO's clocks agree with the kernel's.
#include "check.h"

#include <sys/time.h>
#include <time.h>

static long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

static long by_syscall(clockid_t clock) {
    struct timespec time;
    CHECK(!syscall(SYS_clock_gettime, clock, &time));
    return nanoseconds(time);
}

int main(void) {
    static const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID,
                                       CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME, CLOCK_TAI};
    struct timespec time;
    struct timeval day;
    struct timezone zone = {-1};
    // Enough rounds for the optimizer to take over.
    for (int round = 0; round < 2000 && !failures; round++) {
        for (int index = 0; index < sizeof clocks / sizeof *clocks; index++) {
            long before = by_syscall(clocks[index]);
            CHECK(!clock_gettime(clocks[index], &time) && time.tv_nsec < 1000000000UL);
            CHECK(before <= nanoseconds(time) && nanoseconds(time) <= by_syscall(clocks[index]));
        }
        long before = by_syscall(CLOCK_REALTIME) / 1000;
        CHECK(!gettimeofday(&day, NULL) && day.tv_usec < 1000000UL);
        long microseconds = day.tv_sec * 1000000 + day.tv_usec;
        CHECK(before <= microseconds && microseconds <= by_syscall(CLOCK_REALTIME) / 1000);
    }
    CHECK(!gettimeofday(&day, &zone) && zone.tz_minuteswest != -1);
    FAILS(clock_gettime(99, &time), EINVAL);
    FAILS(clock_gettime(CLOCK_THREAD_CPUTIME_ID, BAD_POINTER), EFAULT);
    return finish();
}
