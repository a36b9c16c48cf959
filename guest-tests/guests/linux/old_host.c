// old_host ERRNO COMMAND...: runs a command where what Linux gained after 5.0 fails with that errno, as do the older
// calls that container filters have lacked. This program is built for the host.
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN_IF(test, value, action) BPF_JUMP(BPF_JMP | (test), value, 0, 1), BPF_STMT(BPF_RET, action)

int main(int count, char **words) {
    unsigned refusal = SECCOMP_RET_ERRNO | atoi(words[1]);
    struct sock_filter code[] = {
        LOAD(nr),
        RETURN_IF(BPF_JGE, SYS_pidfd_send_signal, refusal),
        RETURN_IF(BPF_JEQ, SYS_statx, refusal),
        RETURN_IF(BPF_JEQ, SYS_rseq, refusal),
        RETURN_IF(BPF_JEQ, SYS_membarrier, refusal),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_madvise, 0, 3),
        LOAD(args[2]),
        RETURN_IF(BPF_JGT, MADV_PAGEOUT, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof code / sizeof *code, code}));
    if (!failures) CHECK(!execvp(words[2], words + 2));
    return 1;
}
