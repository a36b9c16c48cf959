// What Linux and the CPU do together for SVE, pointer authentication, branch targets and memory copies.

#include "../linux/check.h"

#include <asm/sigcontext.h>
#include <elf.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <ucontext.h>

__asm__(".arch armv8.8-a+sve2+rng");

#define READ(instruction) ({ uint64_t value_; __asm__ volatile(instruction : "=r"(value_)); value_; })
#define SIGN(pointer, modifier) ({ uint64_t p_ = (pointer); __asm__ volatile("pacia %0, %1" : "+r"(p_) : "r"((uint64_t)(modifier))); p_; })
#define AUTH(pointer, modifier) ({ uint64_t p_ = (pointer); __asm__ volatile("autia %0, %1" : "+r"(p_) : "r"((uint64_t)(modifier))); p_; })
#define GENERIC() READ("pacga %0, xzr, sp")
#define LENGTH() READ("rdvl %0, #1")

static char *page_before_hole(void) {
    char *pages = mmap(NULL, 2 * PAGE, RW, ANONYMOUS, -1, 0);
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    return memset(pages, 7, PAGE);
}

static void *report_length(void *) {
    return (void *)LENGTH();
}

static void lengths(char **argv) {
    pthread_t thread;
    void *inherited;
    CHECK(LENGTH() == 64 && prctl(PR_SVE_GET_VL) == 64);
    FAILS(prctl(PR_SVE_SET_VL, 24), EINVAL);
    CHECK(prctl(PR_SVE_SET_VL, 8192) == 256 && LENGTH() == 256);
    CHECK(prctl(PR_SVE_SET_VL, 48) == 32 && LENGTH() == 32);
    CHECK(!pthread_create(&thread, NULL, report_length, NULL) && !pthread_join(thread, &inherited));
    CHECK(inherited == (void *)32);
    CHECK(IN_CHILD(execl(argv[0], argv[0], "length", NULL)) == EXITED(64));
    CHECK(prctl(PR_SVE_SET_VL, 16 | PR_SVE_SET_VL_ONEXEC) == 16 && LENGTH() == 32);
    CHECK(IN_CHILD(execl(argv[0], argv[0], "length", NULL)) == EXITED(16));
    // A syscall keeps only the V registers.
    uint64_t kept;
    __asm__ volatile("ptrue p1.b\nmov z1.b, #1\nmov x8, %1\nsvc #0\nptrue p0.b\nuaddv d1, p0, z1.b\nfmov %0, d1\n"
                     "incp %0, p1.b" : "=r"(kept) : "i"(SYS_getpid) : "x0", "x8", "v1");
    CHECK(kept == 16);
}

// Checks the last byte of z3, then changes it in the frame and spoils the register itself.
static void edit_frame(int, siginfo_t *, void *frame) {
    mcontext_t *context = &((ucontext_t *)frame)->uc_mcontext;
    struct _aarch64_ctx *head = (void *)context->__reserved;
    while (head->magic != SVE_MAGIC)
        head = head->magic == EXTRA_MAGIC ? (void *)((struct extra_context *)head)->datap : (void *)head + head->size;
    int length = ((struct sve_context *)head)->vl;
    char *last = (char *)head + SVE_SIG_ZREG_OFFSET(length / 16, 3) + length - 1;
    CHECK(length == (int)LENGTH() && *last == 5);
    CHECK((size_t)((char *)context->sp - (char *)frame) <= getauxval(AT_MINSIGSTKSZ));
    *last = 9;
    context->pc += 4;
    __asm__ volatile("mov z3.b, #0\npfalse p2.b");
}

static void frames(void) {
    handle(SIGTRAP, edit_frame, 0);
    for (int length = 32; length <= 256; length *= 2) {
        prctl(PR_SVE_SET_VL, length);
        CHECK(READ("mov z3.b, #5\nptrue p2.b\nbrk #0\nuaddv d3, p2, z3.b\nfmov %0, d3") == 5 * (uint64_t)length + 4);
    }
    prctl(PR_SVE_SET_VL, 64);
}

