// privileged [admin|confined|forged PROGRAM]: starts PROGRAM as user 7, under a filter that makes getppid fail.
// With no arguments, says whether it is under that filter, and what it knows of its privileges.
#include "check.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

static struct sock_filter code[] = {
    BPF_STMT(BPF_LD | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EDOM),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

int main(int count, char **words) {
    if (count == 1) {
        const char *filtered = syscall(SYS_getppid) == -1 && errno == EDOM ? "filtered" : "free";
        return printf("%s, secure %lu, %s\n", filtered, getauxval(AT_SECURE), getenv("DBT_INHERITED_FILTER") ?: "no entry") < 0;
    }
    char entry[128] = "DBT_INHERITED_FILTER=";
    for (int index = 0; index < sizeof code; index++) sprintf(entry + strlen(entry), "%02x", ((unsigned char *)code)[index]);
    int is_forged = !strcmp(words[1], "forged"), is_confined = !strcmp(words[1], "confined");
    if (is_confined) CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!is_forged) CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    // Under no_new_privs an exec is secure only if the ids differ already.
    CHECK(is_confined ? !seteuid(7) : !setuid(7));
    execve(words[2], (char *[]){words[2], NULL}, (char *[]){entry, "A=1", is_forged ? entry : NULL, NULL});
    return 1;
}
