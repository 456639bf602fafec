/* Compiled twice, once with -DOTHER. Each half has a static function called twin, and gcc cuts
 * split into a hot and a cold piece and makes a specialised copy of special. */
#include "spin.h"

#ifdef OTHER
static NOINLINE void twin(void) { SPIN(31) }

void other(void) { twin(); }
#else
static NOINLINE void twin(void) { SPIN(30) }

void other(void);

static volatile int rare = 1;

static NOINLINE __attribute__((cold)) void unusual(void) { SPIN(30) }

NOINLINE void split(void) {
    SPIN(30)
    if (rare) {
        unusual();
        rare++;
    }
}

static NOINLINE void special(int milliseconds) { SPIN(milliseconds) }

static INLINE void both_ways(void) { SPIN(30) }
static void (*volatile pointer)(void) = both_ways;

int main(void) {
    twin();
    other();
    split();
    special(30);
    both_ways();
    pointer();
    return 0;
}
#endif
