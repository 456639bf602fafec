/* Stacks that the kernel's copy does not hold. The argument says which. */
#include "../busy.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

KEEP void use(void *memory) { __asm__ volatile("" :: "r"(memory) : "memory"); }

/* The pauses let a recorder that is short of CPU see the first samples before the rest come, and
   the last ones while their frames are still there. */
KEEP void work(void) {
    for (int i = 0; i < 6; i++) { SPIN(10); usleep(30000); }
    SPIN(300);
    usleep(100000);
}

KEEP void untouched_buffer(void) { char buffer[200 << 10]; use(buffer); work(); use(buffer); }
KEEP void small_untouched_buffer(void) { char buffer[30 << 10]; use(buffer); work(); use(buffer); }
KEEP void large_frame(void) { char buffer[300 << 10]; memset(buffer, 1, sizeof buffer); use(buffer); work(); use(buffer); }

/* Each level takes 512 bytes. */
KEEP void recurse(int levels, void (*bottom)(void)) {
    char frame[488];
    use(frame);
    if (levels) recurse(levels - 1, bottom); else bottom();
    use(frame);
}
KEEP void recursion(void) { recurse(2048, work); BARRIER(); }

/* Nothing but the outermost frames tells these apart, and the bottom says which is true. */
static double stay_ms;
KEEP void under_left(void) { SPIN(stay_ms); }
KEEP void under_right(void) { SPIN(stay_ms); }
KEEP void left(void) { recurse(2048, under_left); BARRIER(); }
KEEP void right(void) { recurse(2048, under_right); BARRIER(); }
KEEP void two_callers(void) {
    const double stays[] = {0.1, 1, 30};
    for (int i = 0; i < 3; i++) {
        stay_ms = stays[i];
        FOR_MS(250) { if (rand() & 1) left(); else right(); }
    }
}

KEEP void handler(int signal) { (void)signal; work(); BARRIER(); }
KEEP void alternate_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    BARRIER();
}

KEEP void in_coroutine(void) { work(); BARRIER(); }
KEEP void coroutine(void) {
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
    inner.uc_link = &outer;
    makecontext(&inner, in_coroutine, 0);
    swapcontext(&outer, &inner);
}

int main(int argc, char **argv) {
    (void)argc;
#define CASE(name) if (!strcmp(argv[1], #name)) name()
    CASE(untouched_buffer);
    CASE(small_untouched_buffer);
    CASE(large_frame);
    CASE(recursion);
    CASE(two_callers);
    CASE(alternate_stack);
    CASE(coroutine);
    BARRIER();
    return 0;
}
