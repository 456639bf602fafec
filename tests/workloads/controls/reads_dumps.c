// Looks for each dump as soon as it has asked for it, under the name that Valgrind would give it.
// A word of its input has it dump in its main thread, in a new thread or in a child.
#include "../busy.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

static char word[16];

static int next_word(void) {
    puts("waiting");
    fflush(stdout);
    return scanf("%15s", word) == 1;
}

KEEP static void dump(void) {
    static int count;
    char name[64];
    snprintf(name, sizeof name, "callgrind.out.%d.%d", getpid(), ++count);
    CALLGRIND_DUMP_STATS;
    puts(access(name, R_OK) ? "missing" : "found");
}

static void *in_thread(void *unused) {
    next_word();
    dump();
    return unused;
}

int main(void) {
#ifdef CROWDED
    // With the dump, they take all four debug registers.
    CALLGRIND_STOP_INSTRUMENTATION;
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
#endif
    while (next_word()) {
        pthread_t thread;
        if (!strcmp(word, "thread")) {
            pthread_create(&thread, NULL, in_thread, NULL);
            pthread_join(thread, NULL);
        } else if (!strcmp(word, "child")) {
            if (!fork()) dump(), _exit(0);
            wait(NULL);
        } else {
            dump();
        }
    }
}
