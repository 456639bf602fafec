use crate::analysis::{Code, Inlining, PseudoFrame};
use crate::{Library, LibraryKind, Profile, testing};

/// A library's path, a symbol, and its source file or nothing.
type Function<'a> = (&'a str, &'a str, &'a str);

fn profile(functions: &[Function]) -> Profile {
    let stacks: String = (0..functions.len()).map(|n| format!("f{n}@{n} 1\n")).collect();
    let mut profile = testing::profile(&stacks);
    for (n, &(path, symbol, source)) in functions.iter().enumerate() {
        profile.functions[n].library = functions.iter().position(|it| it.0 == path).unwrap().into();
        let kind = match path {
            "[jit]" => LibraryKind::Jit,
            "[lost]" => LibraryKind::Unsampled,
            _ => LibraryKind::Binary,
        };
        profile.libraries[n] = Library::new(path, kind, None);
        profile.functions[n].symbol = Some(symbol.to_owned());
        profile.files[n] = source.to_owned();
        // As with line tables alone.
        profile.functions[n].file = None;
        profile.locations[n].file.take_if(|_| source.is_empty());
    }
    profile
}

#[track_caller]
fn assert_divides(own: &[Function], system: &[Function]) {
    let all = [own, system].concat();
    let profile = profile(&all);
    let code = Code::new(&profile, Inlining::Shown);
    let functions = all.iter().zip(profile.frames.indices());
    let found = functions.filter(|(_, frame)| !code.is_system(code.sites_at(*frame)[0].symbol));
    assert_eq!(Vec::from_iter(found.map(|(function, _)| *function)), own);
    assert!(code.is_system(code.site(PseudoFrame::Truncated.sites().start).symbol));
}

#[test]
fn a_program_is_the_project_wherever_it_is_installed() {
    assert_divides(
        &[
            ("/usr/lib/postgresql/15/bin/postgres", "_bt_compare", ""),
            ("/usr/lib/postgresql/15/lib/plpgsql.so", "exec_stmts", ""),
            ("/usr/bin/sqlite3", "main", ""),
            ("/usr/lib/x86_64-linux-gnu/libsqlite3.so.0.8.6", "sqlite3_step", ""),
            ("/home/me/build/libengine.so", "step", ""),
        ],
        &[
            ("/usr/bin/sqlite3", "_start", ""),
            ("/usr/bin/sqlite3", "malloc@plt", ""),
            ("/usr/lib/x86_64-linux-gnu/libz.so.1", "inflate", "./inflate.c"),
            ("/opt/conda/lib/libstdc++.so.6", "f", ""),
            ("[vdso]", "clock_gettime", ""),
            ("[lost]", "[lost]", ""),
        ],
    );
}

#[test]
fn the_source_decides_before_the_name() {
    let registry = "/home/me/.cargo/registry/src/index.crates.io-1";
    let [main, own, other] = ["rg-14.0/src/main.rs", "rg-14.0/src/a.rs", "rg-14.0.1/src/a.rs"]
        .map(|file| format!("{registry}/{file}"));
    assert_divides(
        &[
            ("/rg", "_ZN2rg4main17h0123456789abcdefE", &main),
            ("/written-in-c", "main", ""),
            ("/rg", "search", &own),
            ("/rg", "_ZN5tokio1fE", "/home/me/tokio/src/lib.rs"),
        ],
        &[("/rg", "main", ""), ("/rg", "f", &other), ("/rg", "next", "/rustc/1/library/a.rs")],
    );
}

#[test]
fn without_a_source_the_crate_or_namespace_decides() {
    fn in_app<'a>(symbols: &[&'a str]) -> Vec<Function<'a>> {
        symbols.iter().map(|&symbol| ("/app", symbol, "")).collect()
    }
    let own = in_app(&[
        "_ZN5regex4main17h0123456789abcdefE",
        "_ZN10core_logic3run17h0123456789abcdefE",
        "<app::Id as core::fmt::Display>::fmt",
        "<alloc::vec::Vec<T> as app::Load>::load",
        "_ZN4Json5Value4sizeEv",
        "_Z5parseRKSt6vectorIiSaIiEE",
        "_ZN6QRCode4drawEv",
        "_ZNSt17_Function_handlerIFvvEZ4mainEUlvE_E9_M_invokeERKSt9_Any_data",
        "__solver_MOD_step",
    ]);
    let system = in_app(&[
        "_ZN10rayon_core4join17h0123456789abcdefE",
        "_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE",
        "<alloc::vec::Vec<app::Id> as core::ops::Drop>::drop",
        "_ZNSt6vectorIN3app2IdESaIS1_EE5clearEv",
        "void std::sort<app::Id*>(app::Id*, app::Id*)",
        "_Znwm",
        "strtol",
        "__memmove_avx_unaligned_erms",
    ]);
    assert_divides(&own, &system);
}

#[test]
fn the_dispatch_of_qt_is_not_the_project() {
    assert_divides(
        &[("/app", "_ZN6Window7refreshEv", "")],
        &[
            ("/home/me/Qt/lib/libQt6Core.so.6", "activate", ""),
            ("/app", "_ZN6Window18qt_static_metacallEv", "/home/me/build/moc_window.cpp"),
            ("/app", "_ZN5QListIiE6appendEi", ""),
        ],
    );
}

#[test]
fn a_script_is_the_project_and_its_interpreter_is_not() {
    assert_divides(
        &[
            ("[jit]", "py::main:/home/me/job.py", ""),
            ("[jit]", "JS:*hot /home/me/hot.js:1:13", ""),
            ("/home/me/ext.cpython-312-x86_64-linux-gnu.so", "step", ""),
        ],
        &[
            ("/opt/bin/python3.12", "list_contains", "/build/Objects/listobject.c"),
            ("[jit]", "py::dumps:/opt/lib/python3.12/json/__init__.py", ""),
            ("[jit]", "py::_find_and_load:<frozen importlib._bootstrap>", ""),
            ("[jit]", "JS:~run node:internal/main:1:1", ""),
            ("/venv/lib/python3.12/site-packages/numpy/core.so", "add", ""),
        ],
    );
}
