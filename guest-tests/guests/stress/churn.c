// churn SEED ROUNDS SECONDS: a JIT that replaces its code over and over. The process must stop growing.
#include "jit.h"
#include <time.h>

enum { SLOTS = 64, ALLOWED_GROWTH_KIB = 1024 };

static long resident_kib(void) { return atol(strstr(contents("/proc/self/status"), "RssAnon:") + strlen("RssAnon:")); }

// Each round's code is at addresses that no earlier round has used.
static void churn(uint64_t *seed, long rounds) {
    static char *next = (char *)(1ul << 40);
    size_t bytes = SLOTS * FUNCTION_WORDS * sizeof(uint32_t);
    for (; rounds--; next += 2 * bytes) {
        uint32_t *code = mmap(next, bytes, RWX, ANONYMOUS, -1, 0);
        for (int version = 0; version < 2 * SLOTS; version++) {
            struct function function = write_function(code + draw(seed, SLOTS) * FUNCTION_WORDS, seed);
            for (int n = draw(seed, 10); n >= 0; n--) CHECK(is_right(function));
        }
        CHECK(!munmap(code, bytes));
    }
}

int main(int, char **words) {
    uint64_t seed = strtoull(words[1], NULL, 0);
    long rounds = atol(words[2]), deadline = time(NULL) + atol(words[3]);
    churn(&seed, 20);
    long settled = resident_kib();
    churn(&seed, rounds);
    for (; time(NULL) < deadline; rounds++) churn(&seed, 1);
    long last = resident_kib();
    dprintf(2, "%ld KiB, then %ld KiB\n", settled, last);
    CHECK(last < settled + ALLOWED_GROWTH_KIB);
    dprintf(1, "functions replaced: %ld\n", rounds * 2 * SLOTS);
    return finish();
}
