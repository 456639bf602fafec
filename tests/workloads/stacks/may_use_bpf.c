/* Succeeds if a BPF program for perf events can be loaded, which containers often forbid. */
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr attr = {.prog_type = BPF_PROG_TYPE_PERF_EVENT, .insn_cnt = 2};
    attr.insns = (long)code;
    attr.license = (long)"GPL";
    return syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr) < 0;
}
