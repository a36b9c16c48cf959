// frames SEED COUNT: returns from signals that never came, through random frames. One that is well formed must load every
// register, one with a planted defect must raise SIGSEGV, and one with random damage may do either.
#include "linux/check.h"
#include "random.h"
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <ucontext.h>

enum { ROOM = 512 << 10, MOST_RECORDS = 12, END_BYTES = 16, NZCV_SHIFT = 28, ROUNDING_MODE = 3 << 22 };

enum defect {
    NO_FPSIMD, TWO_FPSIMD, LONG_FPSIMD, UNKNOWN_MAGIC, EMPTY_RECORD, UNALIGNED_RECORD, RECORD_PAST_END, END_WITH_SIZE,
    TWO_SVE, OTHER_LENGTH, SHORT_SVE, STREAMING_SVE,
    TWO_EXTRA, SHORT_EXTRA, EXTRA_NOT_LAST, EXTRA_ELSEWHERE, UNALIGNED_EXTRA, HUGE_EXTRA, CRAMPED_EXTRA,
    PRIVILEGED, UNALIGNED_FRAME, UNMAPPED_END,
    NONE, RANDOM_DAMAGE, WILD_PC,
};

struct frame {
    siginfo_t info;
    ucontext_t context;
};

static uint64_t seed;
static int vector_bytes, defect, caught;
static stack_t alternate;
static sigjmp_buf escape;
static struct frame *frame;
static struct fpsimd_context *fpsimd;
static struct sve_context *sve;
static struct _aarch64_ctx *heads[MOST_RECORDS];
static int head_count;
static char *next;

extern const char landing[];
__asm__(".text; landing: brk #0");

static void fill(void *start, size_t bytes) {
    for (size_t n = 0; n < bytes / 8; n++) ((uint64_t *)start)[n] = draw(&seed, -1);
}

// Appends a record with random contents. It takes up `bytes` even if its head says less.
static void *add(uint32_t magic, uint32_t size, size_t bytes) {
    struct _aarch64_ctx *head = heads[head_count++] = (void *)next;
    fill(next, bytes), next += bytes;
    *head = (struct _aarch64_ctx){magic, size};
    return head;
}

static void *add_whole(uint32_t magic, size_t bytes) { return add(magic, bytes, bytes); }

// A CPU without SVE must refuse even the shortest length.
static size_t full_sve_bytes(void) { return (SVE_SIG_CONTEXT_SIZE(vector_bytes / 16 ?: 1) + 15) & -16; }

static void add_sve(size_t bytes) {
    sve = add_whole(SVE_MAGIC, bytes);
    // The flags follow the length.
    memcpy(&sve->vl, (uint16_t[]){vector_bytes + 16 * (defect == OTHER_LENGTH), defect == STREAMING_SVE}, 4);
}

static struct extra_context *add_extra(void) {
    size_t bytes = defect == SHORT_EXTRA ? 16 : sizeof(struct extra_context) + 16 * draw(&seed, 2);
    struct extra_context *extra = add_whole(EXTRA_MAGIC, bytes);
    add(defect == EXTRA_NOT_LAST ? ESR_MAGIC : 0, defect == EXTRA_NOT_LAST ? 16 : 0, END_BYTES);
    if (defect != SHORT_EXTRA) extra->datap = (uintptr_t)next + 16 * (defect == EXTRA_ELSEWHERE), extra->size = 64 << 10;
    return extra;
}

static void add_filler(void) {
    if (defect == UNKNOWN_MAGIC) add_whole(1 + draw(&seed, 1 << 30), 16);
    else if (defect == EMPTY_RECORD) add(ESR_MAGIC, 0, 16);
    else if (defect == UNALIGNED_RECORD) add_whole(ESR_MAGIC, 24);
    else if (defect == RECORD_PAST_END) add(ESR_MAGIC, -16 << draw(&seed, 12), 16);
    else if (defect == TWO_FPSIMD) add_whole(FPSIMD_MAGIC, sizeof *fpsimd);
    else if (defect == TWO_SVE) add_sve(sizeof *sve);
    else if (draw(&seed, 2)) add_whole(ESR_MAGIC, 16 << draw(&seed, 4));
}

