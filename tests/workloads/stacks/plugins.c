/* Loads and unloads two plugins in turn, at one address, and keeps the dynamic loader busy. */
#include "../busy.h"
#include <dlfcn.h>
#include <stdio.h>

KEEP void *run(const char *path, const char *name) {
    void *plugin = dlopen(path, RTLD_LAZY);
    void (*work)(void) = (void (*)(void))dlsym(plugin, name);
    work();
    Dl_info where;
    dladdr((void *)work, &where);
    dlclose(plugin);
    return where.dli_fbase;
}

KEEP void *run_first(void) { void *base = run("./first.so", "first"); BARRIER(); return base; }
KEEP void *run_second(void) { void *base = run("./second.so", "second"); BARRIER(); return base; }
KEEP void loading(void) { FOR_MS(100) dlclose(dlopen("libm.so.6", RTLD_NOW)); }

int main(void) {
    for (int i = 0; i < 4; i++) puts(run_first() == run_second() ? "same" : "moved");
    loading();
    return 0;
}
