/* `switching sleeps|turns|pinned|calls` prints the CPU time of one of these, in microseconds. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 60000 };

static int there[2], back[2];
static volatile long sink;

__attribute__((noinline)) void timed(void) { sink++; }

static void *answer(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) write(back[1], &byte, 1);
    return unused;
}

int main(int count, char **arguments) {
    const char *mode = arguments[count - 1];
    int sleeps = !strcmp(mode, "sleeps"), is_pinned = !strcmp(mode, "pinned");
    int turns = is_pinned || !strcmp(mode, "turns");
    if (is_pinned) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
    }
    if (turns) {
        pipe(there), pipe(back);
        pthread_create(&(pthread_t){0}, NULL, answer, NULL);
    }
    clock_t start = clock();
    for (int round = 0; round < ROUNDS; round++) {
        if (sleeps) usleep(20);
        else if (turns) write(there[1], "", 1), read(back[0], &(char){0}, 1);
        else timed();
    }
    printf("%f\n", (clock() - start) * 1e6 / CLOCKS_PER_SEC / ROUNDS / (1 + turns));
}
