// However code goes round, a signal gets in, and dbt needs no signal of its own for that.
#include "stress/jit.h"
#include <sys/ptrace.h>
#include <sys/time.h>

asm(".pushsection .text\n"
    "direct: b direct\n"
    "indirect: adr x1, indirect\n br x1\n"
    "returning: adr x30, returning\n ret\n"
    "calling: bl calling\n"
    "two_blocks: cbz xzr, 1f\n nop\n 1: cbz xzr, two_blocks\n"
    ".popsection");
void direct(void), indirect(void), returning(void), calling(void), two_blocks(void);

static sigjmp_buf escape;
static volatile int is_done;

static void ring(int signal, siginfo_t *info, void *context) { siglongjmp(escape, 1); }

static void *spin_in(void *code) {
    sigprocmask(SIG_BLOCK, only(SIGALRM), NULL);
    while (!is_done) ((void (*)(void))code)();
    return NULL;
}

static void go_round(void) {
    void (*cycles[])(void) = {direct, indirect, returning, calling, two_blocks};
    handle(SIGALRM, ring, 0);
    for (volatile size_t n = 0; n < sizeof cycles / sizeof *cycles; n++) {
        if (sigsetjmp(escape, 1)) continue;
        ualarm(20000, 0), cycles[n]();
    }

    // Code that changes under another thread stops that thread.
    pthread_t thread;
    uint32_t *code = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
    memcpy(code, (uint32_t[]){move_immediate(1, 9999), 0xf1000421, branch_if_not_equal(-1), RET}, 16);
    publish(code, 4);
    pthread_create(&thread, NULL, spin_in, code);
    for (int n = 0; n < 20; n++) usleep(1000), *code = move_immediate(1, 9000 + n), publish(code, 1);
    is_done = 1;
    pthread_join(thread, NULL);
}

int main(void) {
    pid_t child = fork();
    if (!child) {
        CHECK(!ptrace(PTRACE_TRACEME, 0, 0, 0));
        go_round();
        _exit(failures != 0);
    }
    int status;
    while (WIFSTOPPED(status = status_of(child))) {
        CHECK(WSTOPSIG(status) == SIGALRM);
        ptrace(PTRACE_CONT, child, 0, WSTOPSIG(status));
    }
    CHECK(status == 0);
    return finish();
}
