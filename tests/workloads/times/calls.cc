// Functions that are left in every way. A call that returns takes at least 2 ms, and the program
// prints how long they took in all, in nanoseconds.
#include "clock.h"

#include <csetjmp>
#include <cstdio>
#include <string>
#include <unistd.h>

constexpr long LENGTH = 2000000;
static std::jmp_buf place;

extern "C" {
KEEP void work() { WORK(LENGTH); }
void (*volatile pointer)() = work;

KEEP void throws(int round) {
    if (round % 2) throw round;
    WORK(LENGTH);
}

KEEP void jumps(int round) {
    if (round % 2) std::longjmp(place, 1);
    WORK(LENGTH);
}

KEEP void recurses(int depth) {
    if (depth) recurses(depth - 1);
    else WORK(LENGTH);
    BARRIER();
}

KEEP void forwards(int) { work(); }
KEEP void dispatches(int) { pointer(); }

// Its call site goes on to call another function, which comes back to the same address.
KEEP void escapes(int round) { jumps(round); }
KEEP void bystander(int) { WORK(LENGTH); }
KEEP void call(void (*function)(int), int round) { function(round); BARRIER(); }

// The same, with no sample or wait between the throw and the next call.
KEEP void raises(int round) { throws(round); }
KEEP void serve(int rounds) {
    void (*volatile handlers[])(int) = {raises, raises, bystander};
    for (int round = 0; round < rounds; round++) try {
        handlers[round % 3](round % 3);
    } catch (int) {}
}

// The handler ends at the call's return address.
void (*volatile thrower)(int) = throws, (*volatile jumper)(int) = jumps;
KEEP void rethrows(int round) { thrower(round); }
KEEP void swallow(int round) {
    try {
        rethrows(round);
    } catch (int) {}
    BARRIER();
}

// So does a branch around the call, once the call has been left.
KEEP void abandons(int round) { jumper(round); }
KEEP void nothing() { BARRIER(); }
KEEP void skip(int round) {
    if (__builtin_expect(round >= 0, 1)) abandons(round);
    nothing();
    BARRIER();
}
KEEP void retry(int round) {
    static volatile int argument;
    argument = round;
    if (setjmp(place)) argument = -1;
    skip(argument);
}

// What goes on inside of a call takes nothing from its time.
KEEP void contain(int round) {
    if (!setjmp(place)) jumps(round | 1);
    WORK(LENGTH);
}
KEEP void absorb(int round) { swallow(round | 1); WORK(LENGTH); }
void (*volatile callees[])(int) = {contain, absorb};
KEEP void contains(int round) { callees[0](round); }
KEEP void absorbs(int round) { callees[1](round); }
KEEP void call_contains(int round) { contains(round); BARRIER(); }
KEEP void call_absorbs(int round) {
    if (__builtin_expect(round >= 0, 1)) absorbs(round);
    nothing();
    BARRIER();
}

// Its call site goes on to call the function that it jumps to.
KEEP void target(int) { WORK(LENGTH); }
KEEP void delegates(int round) {
    if (round % 4 == 1) throw round;
    target(round);
}

KEEP void parse() { WORK(100000); }
KEEP void lookup(int round) { WORK(round % 50 == 7 ? 30000000 : 100000); }
KEEP void reply(int round) { usleep(round % 50 == 7 ? 10000 : 0); BARRIER(); }
KEEP void request(int round) { parse(), lookup(round), reply(round); BARRIER(); }
}

int main(int, char **words) {
    std::string name = words[1];
    static long total, began;
    static int round;
    for (round = 0; round < (name == "request" ? 400 : 20); round++) {
        if (setjmp(place)) {
            usleep(20000);
            FOR_MS(20) WORK(100000);
            continue;
        }
        try {
            began = now();
            if (name == "throws") throws(round);
            if (name == "jumps") jumps(round);
            if (name == "recurses") recurses(2);
            if (name == "forwards") forwards(round);
            if (name == "dispatches") dispatches(round);
            if (name == "escapes") call(round % 4 == 2 ? bystander : escapes, round);
            if (name == "raises") serve(3);
            if (name == "rethrows") swallow(round);
            if (name == "abandons") retry(round);
            if (name == "contains") call_contains(round);
            if (name == "absorbs") call_absorbs(round);
            if (name == "delegates") call(round % 4 == 2 ? target : delegates, round);
            if (name == "request") request(round);
            total += (now() - began) * (name == "recurses" ? 3 : 1);
            if (name == "request" && round == 7) std::printf("slow %f,%f\n", began / 1e9, now() / 1e9);
        } catch (int) {
            usleep(20000);
        }
        if (name != "request") work();
    }
    std::printf("total %ld\n", total);
}
