//! The walk is right at every instruction of programs that are full of awkward code. It may be
//! cut only in the functions that a case names, at no more instructions than it says.

mod check;
mod shadow;
mod space;
mod tracee;

use std::io::Write;
use std::path::Path;
use std::process::Command;

struct Case {
    /// What it needs besides gcc: programs, or files by their absolute paths.
    tools: &'static [&'static str],
    /// Makes `program` from the files in `$W`.
    build: &'static str,
    run: &'static str,
    max_steps: Option<usize>,
    /// Parts of the names of functions that have to be stepped through.
    visits: &'static [&'static str],
    cut: &'static [(&'static str, usize)],
    /// Whether it has CFI and one stack, so that precise samples have to be whole too.
    is_plain: bool,
}

const C: Case = Case {
    tools: &[],
    build: "",
    run: "./program",
    max_steps: None,
    visits: &[],
    cut: &[],
    is_plain: false,
};

/// A missing tool skips the test, or fails it in CI.
fn have(tools: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let installed = |tool: &str| std::env::split_paths(&path).any(|dir| dir.join(tool).exists());
    let Some(missing) = tools.iter().find(|tool| !installed(tool)) else { return true };
    assert!(std::env::var_os("CI").is_none(), "{missing} is not installed");
    // This bypasses the harness's capture.
    std::io::stderr()
        .write_all(format!("SKIPPED: {missing} is not installed\n").as_bytes())
        .unwrap();
    false
}

