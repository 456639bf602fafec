// Single-steps a program, and prints the address of each instruction that it runs.
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0) execv(argv[1], argv + 1);
        _exit(1);
    }
    int status = 1;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        struct user_regs_struct registers;
        ptrace(PTRACE_GETREGS, child, 0, &registers);
        printf("%llx\n", registers.rip);
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }
    return status != 0;
}
