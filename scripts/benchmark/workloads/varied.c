/* Usage: varied FAULTS. Takes that many page faults, on random paths through 4,096 functions. */
#include <stdlib.h>
#include <sys/mman.h>

#define PAGES 256
#define DEPTH 24

typedef int Step(int depth);
extern Step *const steps[];
static volatile char *page;

/* Each function has four callees, and calls the first nine times in ten. */
static inline int callee(int caller) {
    int dice = random() % 30;
    return (caller * 613 + (dice < 3 ? dice + 1 : 0) * 1021 + 1) % 4096;
}

#define DEFINE(n)                                                  \
    __attribute__((noipa)) int step_##n(int depth) {               \
        return depth ? steps[callee(0##n)](depth - 1) + 1 : (*page = 1); \
    }
#define LIST(n) step_##n,
#define X8(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
#define X64(f, n) X8(f, n##0) X8(f, n##1) X8(f, n##2) X8(f, n##3) \
                  X8(f, n##4) X8(f, n##5) X8(f, n##6) X8(f, n##7)
#define X512(f, n) X64(f, n##0) X64(f, n##1) X64(f, n##2) X64(f, n##3) \
                   X64(f, n##4) X64(f, n##5) X64(f, n##6) X64(f, n##7)
#define ALL(f) X512(f, 0) X512(f, 1) X512(f, 2) X512(f, 3) X512(f, 4) X512(f, 5) X512(f, 6) X512(f, 7)

ALL(DEFINE)
Step *const steps[] = {ALL(LIST)};

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    char *pages = mmap(NULL, PAGES << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long fault = 0, faults = atol(argv[1]); fault < faults; fault++) {
        if (fault % PAGES == 0) madvise(pages, PAGES << 12, MADV_DONTNEED);
        page = pages + (fault % PAGES << 12);
        steps[0](DEPTH);
    }
}