fn check(case: Case) {
    if !have(&["gcc"]) || !have(case.tools) {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let workloads = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads");
    let mut shell = Command::new("sh");
    let built =
        shell.args(["-c", case.build]).env("W", workloads).current_dir(&dir).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let words: Vec<_> = case.run.split(' ').collect();
    let mut command = Command::new(words[0]);
    // Without a search path the dynamic loader takes fewer steps.
    command.args(&words[1..]).current_dir(&dir).env_remove("LD_LIBRARY_PATH");
    let outcome = check::step_through(&mut command, case.max_steps);
    let wrong = outcome.wrong[..outcome.wrong.len().min(10)].join("\n");
    let allowed = |name: &str| case.cut.iter().find(|it| name.contains(it.0)).map_or(0, |it| it.1);
    let cut = Vec::from_iter(outcome.cut.iter().filter(|(name, at)| at.len() > allowed(name)));
    assert!(
        wrong.is_empty() && cut.is_empty(),
        "in {} steps, cut: {cut:?}\nwrong: {wrong}",
        outcome.steps
    );
    // Those are returns of start-up code without CFI, and of functions that have no other instruction.
    let is_truncated = outcome.imprecise.iter().all(|it| it.ends_with("None"));
    assert!(
        !case.is_plain || is_truncated && outcome.imprecise.len() <= 10,
        "{:?}",
        outcome.imprecise
    );
    for part in case.visits {
        assert!(outcome.functions.iter().any(|name| name.contains(part)), "{part} never ran");
    }
}

macro_rules! cases {
    ($($name:ident: $case:expr;)*) => { $(#[test] fn $name() { check($case) })* };
}

const I386: &[&str] = &["/usr/lib32/crt1.o"];
const CLANG: &[&str] = &["clang", "ld.lld"];

const LINKED: Case = Case { visits: &["callee", "handler", "_fini"], ..C };

/// Between its switch of stacks and its `push`, `swapcontext` has the return address only in the
/// `ucontext_t`.
const FIBERS: &[(&str, usize)] = &[("swapcontext", 7), ("__start_context", 4)];

/// libgcc overwrites the saved frame pointer, at a moment that cannot be told.
const THROW_WITHOUT_RBP: &[(&str, usize)] = &[("uw_install_context", 80), ("get_pc_thunk", 2)];

/// A few builtins are cut while they copy arguments and the return address in a loop.
const NODE: Case = Case {
    tools: &["node"],
    build: "cp $W/calls.js .",
    max_steps: Some(10_000),
    visits: &["Builtins_FunctionPrototypeApply"],
    cut: &[("Builtins_", 12)],
    ..C
};

cases! {
    bfd: Case { is_plain: true, build: "gcc -O2 $W/linked.c -o program", ..LINKED };
    bfd_with_ibt: Case {
        build: "gcc -O2 -fcf-protection -Wl,-z,ibtplt $W/linked.c -o program",
        ..LINKED
    };
    bfd_static: Case { build: "gcc -O2 -static $W/linked.c -o program", ..LINKED };
    gold: Case {
        tools: &["ld.gold"],
        build: "gcc -O2 -fuse-ld=gold $W/linked.c -o program",
        ..LINKED
    };
    lld: Case { is_plain: true, tools: CLANG, build: "clang -O2 -fuse-ld=lld $W/linked.c -o program", ..LINKED };
    lld_with_ibt: Case {
        tools: CLANG,
        build: "clang -O2 -fcf-protection -fuse-ld=lld -Wl,-z,force-ibt $W/linked.c -o program",
        ..LINKED
    };
    mold: Case {
        tools: &["mold"],
        build: "gcc -O2 -fuse-ld=mold $W/linked.c -o program",
        ..LINKED
    };
    musl: Case {
        tools: &["musl-gcc"],
        build: "musl-gcc -O2 -static -DNO_IFUNC $W/linked.c -o program",
        ..LINKED
    };
    i386: Case { is_plain: true, tools: I386, build: "gcc -O2 -m32 $W/linked.c -o program", ..LINKED };
    i386_lld: Case {
        tools: CLANG,
        build: "clang -O2 -m32 -fuse-ld=lld $W/linked.c -o program",
        ..LINKED
    };
    frame_pointers: Case {
        is_plain: true,
        build: "gcc -O2 -fno-omit-frame-pointer $W/linked.c -o program",
        ..LINKED
    };
    no_cfi: Case {
        build: "gcc -O2 -fno-asynchronous-unwind-tables $W/linked.c -o program",
        cut: &[("computed_goto", 4), ("realigned", 1)],
        ..LINKED
    };
    tls_descriptors: Case {
        build: "gcc -O2 -fPIC -shared -mtls-dialect=gnu2 -Dmain=run $W/linked.c -o librun.so \
            && echo 'int run(void); int main(void) { return run(); }' | gcc -xc - -xnone ./librun.so -o program",
        ..LINKED
    };
    basic_block_sections: Case {
        tools: CLANG,
        build: "clang -O2 -fbasic-block-sections=all $W/linked.c -o program",
        visits: &[".__part."],
        ..C
    };
    outlined_functions: Case {
        tools: CLANG,
        build: "clang -Oz -mno-red-zone -mllvm -enable-machine-outliner $W/linked.c -o program",
        visits: &["OUTLINED"],
        ..C
    };
    split_stack: Case {
        tools: &["ld.gold"],
        build: "gcc -O2 -fsplit-stack -fuse-ld=gold $W/split.c -o program",
        visits: &["__morestack"],
        ..C
    };

    clang_retpoline: Case {
        tools: CLANG,
        build: "clang -O2 -mretpoline $W/linked.c -o program",
        visits: &["__llvm_retpoline"],
        ..C
    };
    clang_retpoline_i386: Case {
        tools: CLANG,
        build: "clang -O2 -m32 -mretpoline -DNO_IFUNC $W/linked.c -o program",
        visits: &["__llvm_retpoline"],
        ..C
    };
    // Only the first call of each function is cut, on its way to the dynamic loader.
    retpoline_plt: Case {
        tools: CLANG,
        build: "clang -O2 -fuse-ld=lld -Wl,-z,retpolineplt $W/linked.c -o program",
        cut: &[(".plt", 16)],
        ..LINKED
    };
    retpoline_plt_bound_now: Case {
        tools: CLANG,
        build: "clang -O2 -fuse-ld=lld -Wl,-z,retpolineplt,-z,now $W/linked.c -o program",
        ..LINKED
    };
    gcc_thunks: Case {
        build: "gcc -O2 -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk $W/linked.c -o program",
        visits: &["indirect_thunk", "return_thunk"],
        ..C
    };
    // The target of a computed `goto` is in a table, which no sample holds.
    gcc_inline_thunks: Case {
        build: "gcc -O2 -fcf-protection=none -mindirect-branch=thunk-inline -mfunction-return=thunk-inline $W/linked.c -o program",
        cut: &[("computed_goto", 4)],
        ..LINKED
    };
    gcc_thunks_with_frame_pointers: Case {
        build: "gcc -O0 -fcf-protection=none -mindirect-branch=thunk-inline -mfunction-return=thunk $W/linked.c -o program",
        ..LINKED
    };
    wrong_cfi: Case {
        build: "gcc -O2 $W/assembly.c -o program",
        visits: &["misdescribed", "half_described"],
        ..C
    };

    threads: Case {
        build: "gcc -O2 -pthread -Wl,-z,now $W/threads.c -o program",
        visits: &["in_thread", "in_clone", "vfork"],
        ..C
    };
    threads_i386: Case {
        tools: I386,
        build: "gcc -O2 -m32 -static -pthread $W/threads.c -o program",
        visits: &["in_thread", "in_clone", "vfork"],
        ..C
    };
    threads_of_musl: Case {
        tools: &["musl-gcc"],
        build: "musl-gcc -O2 -static $W/threads.c -o program",
        visits: &["in_thread", "in_clone", "vfork"],
        ..C
    };

    fibers: Case {
        build: "gcc -O2 -static $W/fibers.c -o program",
        visits: &["swapcontext", "longjmp", "trade"],
        cut: FIBERS,
        ..C
    };
    fibers_with_frame_pointers: Case {
        build: "gcc -O0 -static $W/fibers.c -o program",
        visits: &["swapcontext", "longjmp", "trade"],
        cut: FIBERS,
        ..C
    };
    // Only the first switch to a fiber is cut, before its stack has any frame.
    boost_context: Case {
        tools: &["g++", "/usr/include/boost/context"],
        build: "g++ -O2 -Wl,-z,now $W/boost.cc -lboost_context -o program",
        visits: &["jump_fcontext", "ontop_fcontext"],
        cut: &[("jump_fcontext", 13), ("make_fcontext", 1)], ..C
    };

    throw: Case {
        tools: &["g++"],
        build: "g++ -O2 -static $W/throw.cc -o program",
        visits: &["_Unwind_Resume"],
        ..C
    };
    throw_with_frame_pointers: Case {
        tools: &["g++"],
        build: "g++ -O2 -fno-omit-frame-pointer -static $W/throw.cc -o program",
        visits: &["_Unwind_Resume"],
        cut: THROW_WITHOUT_RBP,
        ..C
    };
    throw_i386: Case {
        tools: &["g++", "/usr/lib32/libstdc++.so.6"],
        build: "g++ -O2 -m32 -static $W/throw.cc -o program",
        visits: &["_Unwind_Resume"],
        cut: THROW_WITHOUT_RBP,
        ..C
    };

    stripped_go: Case {
        tools: &["go"],
        build: "go build -ldflags='-s -w' -o program $W/calls.go",
        max_steps: Some(5000),
        ..C
    };
    node_interpreter: Case { run: "node --single-threaded calls.js", ..NODE };
    node_baseline_compiler: Case {
        run: "node --single-threaded --always-sparkplug calls.js",
        ..NODE
    };
}
