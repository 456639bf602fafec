// Boost.Context's switches, which have no CFI.
#undef _GNU_SOURCE
#include "step.h"
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <unistd.h>

using boost::context::fiber;

int main() {
    START_STEPPING();
    fiber other{std::allocator_arg, boost::context::protected_fixedsize_stack(), [](fiber &&back) {
        for (;;) litter(), back = std::move(back).resume();
        return std::move(back);
    }};
    for (int i = 0; i < 3; i++) litter(), other = std::move(other).resume();
    other = std::move(other).resume_with([](fiber &&back) { return std::move(back); });
    _exit(0);
}
