/* The awkward places of an ordinary program, one after the other. */
#include "../busy.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPEAT(ms) FOR_MS(ms) for (int i = 0; i < 2000; i++)

/* Nearly all of their time is in prologues and epilogues. */
KEEP void tiny_leaf(void) { __asm__ volatile("" ::: "ebx", "esi", "edi"); }
KEEP void tiny_middle(void) { tiny_leaf(); __asm__ volatile("" ::: "ebx"); }
KEEP void tiny_calls(void) { REPEAT(60) tiny_middle(); }

char text[] = "ab";
KEEP void plt_calls(void) { REPEAT(60) { volatile size_t length = strlen(text); (void)length; BARRIER(); } }

KEEP void vdso_calls(void) { struct timespec now; REPEAT(40) clock_gettime(CLOCK_MONOTONIC, &now); }

KEEP void system_calls(void) { REPEAT(40) syscall(SYS_getppid); }

/* An array of variable length with a large alignment makes gcc describe the frame by expressions. */
KEEP void use(void *memory) { __asm__ volatile("" :: "r"(memory) : "memory"); }
KEEP void realigned(int size) {
    char aligned[64] __attribute__((aligned(64)));
    char variable[size];
    use(aligned);
    use(variable);
}
KEEP void realigning_calls(int size) { char own[size]; REPEAT(60) realigned(size); use(own); }

KEEP int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
KEEP void sorting(void) {
    static int numbers[2000];
    FOR_MS(60) {
        for (int i = 0; i < 2000; i++) numbers[i] = i * 7919 % 2003;
        qsort(numbers, 2000, sizeof *numbers, compare);
    }
}

KEEP void in_handler(void) { SPIN(40); }
KEEP void handler(int signal) { (void)signal; in_handler(); BARRIER(); }
KEEP void raising(void) { signal(SIGUSR1, handler); raise(SIGUSR1); BARRIER(); }

KEEP void in_thread(void) { SPIN(40); }
KEEP void *thread_main(void *unused) { in_thread(); BARRIER(); return unused; }

/* The call is the last instruction, so its return address is in whatever comes next. */
KEEP __attribute__((noreturn)) void never_returns(void) { SPIN(40); exit(0); }
KEEP void last_call(void) { never_returns(); }

int main(int argc, char **argv) {
    (void)argv;
    tiny_calls();
    plt_calls();
    vdso_calls();
    system_calls();
    realigning_calls(argc + 15);
    sorting();
    raising();
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
    last_call();
}
