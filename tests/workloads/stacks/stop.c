/* Stops a process, prints its registers and leaves it stopped. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    (void)argc;
    pid_t pid = atoi(argv[1]);
    struct user_regs_struct r;
    if (ptrace(PTRACE_ATTACH, pid, 0, 0) || waitpid(pid, NULL, 0) < 0) return 1;
    if (ptrace(PTRACE_GETREGS, pid, 0, &r) || ptrace(PTRACE_DETACH, pid, 0, SIGSTOP)) return 1;
    printf("%llu %llu %llu %llu %llu %llu %llu %llu %llu %llu %llu\n",
           r.rip, r.rsp, r.rax, r.rbx, r.rbp, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15);
    return 0;
}