// The records come in any order, and the extra space starts anywhere before one that could not fit without it.
static void add_records(void) {
    int needs_sve = defect >= TWO_SVE && defect <= STREAMING_SVE, needs_extra = defect >= TWO_EXTRA && defect <= CRAMPED_EXTRA;
    size_t sve_bytes = defect == SHORT_SVE ? full_sve_bytes() - 16 : draw(&seed, 4) ? full_sve_bytes() + 16 * draw(&seed, 2) : sizeof *sve;
    int has_sve = needs_sve || (vector_bytes && draw(&seed, 4)), first = draw(&seed, 3), step = 1 + draw(&seed, 2);
    int extra_place = draw(&seed, needs_extra ? 3 : 6);
    struct extra_context *extra = NULL;
    for (int place = 0; place < 3; place++) {
        int kind = (first + place * step) % 3;
        if (!extra && (place == extra_place || (kind == 0 && has_sve && sve_bytes > 2500))) extra = add_extra();
        if (kind == 0 && has_sve) add_sve(sve_bytes);
        if (kind == 1 && defect != NO_FPSIMD) fpsimd = add_whole(FPSIMD_MAGIC, sizeof *fpsimd + 16 * (defect == LONG_FPSIMD));
        if (kind == 2) add_filler();
    }
    if (defect == TWO_EXTRA) add_extra();
    add(0, 16 * (defect == END_WITH_SIZE), END_BYTES);
    if (!extra || defect == SHORT_EXTRA || defect == TWO_EXTRA) return;
    extra->size = next - (char *)extra->datap + 16 * draw(&seed, 2);
    if (defect == UNALIGNED_EXTRA) extra->size += 8;
    if (defect == HUGE_EXTRA) extra->size = 256u << (10 + draw(&seed, 14));
    if (defect == CRAMPED_EXTRA) extra->size = next - (char *)extra->datap - END_BYTES;
}

static void write_frame(char *start) {
    frame = (void *)start, fpsimd = NULL, sve = NULL, head_count = 0;
    mcontext_t *machine = &frame->context.uc_mcontext;
    fill(frame, (char *)machine->__reserved - start), next = (char *)machine->__reserved;
    frame->context.uc_stack = alternate;
    sigdelset(&frame->context.uc_sigmask, SIGSEGV), sigdelset(&frame->context.uc_sigmask, SIGTRAP);
    sigdelset(&frame->context.uc_sigmask, SIGBUS);
    machine->sp = (uintptr_t)start & -16;
    machine->pc = defect == WILD_PC ? machine->pc | 1ul << 47 : (uintptr_t)landing;
    machine->pstate = draw(&seed, 16) << NZCV_SHIFT | (defect == PRIVILEGED ? 4 << draw(&seed, 3) : 0);
    add_records();
    for (int times = defect == RANDOM_DAMAGE ? 1 + draw(&seed, 3) : 0; times--;) {
        uint32_t *word = (uint32_t *)heads[draw(&seed, head_count)] + draw(&seed, 5), magic = heads[draw(&seed, head_count)]->magic;
        uint32_t values[] = {*word ^ 1 << draw(&seed, 32), *word + 16 * draw(&seed, 9) - 64, magic, 0, -16};
        *word = values[draw(&seed, 5)];
    }
}

static void *find_record(mcontext_t *machine, uint32_t magic) {
    struct _aarch64_ctx *head = (void *)machine->__reserved;
    while (head->magic && head->magic != magic)
        head = head->magic == EXTRA_MAGIC ? (void *)((struct extra_context *)head)->datap : (char *)head + head->size;
    return head->magic ? head : NULL;
}

