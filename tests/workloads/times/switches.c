/* Two threads on one CPU take turns for a second, and then one works alone. It prints the switches in
   that second, and its CPU time in nanoseconds. */
#include "clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static int there[2], back[2];

static void *answer(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) write(back[1], &byte, 1);
    return unused;
}

KEEP void afterwards(void) { FOR_MS(600) WORK(1000000); }

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pipe(there), pipe(back);
    pthread_create(&(pthread_t){0}, NULL, answer, NULL);
    long switches = 0;
    for (long end = now() + 1000000000; now() < end; switches += 2) {
        write(there[1], "", 1);
        read(back[0], &(char){0}, 1);
    }
    afterwards();
    printf("rate %ld\ntotal %ld\n", switches, clock() * (1000000000 / CLOCKS_PER_SEC));
}
