// advised SEED: checks results that come from many kinds of code, all of it the program's own.
#include "stress/work.h"

// The other checks compare the program with itself. These values are QEMU's.
static const uint64_t FIRST_SUMS[] = {0xd06c4bd5fde21dd1, 0xa7da0a2976b27295};

int main(int, char **words) {
    prepare_work(), prepare_thread(strtoull(words[1], NULL, 0));
    CHECK(!memcmp(sums, FIRST_SUMS, sizeof FIRST_SUMS));
    for (int n = 0; n < 4; n++) compute(), rewrite(), fault(), change_length(), raise(SIGUSR1);
    return finish();
}
