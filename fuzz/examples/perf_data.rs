//! perf.data, through the record decoder and the recorder.

#![no_main]

use std::io::{Read, Seek, Write};

use rprof_sampler::perf_data;

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let mut start = Vec::new();
    (&file).take(64).read_to_end(&mut start).unwrap();
    if perf_data::is_perf_data(&start)
        && let Ok(loaded) = perf_data::read(&start, &file, &rprof_fuzz::locator(), &mut |_, _| {})
    {
        rprof_fuzz::report(loaded.profile);
    }
}