// Past its V register, each Z register is as the record had it, or zero. So are the predicates.
static void check_scalable(const char *now) {
    static const char zeros[16 << 10];
    const char *given = sve && sve->head.size > sizeof *sve ? (char *)sve : zeros;
    int granules = vector_bytes / 16;
    size_t predicates = SVE_SIG_PREGS_OFFSET(granules), end = SVE_SIG_CONTEXT_SIZE(granules);
    if (((struct sve_context *)now)->head.size == sizeof *sve) now = zeros;
    for (int n = 0; n < 32; n++) {
        size_t upper = SVE_SIG_ZREG_OFFSET(granules, n) + 16;
        CHECK(!memcmp(now + upper, given + upper, vector_bytes - 16));
    }
    CHECK(!memcmp(now + predicates, given + predicates, end - predicates));
}

static void on_signal(int signal, siginfo_t *, void *context) {
    mcontext_t *now = &((ucontext_t *)context)->uc_mcontext, *given = &frame->context.uc_mcontext;
    if ((caught = signal) == SIGTRAP) {
        CHECK(!memcmp(now->regs, given->regs, sizeof now->regs) && now->sp == given->sp);
        CHECK(now->pstate >> NZCV_SHIFT == given->pstate >> NZCV_SHIFT);
    }
    if (signal == SIGTRAP && defect == NONE) {
        struct fpsimd_context *vectors = find_record(now, FPSIMD_MAGIC);
        CHECK(!memcmp(vectors->vregs, fpsimd->vregs, sizeof fpsimd->vregs) && !((vectors->fpcr ^ fpsimd->fpcr) & ROUNDING_MODE));
        if (vector_bytes) check_scalable(find_record(now, SVE_MAGIC));
    }
    siglongjmp(escape, 1);
}

static void return_through_frame(void) {
    if (!sigsetjmp(escape, 1)) __asm__ volatile("mov sp, %0; mov x8, %1; svc #0" ::"r"(frame), "i"(SYS_rt_sigreturn) : "x8", "memory");
    __asm__ volatile("msr fpcr, xzr");
}

int main(int, char **words) {
    char *room = mmap(NULL, 2 * ROOM, RW, ANONYMOUS, -1, 0);
    alternate = (stack_t){malloc(ROOM), 0, ROOM};
    CHECK(!mprotect(room + ROOM, ROOM, PROT_NONE) && !sigaltstack(&alternate, NULL));
    handle(SIGSEGV, on_signal, SA_ONSTACK), handle(SIGBUS, on_signal, SA_ONSTACK), handle(SIGTRAP, on_signal, SA_ONSTACK);
    long accepted = 0, count = atol(words[2]);
    for (long n = 0; n < count && !failures; n++) {
        seed = strtoull(words[1], NULL, 0) * count + n;
        if (getauxval(AT_HWCAP) & HWCAP_SVE) vector_bytes = prctl(PR_SVE_SET_VL, 16 << draw(&seed, 5));
        defect = n % 2 ? draw(&seed, NONE) : NONE + draw(&seed, 3);
        uint64_t start = seed;
        write_frame(room + 8 * (defect == UNALIGNED_FRAME));
        if (defect == UNMAPPED_END) {
            // The same frame again, placed so that the last part of it can be made unreadable.
            size_t cut = 16 * (1 + draw(&seed, (next - room) / 16 - 1)), kept = next - room - cut;
            mprotect(room + ROOM, ROOM, RW), seed = start, write_frame(room + ROOM - kept), mprotect(room + ROOM, ROOM, PROT_NONE);
        }
        return_through_frame();
        accepted += caught == SIGTRAP;
        if (defect == NONE) CHECK(caught == SIGTRAP);
        else if (defect == WILD_PC) CHECK(caught == SIGSEGV || caught == SIGBUS);
        else if (defect != RANDOM_DAMAGE) CHECK(caught == SIGSEGV);
        if (failures) dprintf(1, "case %ld, defect %d, signal %d\n", n, defect, caught);
    }
    dprintf(1, "frames accepted: %ld\nframes refused: %ld\n", accepted, count - accepted);
    return finish();
}
