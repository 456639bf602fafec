/* Programs that know their own profile. Each prints "FUNCTION NANOSECONDS" for its functions, and
   "total NANOSECONDS" for all the CPU time of itself and its children. "paused" is how far its
   clock has jumped, as when a hypervisor has taken the CPU away.
   With WAIT set, it says "ready" and waits for a line first, so that it can be attached to. */
#include "../busy.h"
#include <linux/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EARLY, LATE, STEADY, IN_KERNEL, PAUSED, FUNCTIONS };
static const char *const NAMES[] = {"early", "late", "steady", "in_kernel", "paused"};

/* Shared with forked children. */
static atomic_long *spent;
static long microseconds, count;

static long cpu_ns(void) { return cpu_ms() * 1e6; }

#define COUNT_DOWN(turns) for (long i = (turns); i > 0; i--) __asm__("")

static double turns_a_ns;

static void calibrate(void) {
    for (int attempt = 0; attempt < 2; attempt++) {
        long start = cpu_ns();
        COUNT_DOWN(10000);
        double rate = 10000.0 / (cpu_ns() - start + 1);
        if (rate > turns_a_ns) turns_a_ns = rate;
    }
}

/* Works until the thread's clock says `end`. It looks seldom, since that is a system call. */
#define WORK(name, index)                                       \
    KEEP static long name(long start, long end) {               \
        long now = start;                                       \
        for (; now < end; now = cpu_ns())                       \
            COUNT_DOWN(((end - now) / 2 + 2000) * turns_a_ns);  \
        spent[index] += now - start;                            \
        if (start < end && now > end + 3000000)                 \
            spent[PAUSED] += now - end;                         \
        return now;                                             \
    }
WORK(early, EARLY)
WORK(late, LATE)
WORK(steady, STEADY)

static void work(long (*function)(long, long), long us) {
    long now = cpu_ns();
    function(now, now + 1000 * us);
}

KEEP static void *task(void *unused) {
    work(early, microseconds / 2);
    work(late, microseconds / 2);
    return unused;
}

static void in_thread(void *(*run)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, NULL);
}

static void threads(void) {
    for (long i = 0; i < count; i++) in_thread(task), work(steady, microseconds);
}

static void only_threads(void) {
    for (long i = 0; i < count; i++) in_thread(task);
}

static void rare_threads(void) {
    for (long i = 0; i < count; i++) work(steady, 20000), in_thread(task), in_thread(task);
}

static void processes(void) {
    for (long i = 0; i < count; i++) {
        if (fork() == 0) task(NULL), _exit(0);
        wait(NULL);
        work(steady, microseconds);
    }
}

static void *spawner(void *unused) { return threads(), unused; }

/* Short threads come from a thread that came later itself, after a quiet time. */
static void late_spawner(void) {
    work(steady, microseconds * count / 2);
    in_thread(spawner);
}

static void once(void) { task(NULL); }

static char **arguments;

static void *exec_again(void *unused) {
    unsetenv("WAIT");
    arguments[1] = "timer";
    execv("/proc/self/exe", arguments);
    return unused;
}

/* The thread takes over the id of the first, but not its events. */
static void exec_in_thread(void) { in_thread(exec_again); }

static void shell(void) {
    char line[200];
    sprintf(line, "unset WAIT; i=0; while [ $i -lt %ld ]; do /proc/%d/exe once %ld 0; i=$((i+1)); done",
            count, getpid(), microseconds);
    if (system(line)) exit(1);
}

static pthread_barrier_t gate;

static void *runner(void *unused) {
    pthread_barrier_wait(&gate);
    return task(unused);
}

static pthread_t *start_all(void *(*run)(void *)) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_t *all = calloc(count, sizeof *all);
    for (long i = 0; i < count; i++)
        if (pthread_create(all + i, &small, run, NULL)) exit(1);
    return all;
}

/* All the threads are runnable at once. */
static void run_together(void *(*run)(void *)) {
    pthread_barrier_init(&gate, NULL, count);
    pthread_t *all = start_all(run);
    for (long i = 0; i < count; i++) pthread_join(all[i], NULL);
}

static void crowd(void) { run_together(runner); }

/* Without system calls, the scheduler sees the end of its time slice late. */
static void *spinner(void *unused) {
    pthread_barrier_wait(&gate);
    COUNT_DOWN(1000 * microseconds * turns_a_ns);
    pthread_barrier_wait(&gate);
    return unused;
}

static void spinning_crowd(void) { run_together(spinner); }

static void *stop_parent(void *unused) {
    kill(getppid(), SIGSTOP);
    usleep(60000);
    kill(getppid(), SIGCONT);
    return unused;
}

/* After a quiet start, the recorder that launched it stands still, as the scheduler may have it do. */
static void stalling_crowd(void) {
    pthread_t stopper;
    usleep(300000);
    pthread_create(&stopper, NULL, stop_parent, NULL);
    crowd();
    pthread_join(stopper, NULL);
}

static sem_t offered, done;

static void *pool_thread(void *unused) {
    sem_wait(&offered), task(unused), sem_post(&done);
    for (;;) pause();
}

static void *long_thread(void *unused) { return work(steady, microseconds * count), unused; }

/* Each of the threads, which are there before any attach, works once. */
static void pool(void) {
    /* A new thread that runs for long has rprof replace the events of all. */
    in_thread(long_thread);
    for (long i = 0; i < count; i++) sem_post(&offered), sem_wait(&done), work(steady, microseconds);
}

