/* Calls work in library.c. Given an argument, it says "ready" and waits for a line first. */
#include <stdio.h>
#include <unistd.h>

void work(void);

int main(int argc, char **argv) {
    if (argc > 1 && argv[1]) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    work();
    _exit(0);
}
