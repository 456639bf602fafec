/* Stacks that the kernel's copy does not hold. The argument says which. */
#include "../busy.h"
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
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
KEEP void huge_untouched_buffer(void) { char buffer[5 << 20]; use(buffer); work(); use(buffer); }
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
KEEP void deepest_recursion(void) { recurse(15000, work); BARRIER(); }

KEEP void *in_thread(void *unused) { recurse(2048, work); return unused; }
KEEP void many_threads(void) {
    pthread_t threads[5];
    for (int i = 0; i < 5; i++) pthread_create(&threads[i], NULL, in_thread, NULL);
    for (int i = 0; i < 5; i++) pthread_join(threads[i], NULL);
}

/* Nothing but the outermost frames tells these apart, and the bottom says which is true. */
static double stay_ms;
static int levels;
KEEP void under_left(void) { SPIN(stay_ms); }
KEEP void under_right(void) { SPIN(stay_ms); }
KEEP void left(void) { recurse(levels, under_left); BARRIER(); }
KEEP void right(void) { recurse(levels, under_right); BARRIER(); }
KEEP void two_callers(int depth) {
    levels = depth;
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

#define FIBER_STACK (1 << 20)
static void *map_stack(int sharing) { return mmap(NULL, FIBER_STACK, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | sharing, -1, 0); }

static void make_fiber(ucontext_t *fiber, void *stack, void (*function)(void), ucontext_t *then) {
    getcontext(fiber);
    fiber->uc_stack = (stack_t){.ss_sp = stack, .ss_size = FIBER_STACK};
    fiber->uc_link = then;
    makecontext(fiber, function, 0);
}

static void run_on(void *stack, void (*function)(void)) {
    static ucontext_t outer, inner;
    make_fiber(&inner, stack, function, &outer);
    swapcontext(&outer, &inner);
}

KEEP void in_coroutine(void) { work(); BARRIER(); }
KEEP void coroutine(void) { run_on(map_stack(MAP_PRIVATE), in_coroutine); }

/* A context that does its work on the main thread, and all its calls and returns on another. */
static ucontext_t traveller, at_home, away;
static sem_t has_left, is_back;
static int has_new_threads;

static void *carry(void *unused) {
    do {
        sem_wait(&has_left);
        swapcontext(&away, &traveller);
        sem_post(&is_back);
    } while (!has_new_threads);
    return unused;
}
static void start_carrier(void) { pthread_t thread; pthread_create(&thread, NULL, carry, NULL); }
static void stay_home(void) {
    for (;;) {
        if (has_new_threads) start_carrier();
        sem_post(&has_left);
        sem_wait(&is_back);
        swapcontext(&at_home, &traveller);
    }
}
static void visit(void (*function)(void)) { swapcontext(&traveller, &away); function(); swapcontext(&traveller, &at_home); }
KEEP void visit_left(void) { visit(under_left); BARRIER(); }
KEEP void visit_right(void) { visit(under_right); BARRIER(); }
KEEP void from_left(void) { recurse(200, visit_left); BARRIER(); }
KEEP void from_right(void) { recurse(200, visit_right); BARRIER(); }
KEEP void travel(void) {
    stay_ms = 80;
    make_fiber(&at_home, map_stack(MAP_PRIVATE), stay_home, NULL);
    if (!has_new_threads) start_carrier();
    swapcontext(&traveller, &at_home);
    for (int i = 0; i < 4; i++) { from_left(); from_right(); }
    exit(0);
}
static void *idle(void *unused) { pause(); return unused; }
KEEP void moving_stack(void) { travel(); }
KEEP void moving_fiber(void) { run_on(map_stack(MAP_PRIVATE), travel); }
KEEP void fiber_on_new_threads(void) { has_new_threads = 1; moving_fiber(); }
KEEP void fiber_in_a_crowd(void) {
    for (int i = 0; i < 20; i++) { pthread_t thread; pthread_create(&thread, NULL, idle, NULL); }
    moving_fiber();
}

/* Both print how many pages of an untouched buffer have come into memory. */
static char *fiber_stack;
#define BUFFER (fiber_stack + FIBER_STACK - (100 << 10))
#define BUFFER_PAGES 16
KEEP void count_pages(void) {
    char buffer[110 << 10];
    unsigned char resident[BUFFER_PAGES], count = 0;
    use(buffer);
    work();
    mincore(BUFFER, BUFFER_PAGES << 12, resident);
    for (int i = 0; i < BUFFER_PAGES; i++) count += resident[i] & 1;
    printf("%d\n", count);
}
KEEP void shared_stack(void) { run_on(fiber_stack = map_stack(MAP_SHARED), count_pages); }

/* Nobody serves the faults, so whoever causes one waits until this program ends. */
KEEP void userfaultfd_stack(void) {
    fiber_stack = map_stack(MAP_PRIVATE);
    int faults = syscall(SYS_userfaultfd, O_NONBLOCK);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(long)BUFFER, BUFFER_PAGES << 12}, UFFDIO_REGISTER_MODE_MISSING, 0};
    if (ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &range)) { puts("unsupported"); return; }
    run_on(fiber_stack, count_pages);
    struct uffd_msg fault;
    if (read(faults, &fault, sizeof fault) > 0) puts("there was a fault");
}

/* Four watchpoints of a debugger take every debug register. */
volatile long watched[4];
KEEP void be_watched(void) {
    printf("%d\n", getpid());
    fflush(stdout);
    for (;; watched[3]++) { SPIN(10); }
}
KEEP void debugged(void) { recurse(2048, be_watched); BARRIER(); }

int main(int argc, char **argv) {
    (void)argc;
#define CASE(name) if (!strcmp(argv[1], #name)) name()
    CASE(untouched_buffer);
    CASE(huge_untouched_buffer);
    CASE(small_untouched_buffer);
    CASE(large_frame);
    CASE(recursion);
    CASE(deepest_recursion);
    CASE(many_threads);
    CASE(alternate_stack);
    CASE(coroutine);
    CASE(moving_stack);
    CASE(moving_fiber);
    CASE(fiber_on_new_threads);
    CASE(fiber_in_a_crowd);
    CASE(shared_stack);
    CASE(userfaultfd_stack);
    CASE(debugged);
    if (!strcmp(argv[1], "two_callers")) two_callers(atoi(argv[2]));
    BARRIER();
    return 0;
}
