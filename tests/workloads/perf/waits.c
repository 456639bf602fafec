/* Waits in known places, and prints how long each took by its own clocks. Starts at a line of
   input if it is given an argument. */
#include "../busy.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static double wall_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Prints the time for which the call had no CPU. */
#define TIMED(function)                                                   \
    do {                                                                  \
        double start = wall_ms() - cpu_ms();                              \
        function();                                                       \
        printf("%s %f\n", #function, wall_ms() - cpu_ms() - start);       \
    } while (0)

KEEP void in_sleep(void) {
    for (int i = 0; i < 3; i++) usleep(100000);
    BARRIER();
}

KEEP void in_lock(void) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    BARRIER();
}

KEEP void in_fsync(void) {
    static char block[1 << 20];
    int file = open("synced", O_CREAT | O_WRONLY, 0600);
    for (int i = 0; i < 20; i++)
        if (write(file, block, sizeof block) < 0 || fsync(file) < 0) abort();
    unlink("synced");
}

/* Far more stack than the first read of it takes. */
KEEP void far_down(int depth) {
    volatile char frame[1024];
    memset((char *)frame, depth, sizeof frame);
    if (depth > 0) far_down(depth - 1);
    else pause();
    BARRIER();
}

KEEP void *asleep(void *unused) {
    far_down(100);
    return unused;
}

KEEP void *contender(void *unused) {
    TIMED(in_lock);
    return unused;
}

KEEP void in_work(void) { SPIN(100); }

int main(int count, char **arguments) {
    pthread_t sleeper, other;
    pthread_create(&sleeper, NULL, asleep, NULL);
    if (count > 1) {
        printf("%s\n", arguments[1]);
        fflush(stdout);
        getchar();
    }
    pthread_mutex_lock(&mutex);
    pthread_create(&other, NULL, contender, NULL);
    TIMED(in_sleep);
    pthread_mutex_unlock(&mutex);
    pthread_join(other, NULL);
    TIMED(in_fsync);
    in_work();
}
