/* Each function that main calls leaves by a jump in another way, or only seems to. */
#include <signal.h>
#include <stdlib.h>

#include "spin.h"

volatile int yes = 1, effect;
void far_forward(void), far_dispatch(void), far_picked(void);

NOINLINE void work(void) { SPIN }
NOINLINE void other_work(void) { effect = 1; SPIN }

NOINLINE void forward(void) { effect = 2; work(); }

NOINLINE void second(void) { effect = 3; work(); }
NOINLINE void first(void) { effect = 4; second(); }

/* The next frame tells which way `choose` went, and not which way `either` did. */
NOINLINE void left(void) { effect = 5; work(); }
NOINLINE void right(void) { effect = 6; work(); }
NOINLINE void aside(void) { effect = 7; other_work(); }
NOINLINE void choose(int which) { which ? left() : aside(); }
NOINLINE void either(int which) { which ? left() : right(); }

void (*volatile pointer)(void) = right;
NOINLINE void dispatch(void) { pointer(); }
NOINLINE void maybe_dispatch(int which) { which ? pointer() : left(); }

NOINLINE void pong(int n);
NOINLINE void ping(int n) { effect = 8; n ? pong(n - 1) : work(); }
NOINLINE void pong(int n) { effect = 9; n ? ping(n - 1) : work(); }

/* The file says that it points to `forward`. */
__attribute__((visibility("hidden"))) void (*hook)(void) = forward;
NOINLINE void call_hook(void) { hook(); NO_TAIL_CALL; }

NOINLINE __attribute__((cold)) void complain(void) { effect = 10; }
NOINLINE void with_cold_piece(int rare) {
    if (rare) {
        complain();
        SPIN
    }
    if (!yes) dispatch();
}

NOINLINE void handle(int number) { effect = number; SPIN }
NOINLINE void with_signal(void) { signal(SIGUSR1, handle), raise(SIGUSR1); NO_TAIL_CALL; }

NOINLINE void leave_library(void) { effect = 11; far_forward(); }

int main(void) {
    forward();
    first();
    choose(yes), choose(!yes);
    either(yes);
    dispatch();
    maybe_dispatch(yes);
    ping(3 * yes);
    if (yes) hook = work;
    call_hook();
    with_cold_piece(yes);
    with_signal();
    far_forward();
    far_dispatch();
    far_picked();
    leave_library();
    exit(0);
}
