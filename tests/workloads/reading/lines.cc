// Nearly all of its time is in a standard algorithm that is inlined into one line.
#include <numeric>
#include <vector>

#ifndef ROUNDS
#define ROUNDS 20000
#endif

namespace demo {
__attribute__((noinline)) double sum(const std::vector<double> &numbers) {
    return std::accumulate(numbers.begin(), numbers.end(), 0.0);  // the hot line
}
}  // namespace demo

volatile double sink;

int main() {
    std::vector<double> numbers(10000, 1.5);
    for (int round = 0; round < ROUNDS; round++) {
        numbers[0] = round;
        sink = demo::sum(numbers);
    }
}
