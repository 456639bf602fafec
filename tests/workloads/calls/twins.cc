// Functions with the same code. Each one is called by a function of its own.
#include "spin.h"

#ifndef LINKAGE
#define LINKAGE
#endif

volatile int effect;

LINKAGE NOINLINE void castor() { SPIN }
LINKAGE NOINLINE void pollux() { SPIN }

NOINLINE void call_castor() { effect = 1; castor(); NO_TAIL_CALL; }
NOINLINE void call_pollux() { effect = 2; pollux(); NO_TAIL_CALL; }
NOINLINE void jump_to_pollux() { effect = 3; pollux(); }

// Its two constructors have one copy, and so have the two names of `real`.
struct Widget { NOINLINE Widget(); };
Widget::Widget() { effect = 4; SPIN }

extern "C" {
NOINLINE void real() { effect = 5; SPIN }
void __internal_real() __attribute__((alias("real")));
}

int main() {
    call_castor();
    call_pollux();
    jump_to_pollux();
    Widget widget;
    __internal_real();
    NO_TAIL_CALL;
}
