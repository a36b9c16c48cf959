// A handler throws from a fault. Only the landing pad reads `id`, which every ordinary path
// overwrites.
#include <csignal>
#include <cstdio>

__attribute__((noipa)) static long sum(volatile long **terms, long count, long id) {
    long total = 0;
    try {
        for (long n = 0; n < count; n++) total += *terms[n];
    } catch (int) {
        return id;
    }
    return total;
}

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; };
    sigaction(SIGSEGV, &action, nullptr);
    long one = 1;
    volatile long *terms[] = {&one, &one, nullptr};
    printf("%ld\n", sum(terms, 2, 41));
    printf("%ld\n", sum(terms, 3, 42));
}
