// Does what its arguments say. A letter from a to f works in phase_a to phase_f, and a word that
// ends in [ takes the words up to its ].
#undef _GNU_SOURCE
#include "../busy.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#ifdef MACROS
#include <valgrind/callgrind.h>
#endif

#define PHASE(name) extern "C" KEEP void phase_##name() { SPIN(15); }
PHASE(a) PHASE(b) PHASE(c) PHASE(d) PHASE(e) PHASE(f)

static volatile int sink;
#define LEAF(number) extern "C" KEEP void leaf_##number() { sink = number; }
LEAF(1) LEAF(2) LEAF(3) LEAF(4) LEAF(5) LEAF(6)

KEEP void run(char **words);

namespace app {
KEEP void first(char **words) { run(words); BARRIER(); }
KEEP void second(char **words) { run(words); BARRIER(); }
// With optimisation, it jumps to run and so leaves the stack.
KEEP void tail(char **words) { sink = 0; run(words); }
// The same, but they are also reached through a pointer, or by a jump.
KEEP void slot(char **words) { sink = 1; run(words); }
KEEP void target(char **words) { sink = 2; run(words); }
KEEP void forward(char **words) { target(words); }
// They end with a jump into the C library.
KEEP void job(char **words) { run(words); getppid(); }
KEEP void callback(char **words) { run(words); getuid(); }
}

KEEP void dispatch(void (*function)(char **), char **words) { function(words); BARRIER(); }

// The thread stays, and has no more samples.
static void park(char **words) {
    static sem_t done;
    sem_init(&done, 0, 0);
    std::thread([=] { run(words); sem_post(&done); for (;;) pause(); }).detach();
    while (sem_wait(&done)) {}
}

extern "C" KEEP void often() {
    for (int round = 0; round < 100; round++) { leaf_1(); leaf_2(); leaf_3(); }
}

extern "C" KEEP void seldom() {
    for (int round = 0; round < 7; round++) { leaf_1(); leaf_4(); leaf_5(); leaf_6(); }
}

// Each goes round to its first instruction, as a compiler has a function do that is all loop.
extern "C" void loops_if(int rounds), loops_always(int rounds);
asm(".pushsection .text\n"
    ".type loops_if, @function; loops_if: .cfi_startproc\n"
    "dec %edi; jg loops_if; ret\n"
    ".cfi_endproc; .size loops_if, . - loops_if\n"
    ".type loops_always, @function; loops_always: .cfi_startproc\n"
    "dec %edi; jle 1f; jmp loops_always; 1: ret\n"
    ".cfi_endproc; .size loops_always, . - loops_always\n"
    ".popsection");

extern "C" KEEP void loops() {
    for (int rounds = 1; rounds < 10; rounds += 4) { loops_if(rounds); loops_always(rounds); }
    BARRIER();
}

static void call_plugin() {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    ((void (*)(void (*)()))dlsym(plugin, "plugin_entry"))(phase_f);
    dlclose(plugin);
}

static void macro(const std::string &word) {
#ifdef MACROS
    char label[32];
    snprintf(label, sizeof label, "pid is %s", getpid() > 0 ? "positive" : "odd");
    if (word == "start") CALLGRIND_START_INSTRUMENTATION;
    if (word == "stop") CALLGRIND_STOP_INSTRUMENTATION;
    if (word == "dump") CALLGRIND_DUMP_STATS;
#if MACROS > 1
    if (word == "toggle") CALLGRIND_TOGGLE_COLLECT;
    if (word == "zero") CALLGRIND_ZERO_STATS;
    if (word == "literal") CALLGRIND_DUMP_STATS_AT("a literal");
    if (word == "buffer") CALLGRIND_DUMP_STATS_AT(label);
#endif
#endif
}

void run(char **words) {
    static void (*const phases[])() = {phase_a, phase_b, phase_c, phase_d, phase_e, phase_f};
    while (*words && **words != ']') {
        std::string word = *words++;
        if (word.size() == 1) phases[word[0] - 'a']();
        else if (word == "first[") app::first(words);
        else if (word == "second[") app::second(words);
        else if (word == "tail[") app::tail(words);
        else if (word == "slot[") app::slot(words);
        else if (word == "*slot[") dispatch(app::slot, words);
        else if (word == "*run[") dispatch(run, words);
        else if (word == "target[") app::target(words);
        else if (word == "forward[") app::forward(words);
        else if (word == "job[") app::job(words);
        else if (word == "*callback[") dispatch(app::callback, words);
        else if (word == "park[") park(words);
        else if (word == "thread[") std::thread(run, words).join();
        else if (word == "try[") try { run(words); } catch (int) { puts("caught"); }
        else if (word == "throw") throw 1;
        else if (word == "often") often();
        else if (word == "seldom") seldom();
        else if (word == "loops") loops();
        else if (word == "plugin") call_plugin();
        else if (word == "reloads") for (int round = 0; round < 500; round++) dlclose(dlopen("./plugin.so", RTLD_NOW));
        else if (word == "orphan") prctl(PR_SET_PDEATHSIG, 0);  // As a change of user does.
        else if (word == "exit") exit(3);
        else if (word == "wait") { puts("waiting"); fflush(stdout); getchar(); }
        else if (word == "fork[" || word == "exec[") {
            int status = 0;
            fflush(stdout);
            if (pid_t child = fork()) waitpid(child, &status, WUNTRACED);
            else if (word == "exec[") execv("./phased", words - 1);  // It stops at the ].
            else { run(words); exit(0); }
            printf("child %d\n", status);
        }
        else macro(word);
        for (int depth = word.back() == '['; depth > 0; words++)
            depth += (std::string(*words).back() == '[') - (**words == ']');
    }
}

int main(int, char **arguments) {
    run(arguments + 1);
    return 0;
}
