#include "spin.h"

NOINLINE void exported(void) { SPIN(40) }

/* Follows exported in memory, and has no symbol once the library is stripped. */
static NOINLINE void unexported(void) { SPIN(40) }

void work(void) {
    exported();
    unexported();
    NO_TAIL_CALL;
}
