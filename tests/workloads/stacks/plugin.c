/* Built twice, with another NAME and FRAME, so that the same addresses unwind differently. */
#include "../busy.h"

KEEP void NAME(void) {
    volatile char frame[FRAME];
    frame[0] = 0;
    SPIN(20);
}
