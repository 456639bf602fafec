//! Names and the values of flags. The first byte of an input chooses the parser.

#![no_main]

// These are private to the executable, and need nothing else of it.
#[path = "../../crates/cli/src/reading/call_graph.rs"]
mod call_graph;
#[path = "../../crates/cli/src/reading/values.rs"]
mod values;

use std::path::Path;
use std::sync::LazyLock;

use rprof_callgrind::FileName;
use rprof_profile::analysis::{Parameters, Pattern, demangle, plain};
use rprof_sampler::live::BranchFilter;
use rprof_sampler::spec::{self, Machine};
use rprof_text::shorten;

/// `fuzz/seeds` makes it of a file in `spec/machines`.
static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::at(Path::new("sysfs")));

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    let Some((parser, text)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(text);
    match parser {
        b'd' => symbol(text),
        b'n' => name(text),
        b'e' => events(text),
        b't' => times(text),
        b'p' => pattern(text),
        b'l' => drop(values::names(text)),
        b'g' => drop(call_graph::parse(text)),
        b'c' => drop(spec::number_list(text)),
        b'j' => drop(text.parse::<BranchFilter>()),
        b'f' => drop(FileName::parse(text.as_ref()).map(|name| name.path(1))),
        _ => {}
    }
}

fn symbol(text: &str) {
    for parameters in [Parameters::Shown, Parameters::Hidden] {
        demangle(text, parameters).inspect(|demangled| name(demangled));
    }
}

fn name(text: &str) {
    let text = plain(text);
    shorten::brief(&text);
    shorten::path(&text);
    for room in [1, 30] {
        shorten::function(&text, room);
        shorten::for_box(&text, room);
    }
}

fn events(list: &str) {
    match MACHINE.parse(list) {
        Ok(specs) => {
            for spec in specs {
                spec.encodings.iter().for_each(|encoding| _ = spec.attr(encoding));
            }
        }
        Err(error) => drop(error.to_string()),
    }
}

fn times(text: &str) {
    for span in values::spans(text).unwrap_or_default() {
        let times = values::in_recording(&span, 500_000_000_000..510_000_000_000);
        assert!(times.start <= times.end);
    }
}

fn pattern(text: &str) {
    let (pattern, name) = text.split_once('\n').unwrap_or((text, text));
    assert!(Pattern::from(pattern).matches(name) || pattern != name);
}
