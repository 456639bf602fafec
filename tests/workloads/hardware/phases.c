/* Three phases of ten steps, and a sleep of 100 ms. */
#include "../busy.h"
#include <unistd.h>

KEEP void step(void) { SPIN(2); }
#define PHASE(name) KEEP void name(void) { for (int i = 0; i < 10; i++) step(); BARRIER(); }
PHASE(first)
PHASE(second)
PHASE(third)
KEEP void asleep(void) { usleep(100000); BARRIER(); }

int main(void) {
    first();
    second();
    third();
    asleep();
    return 0;
}
