/* Calls functions through each kind of PLT stub. */
#include <stdio.h>
#include <stdlib.h>

static void implementation(void) {}
static void (*pick(void))(void) { return implementation; }
static void indirect(void) __attribute__((ifunc("pick")));

void *volatile taken;

__attribute__((noinline)) void calls(void) {
    /* Because its address is taken too, GNU ld puts its stub in .plt.got. */
    taken = (void *)srand;
    srand(1);
    puts("");
    indirect();
    taken = 0;
}

int main(void) { calls(); }
