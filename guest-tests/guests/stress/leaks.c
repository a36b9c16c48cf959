// leaks SEED ROUNDS SECONDS: does each action of a storm over and over. The process must stop growing.
#include "actions.h"
#include <time.h>

// dbt's heap grows by huge pages, and so a step of one or two is no leak. It also keeps up to 17 spare stacks.
enum { ALLOWED_GROWTH_KIB = 6 << 10, SPARE_STACKS_KIB = 20 << 10 };

static long kib(const char *field) { return atol(strstr(contents("/proc/self/status"), field) + strlen(field)); }

static int first_free_descriptor(void) {
    int descriptor = dup(1);
    return close(descriptor), descriptor;
}

static void run_round(void) {
    for (int n = 0; n < ACTIONS; n++) {
        int makes_child = actions[n].weight <= 2;
        for (int times = makes_child ? !draw(&seed, 4) : 20; times--;) perform(&actions[n]);
    }
}

int main(int count, char **words) {
    prepare_actions();
    if (count == 1) return be_child();
    prepare_thread(strtoull(words[1], NULL, 0)), workers[threads++] = pthread_self();
    long rounds = atol(words[2]), seconds = atol(words[3]), start = time(NULL), deadline = start + seconds;
    for (int n = 0; (n < rounds || time(NULL) < start + seconds / 4) && !failures; n++) run_round();
    long resident = kib("RssAnon:"), mapped = kib("VmSize:"), descriptor = first_free_descriptor();
    for (int n = 0; (n < rounds || time(NULL) < deadline) && !failures; n++) run_round();
    dprintf(2, "%ld of %ld KiB, then %ld of %ld KiB\n", resident, mapped, kib("RssAnon:"), kib("VmSize:"));
    CHECK(kib("RssAnon:") < resident + ALLOWED_GROWTH_KIB && kib("VmSize:") < mapped + 2 * ALLOWED_GROWTH_KIB + SPARE_STACKS_KIB);
    CHECK(first_free_descriptor() == descriptor);
    report_actions();
    return finish();
}
