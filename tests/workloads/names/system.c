/* Spends its time in the C library, the vDSO and the kernel. */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REPEAT                                                           \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;) \
        for (int i = 0; i < 1000; i++)

int main(void) {
    static char buffer[1 << 16];
    struct timespec now;
    int zero = open("/dev/zero", O_RDONLY);
    REPEAT {
        void *volatile block = malloc(5000);
        free(block);
    }
    REPEAT clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    REPEAT if (read(zero, buffer, sizeof buffer) < 0) return 1;
    return 0;
}
