// Writes functions whose results are known, for the guests that change their own code.
#include "linux/check.h"
#include "random.h"

enum { RX = PROT_READ | PROT_EXEC, RWX = RW | PROT_EXEC };

static const uint32_t RET = 0xd65f03c0, NOP = 0xd503201f;

static inline uint32_t move_immediate(int reg, int value) { return 0xd2800000 | value << 5 | reg; }
static inline uint32_t add_to_x0(int value) { return 0x91000000 | value << 10; }
static inline uint32_t rotate_x0(int bits) { return 0x93c00000 | bits << 10; }
static inline uint32_t branch_if_not_equal(int words) { return 0x54000001 | (words & 0x7ffff) << 5; }

static inline void publish(uint32_t *code, size_t words) { __builtin___clear_cache((char *)code, (char *)(code + words)); }

enum { FUNCTION_WORDS = 128, MOST_STEPS = 40 };

// A loop of additions and rotations, cut into many blocks.
struct function {
    uint32_t *code;
    uint64_t result;
};

static inline struct function write_function(uint32_t *code, uint64_t *seed) {
    const uint32_t count_down = 0xf1000421, branch_to_next = 0x14000001; // subs x1, x1, #1; b .+4
    int turns = 1 + draw(seed, 60), steps = 1 + draw(seed, MOST_STEPS), addends[MOST_STEPS], shifts[MOST_STEPS];
    uint32_t *next = code;
    uint64_t result = 0;
    *next++ = move_immediate(0, 0), *next++ = move_immediate(1, turns);
    for (int step = 0; step < steps; step++) {
        *next++ = add_to_x0(addends[step] = draw(seed, 4096));
        *next++ = rotate_x0(shifts[step] = 1 + draw(seed, 63));
        *next++ = draw(seed, 2) ? branch_to_next : NOP;
    }
    *next++ = count_down, *next++ = branch_if_not_equal(-3 * steps - 1), *next++ = RET;
    publish(code, next - code);
    while (turns--)
        for (int step = 0; step < steps; step++) {
            result += addends[step];
            result = result >> shifts[step] | result << (64 - shifts[step]);
        }
    return (struct function){code, result};
}

static inline int is_right(struct function function) { return ((uint64_t (*)(void))function.code)() == function.result; }
