/* Loads the library that is named from a memfd, and calls work in it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

int main(int argc, char **argv) {
    int memory = memfd_create("library", 0);
    if (argc < 2 || sendfile(memory, open(argv[1], O_RDONLY), NULL, 1 << 30) < 0)
        return 1;
    char path[64];
    sprintf(path, "/proc/self/fd/%d", memory);
    void (*work)(void) = (void (*)(void))dlsym(dlopen(path, RTLD_NOW), "work");
    puts("ready");
    fflush(stdout);
    getchar();
    work();
    return 0;
}
