// Seeded random numbers.
#include <stdint.h>

// A number below `bound`, by SplitMix64.
static inline uint64_t draw(uint64_t *seed, uint64_t bound) {
    uint64_t bits = *seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % bound;
}
