//! libFuzzer stops at the first panic, so one that is easy to reach would hide all others. Here the
//! run goes on, and the first input for each line that panics is kept beside libFuzzer's findings.

use std::backtrace::Backtrace;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, panic};

/// The names of the findings so far.
static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Those that the current input has added.
static NEW: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn set_hook() {
    panic::set_hook(Box::new(|panic| {
        // `demangle` expects and catches these.
        if panic.location().is_some_and(|it| it.file().contains("cpp_demangle")) {
            return;
        }
        // The panic's own location may be in `Iterator::sum`, for any of its callers.
        let backtrace = Backtrace::force_capture().to_string();
        let ours = backtrace.lines().find_map(|line| line.split_once("/crates/"));
        let name = format!("panic-{}", ours.map_or("target", |it| it.1).replace(['/', ':'], "-"));
        if SEEN.lock().unwrap().insert(name.clone()) {
            eprintln!("{panic}\n{backtrace}");
            NEW.lock().unwrap().push(name);
        }
    }));
}

pub fn keep_input_of_new(input: &[u8], target: fn(&[u8])) {
    panic::catch_unwind(|| target(input)).ok();
    for name in NEW.lock().unwrap().drain(..) {
        fs::create_dir_all("findings").unwrap();
        fs::write(Path::new("findings").join(name), input).unwrap();
    }
}
