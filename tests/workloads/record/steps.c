/* Does what each line of its input says, and then answers with a line. */
#include "../busy.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void first(int ms) { SPIN(ms); }
KEEP void second(int ms) { SPIN(ms); }
KEEP void in_child(int ms) { SPIN(ms); }
KEEP void after_exec(int ms) { SPIN(ms); }
KEEP void forever(void) { for (;;) SPIN(1000); }

KEEP void *in_thread(void *name) {
    prctl(PR_SET_NAME, name);
    printf("%d\n", gettid());
    forever();
    return NULL;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1) {
        after_exec(atoi(argv[1]));
        return 0;
    }
    puts("ready");
    char step[32], argument[32];
    while (scanf("%31s %31s", step, argument) == 2) {
        int number = atoi(argument);
        pthread_t thread;
        if (!strcmp(step, "first")) first(number);
        if (!strcmp(step, "second")) second(number);
        if (!strcmp(step, "forever")) forever();
        if (!strcmp(step, "exit")) return number;
        if (!strcmp(step, "crash")) abort();
        if (!strcmp(step, "leave")) pthread_exit(NULL);
        if (!strcmp(step, "thread")) {
            pthread_create(&thread, NULL, in_thread, strdup(argument));
            continue;
        }
        if (!strcmp(step, "fork") && fork() == 0) {
            in_child(number);
            execl("/proc/self/exe", "again", argument, NULL);
        }
        wait(NULL);
        puts("done");
    }
    return 0;
}
