#include <time.h>

#define NOINLINE __attribute__((noinline))
#define NO_TAIL_CALL __asm__ volatile("")

/* Uses 25 ms of CPU time, nearly all of it in the function that it is written in. */
#define SPIN                                                          \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 40; clock() < end;) \
        for (volatile int i = 0; i < 100000; i++) {                   \
        }
