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
    static volatile int served;
    for (int round = 0; round < rounds; round++) try {
        handlers[round % 3](round % 3);
        served++;
    } catch (int) {}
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
