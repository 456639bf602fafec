//! Valgrind's options, and what becomes of each.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;
use rprof_output::OutputPath;

/// Options that only tune Valgrind's machinery, its error reports or a file's encoding.
const WITHOUT_EFFECT: &str = "alignment allow-mismatched-debuginfo aspace-minaddr \
    avg-transtab-entry-size child-silent-after-fork command-line-only compress-pos \
    default-suppressions dsymutil error-exitcode error-limit error-markers exit-on-first-error \
    fair-sched fullpath-after gen-suppressions input-fd keep-debuginfo kernel-variant \
    main-stacksize max-stackframe max-threads merge-recursive-frames num-callers \
    num-transtab-sectors px-default px-file-backed read-inline-info read-var-info redzone-size \
    resync-filter run-cxx-freeres run-libc-freeres show-below-main show-emwarns show-error-list \
    sigill-diagnostics sim-hints smc-check soname-synonyms suppressions time-stamp \
    unw-stack-scan-frames unw-stack-scan-thresh valgrind-stacksize vex-guest-max-insns \
    vex-iropt-register-updates vgdb-poll vgdb-shadow-registers";

/// Options that rprof cannot honour: their names, the value that asks for nothing, and why.
const UNHONOURED: [(&str, &str, &str); 8] = [
    ("collect-bus collect-alloc", "no", "a sampler does not count these"),
    ("collect-systime", "no", "time in the kernel is sampled like any other, as root"),
    ("simulate-wb simulate-hwpref cacheuse I1 D1 LL L2", "no", "no cache is simulated"),
    ("fn-skip skip-plt skip-direct-rec dump-bb dump-bbs", "", "stacks are written as they are"),
    ("dump-line compress-strings demangle", "yes", "files always have lines, ids and plain names"),
    ("trace-children-skip trace-children-skip-by-arg", "", "all children are traced, or none"),
    (
        "vgdb-error vgdb-stop-at track-fds xml xml-fd xml-file xml-socket",
        "no",
        "this is no debugger",
    ),
    ("log-socket extra-debuginfo-path debuginfo-server", "", "rprof has no such setting"),
];

/// The options that come before the command line's: from `~/.valgrindrc`, `VALGRIND_OPTS` and
/// `./.valgrindrc`.
pub fn defaults() -> Vec<OsString> {
    let read = |folder: Option<PathBuf>| {
        let place = OutputPath::resolve(&folder?.join(".valgrindrc")).ok()?;
        let file = place.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK).ok()?;
        // Options choose the files to write, so nobody else may have a say in them.
        let status = file.metadata().ok()?;
        let is_ours = status.uid() == nix::unistd::geteuid().as_raw() && status.mode() & 0o002 == 0;
        (is_ours && status.is_file()).then(|| io::read_to_string(file).ok())?
    };
    let home = std::env::home_dir();
    let here = std::env::current_dir().ok().filter(|here| Some(here) != home.as_ref());
    let texts = [read(home), std::env::var("VALGRIND_OPTS").ok(), read(here)];
    let words =
        texts.iter().flatten().flat_map(|it| it.trim_start_matches('\u{feff}').split_whitespace());
    words
        .filter(|word| word.starts_with('-') && !word.starts_with("--tool="))
        .map(Into::into)
        .collect()
}

/// Puts Valgrind's options into rprof's spelling. Also says which are left out for a reason.
pub fn translate(words: &[OsString]) -> (Vec<OsString>, Vec<String>) {
    let (mut options, mut remarks) = (Vec::<OsString>::new(), Vec::new());
    for word in words {
        let text = word.to_str().unwrap_or_default();
        let text =
            text.strip_prefix("--callgrind:").or(text.strip_prefix("--")).unwrap_or_default();
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_among = |names: &str| names.split_whitespace().any(|it| it == name);
        let is_another_tools = name.contains(':');
        if name == "toggle-collect" {
            // It implies --collect-atstart=no, and the later word counts.
            options.retain(|it| !it.as_encoded_bytes().starts_with(b"--collect-atstart="));
        }
        if let Some((_, harmless, reason)) = UNHONOURED.iter().find(|it| is_among(it.0)) {
            remarks.extend((value != *harmless).then(|| format!("ignoring --{name}: {reason}")));
        } else if matches!(stem, "separate-callers" | "separate-recs") && stem != name {
            options.push(format!("--{stem}={}={value}", &name[stem.len()..]).into());
        } else if !is_among(WITHOUT_EFFECT) && !is_another_tools && word != "-s" {
            options.push(if text.is_empty() { word.clone() } else { format!("--{text}").into() });
        }
    }
    remarks.dedup();
    (options, remarks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valgrinds_spellings_are_translated() {
        let line = "-q --smc-check=all --separate-callers3=f --collect-alloc=yes --collect-bus=no \
                    --collect-atstart=yes --callgrind:toggle-collect=g --separate-recs=1";
        let (options, remarks) =
            translate(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(
            options,
            ["-q", "--separate-callers=3=f", "--toggle-collect=g", "--separate-recs=1"]
        );
        assert_eq!(remarks, ["ignoring --collect-alloc: a sampler does not count these"]);
    }
}
