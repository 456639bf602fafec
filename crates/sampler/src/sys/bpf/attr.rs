//! The members of `union bpf_attr` that rprof uses, with the names of `linux/bpf.h`. The kernel
//! takes the fields after those given for zeros.

use nix::errno::Errno;

/// The argument of one command of bpf(2). It has no padding, which the kernel would check.
pub trait Command: Sized {
    const NUMBER: u32;

    /// # Safety
    /// The addresses in it must be valid for what the command does with them.
    unsafe fn call(&mut self) -> nix::Result<libc::c_long> {
        let attr: *mut Self = self;
        // SAFETY: the kernel touches `attr` only within its size, and the caller vouches for the rest.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_bpf, Self::NUMBER, attr, size_of::<Self>())
        })
    }
}

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident = $number:literal { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $type,)* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);

        impl Command for $name {
            const NUMBER: u32 = $number;
        }
    )*};
}

commands! {
    /// BPF_MAP_CREATE
    MapCreate = 0 {
        map_type: u32,
        key_size: u32,
        value_size: u32,
        max_entries: u32,
        map_flags: u32,
    }
    /// BPF_MAP_LOOKUP_ELEM
    MapLookup = 1 {
        map_fd: u32,
        padding: u32,
        key: u64,
        value: u64,
    }
    /// BPF_MAP_UPDATE_ELEM
    MapUpdate = 2 {
        map_fd: u32,
        padding: u32,
        key: u64,
        value: u64,
    }
    /// BPF_MAP_DELETE_ELEM
    MapDelete = 3 {
        map_fd: u32,
        padding: u32,
        key: u64,
    }
    /// BPF_PROG_LOAD
    ProgLoad = 5 {
        prog_type: u32,
        insn_cnt: u32,
        insns: u64,
        license: u64,
        log_level: u32,
        log_size: u32,
        log_buf: u64,
        kern_version: u32,
        prog_flags: u32,
        prog_name: [u8; 16],
        prog_ifindex: u32,
        expected_attach_type: u32,
        prog_btf_fd: u32,
        func_info_rec_size: u32,
        func_info: u64,
        func_info_cnt: u32,
        line_info_rec_size: u32,
    }
    /// BPF_PROG_TEST_RUN
    ProgTestRun = 10 {
        prog_fd: u32,
        retval: u32,
        data_size_in: u32,
        data_size_out: u32,
        data_in: u64,
        data_out: u64,
        repeat: u32,
        duration: u32,
        ctx_size_in: u32,
        ctx_size_out: u32,
        ctx_in: u64,
    }
    /// BPF_BTF_LOAD
    BtfLoad = 18 {
        btf: u64,
        btf_log_buf: u64,
        btf_size: u32,
        btf_log_size: u32,
    }
    /// BPF_MAP_FREEZE
    MapFreeze = 22 {
        map_fd: u32,
    }
    /// BPF_LINK_CREATE, with the `uprobe_multi` member
    UprobeMultiLink = 28 {
        prog_fd: u32,
        target_fd: u32,
        attach_type: u32,
        link_flags: u32,
        path: u64,
        offsets: u64,
        ref_ctr_offsets: u64,
        cookies: u64,
        cnt: u32,
        flags: u32,
        pid: u32,
        padding: u32,
    }
}

pub const BPF_MAP_TYPE_HASH: u32 = 1;
pub const BPF_MAP_TYPE_ARRAY: u32 = 2;
pub const BPF_MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
pub const BPF_MAP_TYPE_PERCPU_ARRAY: u32 = 6;
pub const BPF_MAP_TYPE_RINGBUF: u32 = 27;

pub const BPF_PROG_TYPE_KPROBE: u32 = 2;
pub const BPF_PROG_TYPE_PERF_EVENT: u32 = 7;
pub const BPF_PROG_TYPE_SYSCALL: u32 = 31;

pub const BPF_F_SLEEPABLE: u32 = 1 << 4;
pub const BPF_F_RDONLY_PROG: u32 = 1 << 7;
pub const BPF_TRACE_UPROBE_MULTI: u32 = 48;
