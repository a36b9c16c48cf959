// With 42 address bits, large mappings stay inside the address space.
#include "check.h"

int main(int count, char **words) {
    int file = open(words[0], O_RDONLY);
    for (size_t size = 2 << 20; size < 8 << 20; size += 1 << 20) {
        CHECK((uintptr_t)mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) >> 42 == 0);
        CHECK((uintptr_t)mmap(NULL, size, PROT_READ, MAP_SHARED_VALIDATE, file, 0) >> 42 == 0);
        CHECK((uintptr_t)mmap(NULL, size, RW, ANONYMOUS, -1, 0) >> 42 == 0);
    }
    return finish();
}
