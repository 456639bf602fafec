// A throw through a frame with a destructor and through one without.
#undef _GNU_SOURCE
#include "step.h"
#include <unistd.h>

volatile int sink;
struct Guard { KEEP ~Guard() { sink++; } };

KEEP void throws() { if (sink >= 0) throw 1; }
KEEP void passes() { throws(); BARRIER(); }
KEEP void cleans_up() { Guard guard; passes(); }
KEEP void passes_again() { cleans_up(); BARRIER(); }
KEEP void catches() { try { passes_again(); } catch (int) { sink++; } }

int main() {
    // The first throw sorts tables and binds symbols.
    catches();
    START_STEPPING();
    litter(), catches();
    _exit(0);
}
