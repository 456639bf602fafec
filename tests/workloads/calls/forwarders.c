/* A library that is never on the stack, with -DFORWARD, and the one that does the work. */
#include "spin.h"

void far_work(void);

#ifdef FORWARD
void far_forward(void) { far_work(); }
#else
NOINLINE void far_work(void) { SPIN }

static void (*volatile pointer)(void) = far_work;
void far_dispatch(void) { pointer(); }

/* The resolver ends in a jump that could lead anywhere, and is no caller. */
typedef void (*Function)(void);
static NOINLINE void implementation(void) { NO_TAIL_CALL; SPIN }
static Function pick(void) { return implementation; }
static Function (*volatile picker)(void) = pick;
static Function resolve(void) { return picker(); }
void far_picked(void) __attribute__((ifunc("resolve")));
#endif
