/* Work measured in the thread's own CPU time, so that a loaded machine changes no share. */
#define _GNU_SOURCE
#include <time.h>

/* Keeps a function as it is written: not inlined, cloned or merged. */
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* After a call, keeps it from becoming a jump. */
#define BARRIER() __asm__ volatile("" ::: "memory")

static inline __attribute__((always_inline)) double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Repeats the statement that follows for this many milliseconds. */
#define FOR_MS(ms) for (double end_ = cpu_ms() + (ms); cpu_ms() < end_;)

#define SPIN(ms) FOR_MS(ms) for (volatile int spin_ = 0; spin_ < 20000; spin_++) {}
