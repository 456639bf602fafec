/* Causes events in known places and amounts. */
#include "../busy.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile long watched;

KEEP void in_faults(void) {
    char *pages = mmap(NULL, 1000 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 1000 * 4096, MADV_NOHUGEPAGE);
    for (int i = 0; i < 1000; i++) ((volatile char *)pages)[i * 4096] = 1;
}

KEEP void in_writes(void) {
    for (int i = 0; i < 37; i++) watched = i;
}

KEEP void in_calls(void) {
    for (int i = 0; i < 41; i++) syscall(SYS_getppid);
    BARRIER();
}

/* Two instructions a round, one of them a branch. */
KEEP void in_loop(long rounds) {
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

KEEP void in_work(void) { SPIN(100); }

int main(int count, char **arguments) {
    in_faults();
    in_writes();
    in_calls();
    if (count == 1) in_work();
    if (count > 1) in_loop(atol(arguments[1]));
    BARRIER();
}
