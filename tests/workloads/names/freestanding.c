/* A library that needs no other, and no relocations. */
#include "spin.h"

static NOINLINE void LEAF(void) {
    for (volatile int i = 0; i < 60000000; i++) {
    }
}

void work(void) {
    LEAF();
    NO_TAIL_CALL;
}
