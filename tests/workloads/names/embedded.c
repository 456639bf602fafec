/* "FILE OFFSET...": loads the ELF files that start at those offsets of a larger one, as Android's
 * loader does from an APK. Then it says "ready", waits for a line, and calls each entry point. */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef void Entry(void);

static Entry *load(int file, long offset) {
    char *base = mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE, file, offset);
    Elf64_Ehdr header = *(Elf64_Ehdr *)base;
    for (int i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr it = ((Elf64_Phdr *)(base + header.e_phoff))[i];
        if (it.p_type == PT_LOAD && it.p_flags & PF_X)
            mmap(base + (it.p_vaddr & -4096), it.p_vaddr % 4096 + it.p_filesz, PROT_READ | PROT_EXEC,
                 MAP_PRIVATE | MAP_FIXED, file, offset + (it.p_offset & -4096));
    }
    return (Entry *)(base + header.e_entry);
}

int main(int argc, char **argv) {
    Entry *entries[argc];
    for (int i = 2; i < argc; i++)
        entries[i] = load(open(argv[1], O_RDONLY), atol(argv[i]));
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 2; i < argc; i++)
        entries[i]();
    return 0;
}
