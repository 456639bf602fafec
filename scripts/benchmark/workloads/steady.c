/* Usage: steady THREADS MILLIONS. Each thread does that much work under 30 frames. */
#include <pthread.h>
#include <stdlib.h>

static long steps;

__attribute__((noipa)) static long descend(int depth) {
    volatile long locals[12] = {depth};
    if (depth > 0) return descend(depth - 1) + locals[0];
    unsigned long state = 1;
    for (long step = 0; step < steps; step++) state = state * state + 3;
    return state;
}

static void *work(void *unused) { return (char *)unused + descend(27); }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int count = atoi(argv[1]);
    steps = atol(argv[2]) * 1000000;
    pthread_t *threads = calloc(count, sizeof *threads);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
