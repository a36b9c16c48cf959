// filters SEED COUNT: installs random seccomp filters, and prints what the kernel makes of each. It prints the same on
// any 64-bit Linux, since the filters look only at the arguments of one call.
#include "linux/check.h"
#include "random.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum { LONGEST = 40, ARGUMENTS = offsetof(struct seccomp_data, args) };

static uint64_t seed;

#define ANY(...) ({ const uint32_t all_[] = {__VA_ARGS__}; all_[draw(&seed, sizeof all_ / sizeof *all_)]; })

static uint32_t number(void) {
    uint32_t small = draw(&seed, 70), large = draw(&seed, 1ul << 32);
    return ANY(small, small % 4, large, large, -small, 1u << small % 32);
}

// An instruction that the kernel accepts, unless it loads a scratch word too soon. `left` instructions follow it.
static struct sock_filter instruction(int left) {
    uint32_t source = ANY(BPF_K, BPF_X), value = number(), word = draw(&seed, 3) * 7;
    uint8_t if_true = draw(&seed, left), if_false = draw(&seed, left > 2 ? 3 : left);
    switch (draw(&seed, 16)) {
    case 0 ... 2: return (struct sock_filter)BPF_STMT(BPF_LD | BPF_ABS, ARGUMENTS + value % 12 * 4);
    case 3: return (struct sock_filter)BPF_STMT(ANY(BPF_LD, BPF_LDX, BPF_LD | BPF_LEN, BPF_LDX | BPF_LEN), value);
    case 4 ... 5: return (struct sock_filter)BPF_STMT(ANY(BPF_ST, BPF_ST, BPF_STX, BPF_LD | BPF_MEM, BPF_LDX | BPF_MEM), word);
    case 6 ... 7: return (struct sock_filter)BPF_STMT(ANY(BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA, BPF_ALU | BPF_NEG), value);
    case 8 ... 11: return (struct sock_filter)BPF_STMT(BPF_ALU | source | ANY(BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_AND, BPF_OR, BPF_XOR), value);
    case 12: return (struct sock_filter)BPF_STMT(BPF_ALU | source | ANY(BPF_LSH, BPF_RSH), value % 33);
    case 13: return draw(&seed, 3) ? (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, if_false) : (struct sock_filter)BPF_STMT(BPF_RET, value);
    default: return (struct sock_filter)BPF_JUMP(BPF_JMP | source | ANY(BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET), value, if_true, if_false);
    }
}

static void damage(struct sock_filter *victim) {
    switch (draw(&seed, 4)) {
    case 0: victim->code ^= 1 << draw(&seed, 10); break;
    case 1: victim->code = draw(&seed, 256); break;
    case 2: victim->jt = draw(&seed, LONGEST); break;
    default: victim->k = number();
    }
    // The number of the call, the architecture and the pc differ between machines.
    if (victim->code == (BPF_LD | BPF_ABS) && victim->k < ARGUMENTS) victim->k += ARGUMENTS;
}

// Other calls are allowed. The usual end makes an errno of the accumulator's bits.
static int write_filter(struct sock_filter *code) {
    const struct sock_filter start[] = {
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_ABS, ARGUMENTS),
    }, end[] = {
        BPF_STMT(BPF_ALU | BPF_MUL, 0x9e3779b9),
        BPF_STMT(BPF_ALU | BPF_RSH, 20),
        BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_filter *body = mempcpy(code, start, sizeof start);
    int length = draw(&seed, LONGEST);
    for (int n = 0; n < length; n++) body[n] = instruction(length - n);
    struct sock_filter *last = mempcpy(body + length, end, sizeof end);
    while (!draw(&seed, 3)) damage(body + draw(&seed, last - body));
    return last - code;
}

// The results go to shared memory, since a filter may kill the process.
static void try_filters(char *text, int count) {
    struct sock_filter code[2 * LONGEST];
    while (count--) {
        struct sock_fprog program = {write_filter(code), code};
        text = stpcpy(text, syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) ? "refused " : "installed ");
    }
    for (int call = 0; call < 6; call++) {
        uint64_t arguments[6];
        for (int n = 0; n < 6; n++) arguments[n] = number(), arguments[n] |= (uint64_t)number() << 32;
        long result = syscall(SYS_getppid, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
        text += sprintf(text, "%d ", result < 0 ? errno : result ? -1 : 0);
    }
}

int main(int, char **words) {
    char *text = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    for (long n = 0, count = atol(words[2]); n < count; n++) {
        seed = strtoull(words[1], NULL, 0) * count + n, *text = 0;
        int status = IN_CHILD(try_filters(text, 1 + n % 2));
        dprintf(1, "%s%s\n", text, status == SIGSYS ? "killed" : status ? "failed" : "ended");
    }
    return finish();
}
