/* A thousand threads, and more being born all the while. Once a line comes in, each thread
   starts one more, and all of them fault a few pages in and print their ids. */
#include "../busy.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FIRST = 1000, MOST = 1400, FAULTS = 3 };

static sem_t go, done;
static atomic_int threads, stop_breeding;

static void start(void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    pthread_t thread;
    threads++;
    pthread_create(&thread, &attributes, run, argument);
}

/* Page faults can be counted exactly, where time cannot. */
KEEP void fault(volatile char *pages) {
    for (int page = 0; page < FAULTS; page++) pages[page << 12] = 1;
}

static void *work(void *has_child) {
    char *pages = mmap(NULL, FAULTS << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (has_child) sem_wait(&go);
    if (has_child) start(work, NULL);
    fault(pages);
    printf("%d\n", gettid());
    sem_post(&done);
    return NULL;
}

/* Each is the parent of the next, so that the newest thread is always the one to catch. */
static void *breed(void *unused) {
    usleep(500);
    if (!stop_breeding && threads < MOST) start(breed, unused);
    return work(&go);
}

int main(void) {
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    for (int i = 0; i < FIRST; i++) start(work, &go);
    puts("ready");
    fflush(stdout);
    start(breed, NULL);
    getchar();
    stop_breeding = 1;
    for (int finished = 0; finished < threads; finished++) {
        sem_post(&go);
        sem_wait(&done);
    }
    return 0;
}