/* The work repeats exactly, by the clock that cpu-clock samples. Here the period is in nanoseconds. */
static void rhythm(void) {
    for (long i = 0, start = cpu_ns(), now = start; i < count; i++, start += microseconds)
        now = late(early(now, start + microseconds / 2), start + microseconds);
}

static void *rhythmic(void *unused) { return rhythm(), unused; }

static void rhythm_in_thread(void) { in_thread(rhythmic); }

/* It wakes every millisecond. */
static void timer(void) {
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (long i = 0; i < count; i++) {
        next.tv_sec += (next.tv_nsec + 1000000) / 1000000000;
        next.tv_nsec = (next.tv_nsec + 1000000) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
        task(NULL);
    }
}

static void random_bytes(void) {
    static char bytes[1 << 16];
    syscall(SYS_getrandom, bytes, sizeof bytes, 0);
}

/* During this call the kernel runs no BPF program for a sample. */
static void update_map(void) {
    static char value[30000];
    static int map, key;
    union bpf_attr create = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = sizeof value, .max_entries = 1};
    if (!map && (map = syscall(SYS_bpf, BPF_MAP_CREATE, &create, sizeof create)) < 0) exit(1);
    union bpf_attr update = {.map_fd = map, .key = (long)&key, .value = (long)value};
    for (int i = 0; i < 50; i++) syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof update);
}

static void (*system_call)(void) = random_bytes;

KEEP static void in_kernel(long us) {
    long start = cpu_ns(), now = start;
    for (; now < start + 1000 * us; now = cpu_ns()) system_call();
    spent[IN_KERNEL] += now - start;
}

static void *calling(void *unused) {
    for (long i = 0; i < count; i++) in_kernel(microseconds), work(late, microseconds / 2);
    return unused;
}

/* Only the thread uses the kernel. */
static void kernel(void) {
    in_thread(calling);
    work(steady, microseconds * count / 2);
}

static void kernel_first(void) { in_kernel(microseconds * count), work(late, microseconds * count); }

static void kernel_only(void) { in_kernel(microseconds * count); }

static void kernel_last(void) { work(early, microseconds * count), in_kernel(microseconds * count); }

KEEP static void descend(long kibibytes, void (*then)(void)) {
    volatile char frame[4000];
    frame[0] = frame[2000] = frame[3999] = 0;
    if (kibibytes > 0) descend(kibibytes - 4, then); else then();
    BARRIER();
}

static void call_for_long(void) { calling(NULL); }

/* Its stack is deep enough for rprof to want its BPF program. */
static void bpf_calls(void) {
    system_call = update_map;
    for (long left = count, i = count = 1; i <= left; i++) descend(100 + i % 8 * 4, call_for_long);
}

static void deep_work(void) { work(early, microseconds); }

static void deep(void) {
    for (long i = 0; i < count; i++) descend(4096, deep_work), work(late, microseconds);
}

static void steady_for_a_second(void) { work(steady, 1000000); }

KEEP static void crowd_then_deep(void) {
    crowd();
    descend(40, steady_for_a_second);
    BARRIER();
}

static int there[2], back[2];

static void *answer(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) work(late, microseconds);
    return unused;
}

/* Two threads switch far more often than they are sampled. */
static void turns(void) {
    pthread_t other;
    char byte = 0;
    if (pipe(there) || pipe(back) || pthread_create(&other, NULL, answer, NULL)) exit(1);
    for (long i = 0; i < count && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1; i++)
        work(early, 2 * microseconds);
    close(there[1]);
    pthread_join(other, NULL);
}

/* Children come from a thread that has been switching all the time. */
static void turns_then_threads(void) {
    for (long turn = microseconds, left = count, round = 0; round < 2; round++) {
        microseconds = turn, count = left / 2, turns();
        microseconds = 2000, count = left / 1000, threads();
    }
}

static long total_ns(void) {
    struct timespec own;
    struct rusage children;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    struct timeval user = children.ru_utime, system = children.ru_stime;
    return (own.tv_sec + user.tv_sec + system.tv_sec) * 1000000000L + own.tv_nsec + (user.tv_usec + system.tv_usec) * 1000;
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } cases[] = {
        CASE(threads), CASE(only_threads), CASE(processes), CASE(late_spawner), CASE(once),
        CASE(shell), CASE(crowd), CASE(rhythm), CASE(rhythm_in_thread), CASE(timer), CASE(kernel),
        CASE(bpf_calls), CASE(deep), CASE(exec_in_thread), CASE(turns), CASE(pool),
        CASE(turns_then_threads), CASE(crowd_then_deep), CASE(rare_threads),
        CASE(kernel_first), CASE(kernel_last), CASE(kernel_only), CASE(spinning_crowd),
        CASE(stalling_crowd),
    };
    if (argc != 4) return 2;
    arguments = argv;
    microseconds = atol(argv[2]), count = atol(argv[3]);
    spent = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    spent[0] = 0;
    calibrate();
    if (!strcmp(argv[1], "pool")) sem_init(&offered, 0, 0), sem_init(&done, 0, 0), start_all(pool_thread);
    long before = 0;
    if (getenv("WAIT")) {
        puts("ready");
        fflush(stdout);
        getchar();
        before = total_ns();
    }
    for (unsigned i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(argv[1], cases[i].name)) cases[i].run();
    for (int i = 0; i < FUNCTIONS; i++)
        if (spent[i]) printf("%s %ld\n", NAMES[i], spent[i]);
    if (count) printf("total %ld\n", total_ns() - before);
    return 0;
}