static void *volatile fault_address;
static volatile uint8_t v0_at_fault;

static void open_page(int, siginfo_t *info, void *frame) {
    v0_at_fault = ((struct fpsimd_context *)((ucontext_t *)frame)->uc_mcontext.__reserved)->vregs[0];
    fault_address = info->si_addr;
    mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, RW);
}

#define LOADED(predicate, load, address) ({ uint64_t sum_, lanes_; \
    __asm__ volatile("setffr\n" predicate "\n" load " z0.b, p0/z, [%2]\nptrue p0.b\nuaddv d0, p0, z0.b\nfmov %0, d0\n" \
                     "rdffr p1.b\ncntp %1, p0, p1.b" : "=&r"(sum_), "=&r"(lanes_) : "r"(address) : "v0", "memory"); \
    sum_ * 1000 + lanes_; })

static void faults(void) {
    char *end = page_before_hole() + PAGE;
    handle(SIGSEGV, open_page, 0);
    CHECK(LOADED("ptrue p0.b, vl5", "ld1b", end - 5) == 35064);
    CHECK(LOADED("ptrue p0.b", "ldff1b", end - 20) == 140020);
    CHECK(LOADED("ptrue p0.b", "ldnf1b", end - 3) == 21003);
    CHECK(LOADED("ptrue p0.b", "ldnf1b", end) == 0);
    CHECK(LOADED("ptrue p1.b\nptrue p2.b, vl8\nnot p0.b, p1/z, p2.b", "ldff1b", end - 20) == 84020);
    CHECK(!fault_address);
    CHECK(LOADED("ptrue p0.b\nmov z0.b, #9", "ld1b", end - 20) == 140064 && fault_address == end);
    CHECK(v0_at_fault == 9);
}

static void return_from_fault(int, siginfo_t *, void *frame) {
    mcontext_t *context = &((ucontext_t *)frame)->uc_mcontext;
    fault_address = (void *)context->pc;
    context->pc = context->regs[30];
}

// A load with no active lane completes even as the last word of a mapping. Only the next fetch faults.
static void inactive_lanes(void) {
    enum { LD1RD = 0x85c0e000, GATHER = 0xc5a0c000 };
    handle(SIGSEGV, return_from_fault, 0);
    for (uint32_t *load = (uint32_t[]){LD1RD, GATHER, 0}; *load; load++) {
        char *page = page_before_hole();
        uint32_t *last = memcpy(page + PAGE - 4, load, 4);
        mprotect(page, PAGE, PROT_READ | PROT_EXEC);
        __asm__ volatile("pfalse p0.b\nblr %0" : : "r"(last) : "x30", "v0");
        CHECK(fault_address == last + 1);
    }
}

static void move(char *to, char *from, uint64_t count) {
    __asm__ volatile("cpyp [%0]!, [%1]!, %2!\ncpym [%0]!, [%1]!, %2!\ncpye [%0]!, [%1]!, %2!"
                     : "+r"(to), "+r"(from), "+r"(count) : : "cc", "memory");
}

// A move goes on rightly after a store to either of two pages has faulted.
static void interrupted_moves(void) {
    char *border = mmap(NULL, 2 * PAGE, RW, ANONYMOUS, -1, 0) + PAGE, expected[128];
    for (int turn = 0; turn < 2 * 2 * 40; turn++) {
        int distance = turn & 1 ? 3 : -3, count = 12 + turn / 4;
        char *to = border - count + 3, *closed = turn & 2 ? border : border - PAGE;
        for (int i = 0; i < 128; i++) border[i - 64] = i;
        memcpy(expected, to + distance, count);
        mprotect(closed, PAGE, PROT_READ);
        move(to, to + distance, count);
        CHECK(!memcmp(to, expected, count) && to[count] == 67);
    }
}

