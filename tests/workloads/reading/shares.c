/* Spends its time in plain, recursive and mutually recursive calls, and prints how much CPU time
 * each took, in lines of `function nanoseconds`. */
#include <stdio.h>
#include <time.h>

#define FRAME __attribute__((noipa))

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void stir(unsigned long i) {
    sink = sink * 31 + i;
}

FRAME static void spin(unsigned long turns) {
    for (unsigned long i = 0; i < turns; i++)
        stir(i);
}

/* The additions to `sink` keep the calls before them from becoming jumps. */
FRAME static void plain(unsigned long turns) {
    spin(5 * turns);
    sink += 1;
}

FRAME static void recurse(int depth, unsigned long turns) {
    if (depth > 0)
        recurse(depth - 1, turns);
    spin(turns / 2);
    sink += 2;
}

FRAME static void pong(int depth, unsigned long turns);

FRAME static void ping(int depth, unsigned long turns) {
    pong(depth, turns);
    sink += 3;
}

FRAME static void pong(int depth, unsigned long turns) {
    if (depth > 0)
        ping(depth - 1, turns);
    spin(turns / 2);
    sink += 4;
}

static long cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(void) {
    long in_plain = 0, in_recurse = 0, in_ping = 0;
    /* Short rounds share out any disturbance, and uneven ones never keep step with the sampler. */
    for (unsigned long round = 0; cpu_time() < 600000000L; round++) {
        unsigned long turns = 200000 + round * 7919 % 200000;
        long start = cpu_time();
        plain(turns);
        long second = cpu_time();
        recurse(5, turns);
        long third = cpu_time();
        ping(3, turns);
        in_plain += second - start;
        in_recurse += third - second;
        in_ping += cpu_time() - third;
    }
    printf("plain %ld\nrecurse %ld\nping %ld\npong %ld\n", in_plain, in_recurse, in_ping, in_ping);
    printf("main %ld\n", in_plain + in_recurse + in_ping);
    return 0;
}
