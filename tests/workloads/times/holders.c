/* `holders MEANS`: a culprit keeps three victims waiting for 5 ms at a time. It prints for how many
   nanoseconds they waited, and for how many of those the culprit was at work. */
#include "clock.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { VICTIMS = 3, ROUNDS = 150 };

static const char *means;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static int ends[VICTIMS][2];
static _Atomic long rounds, waited, due;
/* The culprit's time at work. While it is at work, the time of day is to be added. */
static _Atomic long at_work;

static int is(const char *name) { return !strcmp(means, name); }

static long culprits_time(void) {
    long time = at_work;
    return time < 0 ? time + now() : time;
}

KEEP void culprit(void) {
    if (is("mutex") || is("sleeper")) pthread_mutex_lock(&mutex);
    if (is("rwlock")) pthread_rwlock_wrlock(&rwlock);
    at_work -= now();
    if (is("sleeper")) usleep(5000);
    else WORK(5000000);
    if (is("condition")) pthread_mutex_lock(&mutex);
    rounds++;
    if (is("condition")) pthread_mutex_unlock(&mutex), pthread_cond_broadcast(&condition);
    if (is("pipe") || is("socket"))
        for (int i = 0; i < VICTIMS; i++) write(ends[i][1], "", 1);
    /* The first victim to wake may take its CPU, while the others still wait for it. */
    at_work += now();
    if (is("mutex") || is("sleeper")) pthread_mutex_unlock(&mutex);
    if (is("rwlock")) pthread_rwlock_unlock(&rwlock);
    BARRIER();
}

KEEP void victim(int *end, long round) {
    long began = now(), before = culprits_time();
    if (is("rwlock")) pthread_rwlock_rdlock(&rwlock);
    else if (is("pipe") || is("socket")) read(*end, &(char){0}, 1);
    else pthread_mutex_lock(&mutex);
    while (is("condition") && rounds <= round) pthread_cond_wait(&condition, &mutex);
    waited += now() - began, due += culprits_time() - before;
    WORK(10000);
    if (is("rwlock")) pthread_rwlock_unlock(&rwlock);
    else if (!is("pipe") && !is("socket")) pthread_mutex_unlock(&mutex);
    BARRIER();
}

static void *suffer(void *end) {
    int is_lock = is("mutex") || is("sleeper") || is("rwlock");
    for (long round = 0; (is_lock ? rounds : round) < ROUNDS; round++) {
        victim(end, round);
        if (is_lock) usleep(500);
    }
    return NULL;
}

static void connect_on_loopback(int pair[2]) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    pair[0] = socket(AF_INET, SOCK_DGRAM, 0), pair[1] = socket(AF_INET, SOCK_DGRAM, 0);
    bind(pair[0], (void *)&address, size);
    getsockname(pair[0], (void *)&address, &size);
    connect(pair[1], (void *)&address, size);
}

int main(int count, char **words) {
    means = words[1];
    pthread_t threads[VICTIMS];
    for (int i = 0; i < VICTIMS; i++) {
        if (is("socket")) connect_on_loopback(ends[i]);
        else pipe(ends[i]);
        pthread_create(&threads[i], NULL, suffer, ends[i]);
    }
    for (int round = 0; round < ROUNDS; round++) {
        culprit();
        if (!is("condition") && !is("pipe") && !is("socket")) usleep(300);
    }
    for (int i = 0; i < VICTIMS; i++) pthread_join(threads[i], NULL);
    printf("waited %ld\ndue %ld\n", waited, due);
}
