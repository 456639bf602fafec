// Functions that gcc gives no linkage name, or several.
#include "spin.h"

namespace app {
static NOINLINE void step(int) { SPIN(30) }
static NOINLINE void step(double) { SPIN(31) }

namespace {
struct Hidden {
    INLINE void run() { SPIN(30) }
};
}  // namespace

struct Widget {
    Widget();
};
inline Widget::Widget() { SPIN(30) }
}  // namespace app

__attribute__((flatten)) NOINLINE void construct_inline() { app::Widget(); }
__attribute__((optimize("O0"))) NOINLINE void construct_apart() { app::Widget(); }

int main(int argc, char **) {
    app::step(argc);
    app::step(argc * 1.0);
    app::Hidden().run();
    [&]() NOINLINE { SPIN(30) }();
    [&]() NOINLINE { SPIN(31) }();
    construct_inline();
    construct_apart();
}
