/* Assembly with no CFI, and with CFI that leaves out its pushes. Both use rbp for data. */
#include "../busy.h"

#define FUNCTION(name, begin, end, body) __asm__( \
    ".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" begin \
    "push %rbp\npush %rbx\nsub $24, %rsp\nmov $12345, %ebp\nmov $50, %ebx\n" \
    "1:\n" body "dec %ebx\njnz 1b\n" \
    "add $24, %rsp\npop %rbx\npop %rbp\nret\n" end ".size " #name ", . - " #name "\n"); \
    void name(void)

KEEP void called_back(void) { BARRIER(); }
FUNCTION(bare, "", "", "call called_back\n");
FUNCTION(misdescribed, ".cfi_startproc\n", ".cfi_endproc\n", "imul %ebp, %ebp\n");

/* It leaves the frame pointer alone, so following that would skip its caller. */
__asm__(".text\n.globl frameless\n.type frameless, @function\nframeless:\n"
        "mov $200, %eax\n1: dec %eax\njnz 1b\nret\n.size frameless, . - frameless\n");
void frameless(void);

#define CALLER(name, callee) \
    KEEP void name(void) { FOR_MS(70) for (int i = 0; i < 500; i++) callee(); }
CALLER(calls_bare, bare)
CALLER(calls_misdescribed, misdescribed)
CALLER(calls_frameless, frameless)

int main(void) {
    calls_bare();
    calls_misdescribed();
    calls_frameless();
    return 0;
}
