/* Every way in which compiled code gets from one function to another. */
#include "step.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>

volatile int sink;
__thread int local;
char text[] = "12";

KEEP void callee(void) { local++; }
void (*volatile pointer)(void) = callee;
KEEP void indirect_call(void) { pointer(); BARRIER(); }
KEEP void indirect_tail_call(void) { callee(); pointer(); }

#ifdef NO_IFUNC
#define chosen callee
#else
static void (*choose(void))(void) { return callee; }
static void chosen(void) __attribute__((ifunc("choose")));
#endif

/* Each is bound on its first call. */
KEEP void library_calls(void) { sink = strlen(text); sink = atoi(text); chosen(); BARRIER(); }

KEEP void table(int n) {
    callee();
    switch (n) {
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: callee(); break;
    case 3: sink ^= 9; break;
    case 4: sink -= n; break;
    }
    BARRIER();
}

KEEP void computed_goto(int n) {
    static void *const labels[] = {&&even, &&odd};
    goto *labels[n & 1];
even:
    callee();
    if (n--) goto *labels[n & 1];
    return;
odd:
    sink++;
    if (n--) goto *labels[n & 1];
}

KEEP __attribute__((cold)) void rare(void) { sink++; }
KEEP void with_cold_piece(int n) {
    if (n == 3) { rare(); sink = n; rare(); }
    callee();
    BARRIER();
}

KEEP void use(void *memory) { __asm__ volatile("" :: "r"(memory) : "memory"); }
KEEP void realigned(int size) {
    char aligned[64] __attribute__((aligned(64))), variable[size];
    use(aligned);
    use(variable);
}

/* clang's outliner shares what these have in common. */
#define ALIKE(name, n) KEEP void name(volatile int *p) { p[0] = 1, p[1] = 2, p[2] = 3, p[3] = 4, p[4] = n; }
ALIKE(first, 5) ALIKE(second, 6) ALIKE(third, 7)

KEEP void handler(int signal) { sink = signal; callee(); BARRIER(); }

int main(void) {
    volatile int numbers[5];
    signal(SIGUSR1, handler);
    START_STEPPING();
    for (int i = 0; i < 5; i++) {
        litter(), indirect_call();
        litter(), indirect_tail_call();
        litter(), library_calls();
        litter(), table(i);
        litter(), computed_goto(i);
        litter(), with_cold_piece(i);
        litter(), realigned(i + 1);
    }
    first(numbers), second(numbers), third(numbers);
    raise(SIGUSR1);
    return 0;
}
