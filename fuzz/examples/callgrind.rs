//! Callgrind files.

#![no_main]

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    if let Ok(loaded) = rprof_convert::callgrind::read(input) {
        rprof_fuzz::report(loaded.profile);
    }
}
