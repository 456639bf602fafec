/* Gives a profiler ever more to remember: endless stacks|code|addresses|processes SECONDS */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void spin(int rounds) {
    for (volatile int round = 0; round < rounds; round++) {
    }
}

static void descend(int depth);

__attribute__((noipa)) static void left(int depth) {
    descend(depth);
    spin(0);
}

__attribute__((noipa)) static void right(int depth) {
    descend(depth);
    spin(0);
}

static void descend(int depth) { depth ? (random() & 1 ? left : right)(depth - 1) : spin(20000); }

/* Each piece has a new name, and the address of an earlier one unless the page `moves` on. */
static void generate(long number, int moves) {
    static FILE *map;
    static char *code = (char *)(1L << 40);
    if (!map) {
        char path[64];
        sprintf(path, "/tmp/perf-%d.map", getpid());
        map = fopen(path, "w");
    }
    if (number == 0 || (moves && number % 256 == 0)) {
        munmap(code, 4096);
        code = mmap(code + 8192, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    char *piece = code + number % 256 * 16;
    /* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
    memcpy(piece, "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3", 11);
    fprintf(map, "%lx 10 compiled_%ld\n", (long)piece, number);
    fflush(map);
    ((void (*)(long))piece)(100000);
}

int main(int count, char **words) {
    time_t end = time(NULL) + atoi(words[count - 1]);
    for (long number = 0; time(NULL) < end; number++) {
        if (!strcmp(words[1], "stacks")) {
            descend(100);
        } else if (!strcmp(words[1], "code")) {
            generate(number, 0);
        } else if (!strcmp(words[1], "addresses")) {
            generate(number, 1);
        } else if (fork() == 0) {
            spin(100000);
            _exit(0);
        } else {
            wait(NULL);
        }
    }
}
