// arm64's own: signal frames, fault codes and tagged pointers.
#include "check.h"
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { DATA_ABORT = 0x24, INSTRUCTION_ABORT = 0x20, PC_ALIGNMENT = 0x22, WRITE = 1 << 6 };

static sigjmp_buf escape;
static siginfo_t caught;
static uint64_t pc, esr;

static void record(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    caught = *info, pc = machine->pc, esr = 0;
    for (struct _aarch64_ctx *head = (void *)machine->__reserved; head->magic; head = (void *)head + head->size)
        if (head->magic == ESR_MAGIC) esr = ((struct esr_context *)head)->esr;
    siglongjmp(escape, 1);
}

#define RAISES(statement, signal, code, address) do { \
    caught.si_signo = 0; \
    if (!sigsetjmp(escape, 1)) { statement; } \
    CHECK(caught.si_signo == (signal) && caught.si_code == (code) && caught.si_addr == (void *)(address)); \
} while (0)

static void *tagged(void *pointer) { return (void *)((uintptr_t)pointer | 0x5aUL << 56); }

static void faults(void) {
    char *page = mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0);
    for (int *signal = (int[]){SIGSEGV, SIGBUS, SIGILL, SIGTRAP, 0}; *signal; signal++) handle(*signal, record, 0);
    RAISES(*(volatile char *)BAD_POINTER, SIGSEGV, SEGV_MAPERR, BAD_POINTER);
    CHECK(esr >> 26 == DATA_ABORT && !(esr & WRITE));
    RAISES(*(volatile char *)tagged(page) = 1, SIGSEGV, SEGV_ACCERR, page);
    CHECK(esr >> 26 == DATA_ABORT && esr & WRITE);
    RAISES(*(volatile char *)(1UL << 50), SIGSEGV, SEGV_MAPERR, 1UL << 50);
    RAISES(((void (*)(void))page)(), SIGSEGV, SEGV_ACCERR, page);
    CHECK(esr >> 26 == INSTRUCTION_ABORT && pc == (uintptr_t)page);
    RAISES(((void (*)(void))BAD_POINTER)(), SIGSEGV, SEGV_MAPERR, BAD_POINTER);
    RAISES(((void (*)(void))((char *)faults + 2))(), SIGBUS, BUS_ADRALN, (char *)faults + 2);
    CHECK(esr >> 26 == PC_ALIGNMENT);
    RAISES(asm volatile("ldxr x0, [%0]" : : "r"(page + 15) : "x0"), SIGBUS, BUS_ADRALN, page + 15);
    RAISES(asm volatile("udf #1"), SIGILL, ILL_ILLOPC, pc);
    RAISES(asm volatile("brk #0x6462"), SIGTRAP, TRAP_BRKPT, pc);
}

static void edit(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    struct fpsimd_context *vectors = (void *)machine->__reserved;
    CHECK(vectors->head.magic == FPSIMD_MAGIC && machine->regs[9] == 90 && vectors->vregs[31] == 90);
    CHECK(machine->pstate >> 28 == 6);
    machine->pc += 4, machine->regs[9] = 91, machine->pstate = 8U << 28;
    vectors->vregs[31] = 92, vectors->fpcr = 3 << 22, vectors->fpsr = 1 << 27;
}

static void damage(int signal, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.__reserved[0]++; }

static void handlers_change_the_frame(void) {
    uint64_t general, vector, flags, control, status;
    handle(SIGILL, edit, 0);
    asm volatile("mov x9, #90; fmov d31, x9; cmp x9, #90; udf #0; mov %0, x9; fmov %1, d31\n"
                 "mrs %2, nzcv; mrs %3, fpcr; mrs %4, fpsr; msr fpcr, xzr"
                 : "=r"(general), "=r"(vector), "=r"(flags), "=r"(control), "=r"(status) : : "x9", "v31", "cc");
    CHECK(general == 91 && vector == 92 && flags == 8U << 28 && control == 3 << 22 && status == 1 << 27);
    CHECK(IN_CHILD(signal(SIGSEGV, SIG_DFL), handle(SIGUSR1, damage, 0), raise(SIGUSR1)) == SIGSEGV);
}

static void (*spoil)(mcontext_t *);
static uint64_t spoiled_sp;

static void spoil_frame(int signal, siginfo_t *info, void *context) {
    spoil(&((ucontext_t *)context)->uc_mcontext);
    spoiled_sp = ((ucontext_t *)context)->uc_mcontext.sp;
}

static struct _aarch64_ctx *after_vectors(mcontext_t *machine) {
    return (void *)machine->__reserved + sizeof(struct fpsimd_context);
}

static void privileged(mcontext_t *machine) { machine->pstate |= 5; }
static void no_records(mcontext_t *machine) { memset(machine->__reserved, 0, 16); }
static void too_long(mcontext_t *machine) { *after_vectors(machine) = (struct _aarch64_ctx){ESR_MAGIC, 4096}; }

static void extra_space(mcontext_t *machine) {
    struct extra_context *extra = memset(after_vectors(machine), 0, 128);
    *extra = (struct extra_context){{EXTRA_MAGIC, sizeof *extra}, (uintptr_t)(extra + 1) + 16, 16};
}

static void distant_extra_space(mcontext_t *machine) {
    extra_space(machine);
    ((struct extra_context *)after_vectors(machine))->datap += 16;
}

static void refused_frames(void) {
    void (*faults[])(mcontext_t *) = {privileged, no_records, too_long, distant_extra_space};
    handle(SIGUSR1, spoil_frame, 0);
    for (volatile int n = 0; n < 4; n++) RAISES((spoil = faults[n], raise(SIGUSR1)), SIGSEGV, SEGV_ACCERR, spoiled_sp);
    CHECK(IN_CHILD(signal(SIGSEGV, SIG_DFL), spoil = extra_space, raise(SIGUSR1)) == 0);
}

static void tags_in_syscalls(void) {
    int ends[2];
    char text[4] = "abc", copy[4] = "";
    struct iovec vector = {tagged(copy), 4};
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && prctl(PR_GET_TAGGED_ADDR_CTRL, 0, 0, 0, 0) == 0);
    FAILS(write(ends[0], tagged(text), 4), EFAULT);
    CHECK(!munmap(tagged(mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0)), PAGE));
    CHECK(!prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0) && !access(tagged("/"), F_OK));
    CHECK(write(ends[0], tagged(text), 4) == 4 && readv(ends[1], tagged(&vector), 1) == 4 && !strcmp(copy, "abc"));
    struct msghdr message = {.msg_iov = tagged(&vector), .msg_iovlen = 1};
    CHECK(sendmsg(ends[0], &message, 0) == 4 && recvmsg(ends[1], tagged(&message), 0) == 4 && message.msg_iov == tagged(&vector));
}

int main(void) {
    faults();
    handlers_change_the_frame();
    refused_frames();
    tags_in_syscalls();
    return finish();
}
