/* main calls outer, into which middle is inlined, which calls leaf. Given an argument, it says
 * "ready" and waits for a line first. */
#include <stdio.h>

#include "spin.h"

#ifndef LEAF
#define LEAF leaf
#endif

static NOINLINE void LEAF(void) {
    SPIN(40) /* leaf */
}

static INLINE void middle(void) {
    LEAF(); /* middle */
    NO_TAIL_CALL;
}

NOINLINE void outer(void) {
    middle(); /* outer */
    NO_TAIL_CALL;
}

int main(int argc, char **argv) {
    if (argc > 1 && argv[1]) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    outer(); /* main */
    return 0;
}
