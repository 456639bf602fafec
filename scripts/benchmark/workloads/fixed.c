/* A fixed amount of work: on a stack of so many KiB, or by two threads that take turns. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static int there[2], back[2];

static void work(long steps) {
    for (unsigned long x = 1; steps > 0; steps--) __asm__ volatile("imul %0, %0" : "+r"(x));
}

__attribute__((noinline)) static void descend(long kibibytes) {
    volatile char frame[4096];
    frame[0] = frame[2048] = 0;
    if (kibibytes > 0) descend(kibibytes - 4); else work(1500000000);
    frame[1] = 0;
}

/* Each turn is about 50 microseconds. */
static void *take_turns(void *is_first) {
    char byte = 0;
    for (int turn = 0; turn < 10000; turn++) {
        if (!is_first && read(there[0], &byte, 1) != 1) break;
        work(50000);
        if (write(is_first ? there[1] : back[1], &byte, 1) != 1) break;
        if (is_first && read(back[0], &byte, 1) != 1) break;
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2 || pipe(there) || pipe(back)) return 1;
    if (atol(argv[1])) return descend(atol(argv[1])), 0;
    pthread_t other;
    pthread_create(&other, NULL, take_turns, NULL);
    take_turns(&other);
    return pthread_join(other, NULL);
}
