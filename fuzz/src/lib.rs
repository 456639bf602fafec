//! What the fuzz targets share. They run in the folder that `scripts/fuzz` prepares.

mod library;
pub mod panics;

pub use library::name_library;
use rprof_profile::Profile;
use rprof_profile::analysis::{Code, Filter, Inlining, Selection, Weighting};
use rprof_symbols::DebugFileLocator;
use rprof_view::report::{self, Options};

/// Makes `function`, which takes a slice of bytes, the fuzz target of this executable.
#[macro_export]
macro_rules! target {
    ($function:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::panics::set_hook(), |input: &[u8]| {
            $crate::panics::keep_input_of_new(input, $function);
        });
    };
}

/// Finds the small programs that the seeds were made from, and neither libraries nor servers.
pub fn locator() -> DebugFileLocator {
    DebugFileLocator { debug_dirs: Vec::new(), symfs: Some("programs".into()), debuginfod: None }
}

/// Does what `rprof report` does, with each weighting that the profile allows.
pub fn report(mut profile: Profile) {
    rprof_api::load::join_events(&mut profile);
    write_report(&profile);
    for weighting in Weighting::ALL.into_iter().filter(|it| it.source(&profile).is_ok()) {
        let mut weighed = profile.clone();
        weighting.apply(&mut weighed).unwrap();
        write_report(&weighed);
    }
}

fn write_report(profile: &Profile) {
    let code = Code::new(profile, Inlining::Shown);
    let options = Options { width: Some(80), ..Options::default() };
    // A sink would skip the formatting.
    let mut text = Vec::new();
    report::write(&mut text, &Selection::new(&code, &Filter::default()), &options).unwrap();
}
