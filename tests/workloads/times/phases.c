/* `phases MICROSECONDS ROUNDS`: one thread works, then two, then both sleep. It prints the elapsed
   nanoseconds of the work. Each thread has a CPU of its own. */
#include "clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long length, rounds, (*spans)[2][2];
static pthread_barrier_t barrier;
static cpu_set_t allowed;

KEEP void serial(void) { WORK(length); }
KEEP void parallel(void) { WORK(length); }

static void take_cpu(int skipped) {
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || skipped--) cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void share_work(long span[2]) {
    pthread_barrier_wait(&barrier);
    span[0] = now();
    parallel();
    span[1] = now();
    pthread_barrier_wait(&barrier);
}

static void *helper(void *unused) {
    take_cpu(1);
    for (long round = 0; round < rounds; round++) share_work(spans[round][1]);
    return unused;
}

int main(int count, char **words) {
    length = 1000 * atol(words[1]), rounds = atol(words[2]);
    spans = calloc(rounds, sizeof *spans);
    sched_getaffinity(0, sizeof allowed, &allowed);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread;
    pthread_create(&thread, NULL, helper, NULL);
    take_cpu(0);
    long alone = 0, together = 0;
    for (long round = 0; round < rounds; round++) {
        alone -= now();
        serial();
        alone += now();
        share_work(spans[round][0]);
        usleep(length / 2000);
    }
    pthread_join(thread, NULL);
    for (long round = 0; round < rounds; round++) {
        long *a = spans[round][0], *b = spans[round][1];
        long overlap = (a[1] < b[1] ? a[1] : b[1]) - (a[0] > b[0] ? a[0] : b[0]);
        together += a[1] - a[0] + b[1] - b[0] - (overlap > 0 ? overlap : 0);
    }
    printf("serial %ld\nparallel %ld\n", alone, together);
}
