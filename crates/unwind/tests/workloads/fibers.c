/* Switches between stacks: by ucontext, by longjmp and by assembly. */
#include "step.h"
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { SIZE = 32 << 10 };

/* The guard page makes it a mapping of its own. */
static char *new_stack(void) {
    char *stack = mmap(0, SIZE + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + SIZE, 4096, PROT_NONE);
    return stack;
}

/* A return address lies at the stack pointer, where the CFI of a callee would look for its own. */
#define WITH_DECOY(call) do { \
    void *volatile *decoy = __builtin_alloca(16); \
    decoy[0] = decoy[1] = __builtin_return_address(0); \
    call; \
    BARRIER(); \
} while (0)

static ucontext_t outer, inner;
KEEP void yield(void) { litter(); WITH_DECOY(swapcontext(&inner, &outer)); }
KEEP void resume(void) { litter(); WITH_DECOY(swapcontext(&outer, &inner)); }
KEEP void fiber(void) { yield(); yield(); BARRIER(); }

static jmp_buf buffer;
KEEP void leaps(void) { longjmp(buffer, 1); }
KEEP void between(void) { leaps(); BARRIER(); }
KEEP void lands(void) { if (!setjmp(buffer)) between(); BARRIER(); }

/* The usual switch of a coroutine library, with the usual empty CFI. */
void trade(void **from, void *to);
__asm__(".text\n.globl trade\n.type trade, @function\ntrade:\n.cfi_startproc\n"
        "push %rbp\npush %rbx\npush %r12\npush %r13\npush %r14\npush %r15\n"
        "mov %rsp, (%rdi)\nmov %rsi, %rsp\n"
        "pop %r15\npop %r14\npop %r13\npop %r12\npop %rbx\npop %rbp\nret\n.cfi_endproc\n");
static void *outer_sp, *inner_sp;
KEEP void overrun(void) { _exit(1); }
KEEP void coroutine(void) { for (;;) litter(), trade(&inner_sp, outer_sp); }
KEEP void enter(void) { litter(), trade(&outer_sp, inner_sp); BARRIER(); }

int main(void) {
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = new_stack(), .ss_size = SIZE};
    inner.uc_link = &outer;
    makecontext(&inner, fiber, 0);
    void **top = (void **)(new_stack() + SIZE);
    top[-1] = overrun, top[-2] = coroutine, inner_sp = top - 8;
    START_STEPPING();
    for (int i = 0; i < 3; i++) resume(), enter();
    lands();
    _exit(0);
}
