/* Every way to make a thread or a process. */
#include "step.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void *in_thread(void *unused) {
#ifndef __GLIBC__
    /* With musl a thread cannot end while its parent is stopped in pthread_create. */
    __asm__ volatile("int3");
#endif
    return unused;
}
KEEP int in_clone(void *unused) { return unused != 0; }

int main(void) {
    enum { SIZE = 64 << 10 };
    char *stack = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + SIZE - 4096, 4096, PROT_NONE);
    char *arguments[] = {"true", 0};
    pthread_t thread;
    pid_t child;
    START_STEPPING();
    litter(), pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
    litter(), clone(in_clone, stack + SIZE - 4096, CLONE_VM | SIGCHLD, 0);
    litter();
    if (vfork() == 0) _exit(0);
    if (fork() == 0) _exit(0);
    litter(), posix_spawn(&child, "/bin/true", 0, 0, arguments, arguments + 1);
    while (wait(0) > 0) {}
    _exit(0);
}