static void copies(void) {
    char *to = page_before_hole() + PAGE - 50, from[100], expected[100];
    for (int i = 0; i < 100; i++) from[i] = expected[i] = i;
    char *target = to, *source = from;
    uint64_t count = 100;
    __asm__ volatile("cpyfp [%0]!, [%1]!, %2!\ncpyfm [%0]!, [%1]!, %2!\ncpyfe [%0]!, [%1]!, %2!"
                     : "+r"(target), "+r"(source), "+r"(count) : : "cc", "memory");
    CHECK(!memcmp(to, from, 100) && count == 0 && fault_address == to + 50);
    move(from + 3, from, 90);
    CHECK(!memcmp(from + 3, expected, 90) && from[93] == 93);
}

static void signatures(void) {
    uint64_t pointer = 0x400000, modifier = 1, generic = GENERIC();
    while (SIGN(pointer, modifier) == pointer) modifier = modifier * 31 + 7;
    uint64_t signed_pointer = SIGN(pointer, modifier);
    CHECK((signed_pointer & ~(0x7ful << 48)) == pointer && AUTH(signed_pointer, modifier) == pointer);
    CHECK(IN_CHILD(CHECK(SIGN(pointer, modifier) == signed_pointer)) == EXITED(0));
    CHECK(IN_CHILD(AUTH(pointer, modifier)) == SIGILL);
    // A kernel's address and a tagged one are valid too. One that is neither half's is not.
    CHECK(AUTH(SIGN(-16ul, modifier), modifier) == -16ul);
    CHECK(AUTH(SIGN(pointer | 0xa5ul << 56, modifier), modifier) == (pointer | 0xa5ul << 56));
    CHECK(IN_CHILD(AUTH(signed_pointer | 1ul << 55, modifier)) == SIGILL);
    CHECK(!prctl(PR_PAC_SET_ENABLED_KEYS, PR_PAC_APIAKEY, 0, 0, 0) && prctl(PR_PAC_GET_ENABLED_KEYS, 0, 0, 0, 0) == 14);
    CHECK(SIGN(pointer, modifier) == pointer && AUTH(signed_pointer, modifier) == signed_pointer);
    CHECK(!prctl(PR_PAC_SET_ENABLED_KEYS, PR_PAC_APIAKEY, PR_PAC_APIAKEY, 0, 0));
    CHECK(!prctl(PR_PAC_RESET_KEYS, PR_PAC_APGAKEY, 0, 0, 0));
    CHECK(GENERIC() != generic && SIGN(pointer, modifier) == signed_pointer);
}

static void landing_pads(void) {
    enum { NOP = 0xd503201f, BTI_C = 0xd503245f, BTI_J = 0xd503249f, BR_X0 = 0xd61f0000, RET = 0xd65f03c0 };
    const uint32_t words[] = {NOP, RET, BTI_C, RET, BTI_J, RET, BTI_C, BR_X0};
    uint32_t *code = memcpy(mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0), words, sizeof words);
    void (*plain)(void) = (void *)code, (*for_calls)(void) = (void *)(code + 2), (*for_jumps)(void) = (void *)(code + 4);
    void (*jump_to)(void (*)(void)) = (void *)(code + 6);
    __builtin___clear_cache(code, code + 8);
    plain();
    CHECK(!mprotect(code, PAGE, PROT_READ | PROT_EXEC | PROT_BTI));
    for_calls();
    jump_to(for_jumps);
    CHECK(IN_CHILD(plain()) == SIGILL);
    CHECK(IN_CHILD(for_jumps()) == SIGILL);
    CHECK(IN_CHILD(jump_to(for_calls)) == SIGILL);
    // A signal handler is entered as if by a call.
    CHECK(IN_CHILD(signal(SIGUSR1, (sighandler_t)for_calls), raise(SIGUSR1)) == EXITED(0));
    CHECK(IN_CHILD(signal(SIGUSR1, (sighandler_t)for_jumps), raise(SIGUSR1)) == SIGILL);
    // A jump from a page that is not guarded may be a tail call.
    __asm__ volatile("adr x30, 1f\nbr %0\n1:" : : "r"(for_calls) : "x30");
}

