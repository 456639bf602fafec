/* Moves the code of whichever file has work to "anonymous" memory or a "memfd", at the same address,
 * as programs do that want it on huge pages. Then it says "ready", waits for a line, and calls work. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *start, *end;

static int find_text(struct dl_phdr_info *file, size_t size, void *inside) {
    for (const ElfW(Phdr) *it = file->dlpi_phdr; it < file->dlpi_phdr + file->dlpi_phnum; it++) {
        uintptr_t from = file->dlpi_addr + it->p_vaddr, to = from + it->p_memsz;
        if (it->p_type == PT_LOAD && from <= (uintptr_t)inside && (uintptr_t)inside < to)
            start = (char *)(from & -4096), end = (char *)((to + 4095) & -4096);
    }
    return 0;
}

int main(int argc, char **argv) {
    void (*work)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "work");
    dl_iterate_phdr(find_text, (void *)work);
    size_t size = end - start;
    int file = strcmp(argv[argc - 1], "memfd") ? -1 : memfd_create("text", 0);
    if (file >= 0 && ftruncate(file, size))
        return 1;
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, flags, file, 0);
    memcpy(copy, start, size);
    /* The kernel reports the mprotect, and not the mremap. */
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start ||
        mprotect(start, size, PROT_READ | PROT_EXEC))
        return 1;
    puts("ready");
    fflush(stdout);
    getchar();
    work();
    return 0;
}
