/* Assembly whose CFI points at words that look like callers. */
#include "step.h"

#define FUNCTION(name, body) __asm__( \
    ".text\n.p2align 4\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" \
    ".cfi_startproc\n" body ".cfi_endproc\n"); \
    void name(void (*)(void))

KEEP void callee(void) { BARRIER(); }
#define LOOP "mov $3, %ecx\n1: dec %ecx\njnz 1b\n"

/* The word on top is a stale return address. */
FUNCTION(misdescribed, "sub $24, %rsp\n" LOOP "call *%rdi\nadd $24, %rsp\nret\n");
/* The word that the CFI names is the address of a function, like the root of a fiber. */
FUNCTION(half_described, "push %rbx\n.cfi_def_cfa_offset 16\npush %rdi\npush %rdi\n" LOOP
         "call *%rdi\npop %rdi\npop %rdi\npop %rbx\nret\n");
/* Compilers once described no epilogues. */
FUNCTION(without_epilogue, "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n"
         "mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\ncall *%rdi\npop %rbp\nret\n");
/* A tail call by other means. */
FUNCTION(jumps_by_ret, "push %rdi\n.cfi_def_cfa_offset 16\nret\n");
/* As OpenSSL's SHA-2: the CFA is what is stored at rsp-8, plus 8. */
FUNCTION(keeps_cfa_in_red_zone, "mov %rsp, %rax\n.cfi_def_cfa_register %rax\n"
         "sub $64, %rsp\nand $-64, %rsp\nmov %rax, 8(%rsp)\nmovq $0, (%rsp)\nmov %rax, -8(%rsp)\n"
         ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\nxor %eax, %eax\n" LOOP
         "mov -8(%rsp), %rsp\n.cfi_def_cfa %rsp, 8\nret\n");

KEEP __attribute__((optimize("no-omit-frame-pointer"))) void calls(void) {
    litter(), misdescribed(callee);
    litter(), half_described(callee);
    litter(), without_epilogue(callee);
    litter(), jumps_by_ret(callee);
    litter(), keeps_cfa_in_red_zone(callee);
    BARRIER();
}

int main(void) {
    START_STEPPING();
    calls();
    return 0;
}