// Addresses less than a lane apart leave every lane true. QEMU 10.2 makes them all false.
static void conflicts(void) {
    CHECK(READ("mov %0, #3\nwhilewr p0.s, xzr, %0\ncntp %0, p0, p0.s") == 16);
    CHECK(READ("mov %0, #3\nwhilerw p0.s, %0, xzr\ncntp %0, p0, p0.s") == 16);
    CHECK(READ("mov %0, #9\nwhilewr p0.s, xzr, %0\ncntp %0, p0, p0.s") == 2);
}

// Any write to a V register zeroes the rest of its Z register. QEMU 10.2 keeps it after these two.
static void upper_parts(void) {
#define LAST_BYTE_AFTER(write) READ("ptrue p0.b\nmov z3.b, #1\n" write "\nlastb %w0, p0, z3.b")
    CHECK(LAST_BYTE_AFTER("nop") == 1);
    CHECK(LAST_BYTE_AFTER("shll v3.8h, v3.8b, #8") == 0);
    CHECK(LAST_BYTE_AFTER("ld1 {v3.b}[1], [sp]") == 0);
}

// The tracer reads z3 and p2, and changes the last byte of z3.
static void tracing(void) {
    pid_t child = fork();
    if (!child) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        handle(SIGTRAP, edit_frame, 0);
        _exit(READ("mov z3.b, #1\nptrue p2.h\nbrk #0\nptrue p2.b\nuaddv d3, p2, z3.b\nfmov %0, d3"));
    }
    struct { uint32_t size, max_size; uint16_t vl, max_vl, flags, reserved; uint8_t z[32][64], p[17][8], rest[72]; } sve;
    uint64_t masks[2], general[34];
    struct iovec sets[] = {{&sve, sizeof sve}, {masks, sizeof masks}, {general, sizeof general}};
    CHECK(WSTOPSIG(status_of(child)) == SIGTRAP);
    CHECK(!ptrace(PTRACE_GETREGSET, child, NT_ARM_SVE, &sets[0]) && sets[0].iov_len == 2224);
    CHECK(sve.size == 2224 && sve.vl == 64 && sve.max_vl == 256 && sve.flags == 1);
    CHECK(sve.z[3][0] == 1 && sve.z[3][63] == 1 && sve.p[2][7] == 0x55);
    CHECK(!ptrace(PTRACE_GETREGSET, child, NT_ARM_PAC_MASK, &sets[1]) && masks[1] == 0x7ful << 48);
    CHECK(!ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &sets[2]));
    // PSTATE has SSBS, and cannot be given another exception level.
    CHECK((general[33] & 0xfffffff) == 1 << 12);
    general[33] ^= 5;
    FAILS(ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &sets[2]), EINVAL);
    general[33] ^= 5;
    FAILS(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &(struct iovec){general, 12}), EINVAL);
    sve.z[3][0] = 2, sve.z[3][63] = 9, general[32] += 4;
    CHECK(!ptrace(PTRACE_SETREGSET, child, NT_ARM_SVE, &sets[0]));
    CHECK(!ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &sets[2]) && !ptrace(PTRACE_CONT, child, 0, 0));
    CHECK(status_of(child) == EXITED(73));
}

static void scalars(void) {
    static _Alignas(16) char bytes[32];
    CHECK(READ("mrs %0, rndr") != READ("mrs %0, rndr"));
    CHECK(READ("msr dit, #1\nmrs %0, dit") == 1 << 24 && READ("mrs %0, ssbs") == 1 << 12);
    __asm__ volatile("stadd %1, [%0]" : : "r"(bytes + 7), "r"(1ul) : "memory");
    CHECK(bytes[7] == 1);
    CHECK(IN_CHILD(__asm__ volatile("stadd xzr, [%0]" : : "r"(bytes + 9))) == SIGBUS);
}

int main(int argc, char **argv) {
    if (argc > 1) return LENGTH();
    lengths(argv);
    frames();
    faults();
    conflicts();
    upper_parts();
    copies();
    interrupted_moves();
    inactive_lanes();
    signatures();
    landing_pads();
    tracing();
    scalars();
    return finish();
}
