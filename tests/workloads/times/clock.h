/* Elapsed time, and work that is measured in it. */
#include "../busy.h"

static inline long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

#define WORK(nanoseconds) \
    for (long end_ = now() + (nanoseconds); now() < end_;) for (volatile int i_ = 0; i_ < 200; i_++) {}
