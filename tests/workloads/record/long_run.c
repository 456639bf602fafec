/* Does what each line of its input says, and then answers with a line. Page faults can be counted
   exactly. */
#include "../busy.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile char *page;

#define FAULT() (madvise((void *)page, 4096, MADV_DONTNEED), *page = 1)

KEEP void early(int count) { while (count--) FAULT(), usleep(500); }
KEEP void late(int count) { while (count--) FAULT(), usleep(500); }
KEEP void request(int ms) { usleep(1000 * ms); BARRIER(); }

/* Each fault is at the end of a random path of calls. */
KEEP void leaf(void) { FAULT(); }
static void branch(int depth);
KEEP void left(int depth) { branch(depth); BARRIER(); }
KEEP void right(int depth) { branch(depth); BARRIER(); }
static inline __attribute__((always_inline)) void branch(int depth) {
    static unsigned long state = 88172645463325252;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    if (!depth) leaf();
    else (state & 1 ? left : right)(depth - 1);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3", 11);
    char step[32], map[64];
    int wakeup[2];
    sprintf(map, "/tmp/perf-%d.map", getpid());
    puts(map);
    for (int number; scanf("%31s %d", step, &number) == 2; puts("done")) {
        if (!strcmp(step, "early")) early(number);
        if (!strcmp(step, "late")) late(number);
        if (!strcmp(step, "request")) request(number);
        if (!strcmp(step, "branch")) while (number--) left(100);
        if (!strcmp(step, "generated")) FOR_MS(number) ((void (*)(long))code)(1000000);
        /* The child does nothing until it is woken, and then runs the generated code. */
        if (!strcmp(step, "fork") && !pipe(wakeup) && !fork()) {
            if (read(wakeup[0], step, 1)) FOR_MS(number) ((void (*)(long))code)(1000000);
            _exit(0);
        }
        if (!strcmp(step, "wake") && write(wakeup[1], "", 1)) wait(NULL);
        if (!strcmp(step, "describe")) {
            FILE *file = fopen(map, "a");
            fprintf(file, "%lx 40 tenant_%d\n", (long)code, number);
            fclose(file);
        }
    }
}
