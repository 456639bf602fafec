/* A JIT compiler in miniature. It prints its pid, waits for a line, and runs a loop that it calls
 * `first`. It describes that in a perf map beforehand ("map") or as it exits ("late"), or in a
 * jitdump ("dump"), and then goes on to run `second` from the same address. With "turns"
 * the two alternate in a perf map, and with "fork" a child replaces `first`, which the parent then
 * replaces with `third`. Any other argument leaves the loop undescribed. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static void *code;
static FILE *out;

static void put32(uint32_t value) { fwrite(&value, sizeof value, 1, out); }
static void put64(uint64_t value) { fwrite(&value, sizeof value, 1, out); }

static void put_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    put64(now.tv_sec * 1000000000ull + now.tv_nsec);
}

static void begin_dump(void) {
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    out = fopen(path, "w+");
    put32(0x4a695444), put32(1), put32(40), put32(62), put32(0), put32(getpid());
    put_time(), put64(0);
    fflush(out);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0);
}

static void dump(const char *name, uint32_t line) {
    static const char file[] = "/src/script.js";
    put32(2), put32(48 + sizeof file), put_time();
    put64((uintptr_t)code), put64(1), put64((uintptr_t)code), put32(line), put32(0);
    fwrite(file, sizeof file, 1, out);

    put32(0), put32(56 + strlen(name) + 1 + sizeof LOOP), put_time();
    put32(getpid()), put32(getpid()), put64((uintptr_t)code), put64((uintptr_t)code);
    put64(sizeof LOOP), put64(line);
    fwrite(name, strlen(name) + 1, 1, out);
    fwrite(LOOP, sizeof LOOP, 1, out);
}

static void map(const char *name) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *file = fopen(path, "a");
    fprintf(file, "%lx %zx %s\n", (unsigned long)code, sizeof LOOP, name);
    fclose(file);
}

static void run(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
        ((void (*)(long))code)(300000);
}

__attribute__((noinline)) void run_first(void) { run(); __asm__ volatile("nop"); }
__attribute__((noinline)) void run_second(void) { run(); __asm__ volatile(""); }

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, LOOP, sizeof LOOP);
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    if (!strcmp(mode, "dump")) {
        begin_dump();
        dump("first", 10), run_first();
        dump("second", 20), run_second();
    } else if (!strcmp(mode, "map")) {
        map("first"), run_first();
    } else if (!strcmp(mode, "turns")) {
        for (int turn = 0; turn < 4; turn++) {
            map("first"), run_first(), run_first(), run_first();
            map("second"), run_second();
        }
    } else if (!strcmp(mode, "fork")) {
        map("first"), run_first();
        if (fork() == 0) {
            run_first(), run_first();
            map("second"), run_second();
        } else {
            usleep(30000), map("third"), wait(NULL);
        }
    } else if (!strcmp(mode, "late")) {
        run_first(), map("first");
    } else {
        run_first();
    }
    return 0;
}
