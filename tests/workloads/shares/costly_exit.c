/* A child prints its pid, waits for a line, works, and exits with much memory mapped. Its parent waits
   for it at once, and prints the child's CPU time since that line, and the part that the exit took. */
#include "../busy.h"
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 32 << 20, MAPPINGS = 500 };

static double ms(struct timeval time) { return time.tv_sec * 1e3 + time.tv_usec / 1e3; }

int main(void) {
    double *times = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        int file = memfd_create("pages", 0);
        if (ftruncate(file, SIZE)) return 1;
        for (int i = 0; i < MAPPINGS; i++) mmap(NULL, SIZE, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
        printf("%d\n", getpid());
        fflush(stdout);
        getchar();
        times[0] = cpu_ms();
        while ((times[1] = cpu_ms()) < times[0] + 50) {}
        _exit(0);
    }
    struct rusage used;
    wait3(NULL, 0, &used);
    double end = ms(used.ru_utime) + ms(used.ru_stime);
    printf("total %f\nexit %f\n", end - times[0], end - times[1]);
}
