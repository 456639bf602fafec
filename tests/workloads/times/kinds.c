/* Waits three times in each way, for at least 30 ms, and has a thread that only waits for work. */
#include "clock.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int ends[2];
static _Atomic int is_held;

static void *idle(void *unused) {
    static pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&own);
    for (;;) pthread_cond_wait(&work, &own);
    return unused;
}

KEEP void *hold(void *unused) {
    pthread_mutex_lock(&mutex);
    is_held = 1;
    WORK(60000000);
    pthread_mutex_unlock(&mutex);
    write(ends[1], "", 1);
    return unused;
}

static pthread_t start(void) {
    pthread_t thread;
    is_held = 0;
    pthread_create(&thread, NULL, hold, NULL);
    while (!is_held) {}
    return thread;
}

KEEP void for_lock(void) { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); BARRIER(); }
KEEP void for_pipe(void) { read(ends[0], &(char){0}, 1); BARRIER(); }
KEEP void for_socket(void) { read(ends[0], &(char){0}, 1); BARRIER(); }
KEEP void for_sleep(void) { usleep(30000); BARRIER(); }
KEEP void for_poll(void) { poll(NULL, 0, 30); BARRIER(); }

KEEP void for_timer(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 30000000}, NULL);
    read(timer, &(long){0}, sizeof(long));
    BARRIER();
}

KEEP void for_child(void) {
    if (!fork()) {
        WORK(60000000);
        _exit(0);
    }
    wait(NULL);
    BARRIER();
}

int main(void) {
    pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    void (*waits[])(void) = {for_lock, for_pipe, for_socket};
    for (int round = 0; round < 9; round++) {
        if (round % 3 == 2) socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        else pipe(ends);
        pthread_t thread = start();
        waits[round % 3]();
        pthread_join(thread, NULL);
        if (round % 3 == 0) for_sleep(), for_poll(), for_timer(), for_child();
    }
}
