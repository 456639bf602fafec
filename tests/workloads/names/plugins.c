/* Says "ready" before each line of its input, loads the library of that name, calls work in it, and
 * closes it. For the line "generate", it puts a loop of its own where work was, and runs that. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

/* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

NOINLINE void generate(void *at) {
    void *page = (void *)((uintptr_t)at & ~4095ul);
    mmap(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(at, LOOP, sizeof LOOP);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
        ((void (*)(long))at)(300000);
}

int main(void) {
    void *work = NULL;
    for (char line[4096]; puts("ready"), fflush(stdout), scanf("%4095s", line) == 1;) {
        if (!strcmp(line, "generate")) {
            generate(work);
            continue;
        }
        void *library = dlopen(line, RTLD_NOW);
        work = dlsym(library, "work");
        ((void (*)(void))work)();
        dlclose(library);
    }
    return 0;
}
