// A short run for Callgrind: recursion, a cycle, a callback, inlined code and a second thread.
#include <pthread.h>
#include <stdlib.h>

#include <vector>

#define CALLED __attribute__((noinline))

static volatile long sink;

CALLED void spin(int turns) {
    for (int turn = 0; turn < turns; turn++) sink = sink + turn;
}

CALLED void pong(int depth);

CALLED void ping(int depth) {
    if (depth > 0) pong(depth - 1);
    spin(1000);
}

CALLED void pong(int depth) {
    ping(depth);
    spin(2000);
}

CALLED void sort() {
    std::vector<int> numbers;
    for (int number = 0; number < 500; number++) numbers.push_back(number * 7919 % 500);
    qsort(numbers.data(), numbers.size(), sizeof(int),
          [](const void *a, const void *b) { return *(const int *)a - *(const int *)b; });
}

int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *) -> void * { return spin(5000), nullptr; }, nullptr);
    pthread_join(thread, nullptr);
    ping(20);
    sort();
}
