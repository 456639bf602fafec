/* With -fsplit-stack, a call whose frame does not fit goes on in a new segment of stack. */
#include "step.h"

KEEP void use(void *memory) { __asm__ volatile("" :: "r"(memory) : "memory"); }
KEEP void large(void) { char buffer[40000]; use(buffer); }
KEEP void larger(void) { char buffer[20000]; use(buffer); large(); BARRIER(); }

int main(void) {
    larger();
    START_STEPPING();
    litter(), larger();
    return 0;
}
