/* Usage: steady THREADS SECONDS. Each thread spins under 30 frames, and prints for how many
 * microseconds an interrupt held it up on average. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A shorter pause is no interrupt, and a longer one is another task's turn. */
#define SHORTEST 1.0
#define LONGEST 200.0

static double seconds;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

__attribute__((noipa)) static double mean_pause(int depth) {
    volatile long locals[12] = {0};
    if (depth > 0) return mean_pause(depth - 1) + locals[0];
    double paused = 0, pauses = 0, before = microseconds(), end = before + seconds * 1e6;
    for (double now; (now = microseconds()) < end; before = now)
        if (now - before > SHORTEST && now - before < LONGEST) paused += now - before, pauses++;
    return paused / pauses;
}

static void *work(void *unused) {
    printf("%f\n", mean_pause(24));
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int count = atoi(argv[1]);
    seconds = atof(argv[2]);
    pthread_t threads[count];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
