#include <time.h>

/* Burns that much CPU time, nearly all of it on the line where it is used. */
#define SPIN(milliseconds)                                                     \
    for (clock_t end = clock() + (milliseconds) * (CLOCKS_PER_SEC / 1000); clock() < end;) \
        for (volatile int i = 0; i < 300000; i++) {                            \
        }

/* Keeps the call before it from becoming a jump. */
#define NO_TAIL_CALL __asm__ volatile("")

#define NOINLINE __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))
