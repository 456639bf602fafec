// Loops, a switch and each kind of call. It needs no library, so that it runs the same instructions
// under Valgrind as when it is single-stepped.
#define APART __attribute__((noipa))

static volatile unsigned sink;

APART unsigned leaf(unsigned x) { return x * 2654435761u >> 7; }

APART unsigned forward(unsigned x) { return leaf(x + 1); }

static inline __attribute__((always_inline)) void sometimes(unsigned x) {
    if (x % 4 == 0) sink = x;
}

APART void nested(unsigned rows, unsigned columns) {
    for (unsigned row = 0; row < rows; row++) {
        for (unsigned column = 0; column < columns; column++) sink += column;
        sometimes(row);
    }
}

APART void choose(unsigned x) {
    switch (x % 6) {
    case 0: sink += 3; break;
    case 1: sink ^= 5; break;
    case 2: sink *= 7; break;
    case 3: sink >>= 1; break;
    case 4: sink |= 9; break;
    default: sink = 0;
    }
}

APART unsigned descend(unsigned depth) {
    if (depth == 0) return 1;
    sink = descend(depth - 1);
    return sink;
}

APART void work(unsigned (*pointer)(unsigned)) {
    for (unsigned round = 0; round < 60; round++) {
        nested(8, 12);
        for (unsigned step = 0; step < 20; step++) choose(pointer(round * 20 + step));
        if (leaf(round) % 3 == 0) descend(round % 5);
    }
}

void _start(void) {
    work(forward);
    __asm__ volatile("syscall" : : "a"(60), "D"(0));
}
