#define _GNU_SOURCE

/* Keeps a function as it is written: not inlined, cloned or merged. */
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* After a call, keeps it from becoming a jump. */
#define BARRIER() __asm__ volatile("" ::: "memory")

#define START_STEPPING() __asm__ volatile("int3" ::: "memory")

/* Fills the stack below with return addresses, which a wrong rule would take for callers. */
KEEP static void litter(void) {
    void *volatile words[48];
    for (int i = 0; i < 48; i++) words[i] = __builtin_return_address(0);
    (void)words;
}
