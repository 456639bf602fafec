use rprof_profile::testing;

use super::{has_controls, hostile, saved};
use crate::support::{Scratch, have};

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("cp $W/reading/lines.cc 'my größe.cc'; c++ -O2 {flags} -o lines my*.cc"));
    scratch
}

/// The self share of the first line that has `text`.
fn share(listing: &str, text: &str) -> f64 {
    let line = listing.lines().find(|line| line.contains(text));
    let line = line.unwrap_or_else(|| panic!("no {text} in {listing}"));
    line.split('%').next().unwrap().trim().parse().unwrap()
}

#[test]
fn shows_the_users_line_and_its_instructions() {
    if !have(&["c++"]) {
        return;
    }
    let scratch = built("-g -Wl,--build-id");
    scratch.run("rprof record -q -e cpu-clock:u -F 4000 ./lines");
    let listing = scratch.run("rprof annotate").stdout;
    assert!(listing.starts_with("demo::sum(") && listing.contains("addsd   (%r"), "{listing}");
    assert!(share(&listing, "// the hot line") > 80.0);
    assert!(share(&scratch.run("rprof report -s srcline").stdout, "my größe.cc:11") > 80.0);
    assert!(listing.starts_with(&scratch.run("rprof annotate sum --source").stdout));
    let main = scratch.run("rprof annotate main -M intel").stdout;
    assert!(main.contains("↳ demo::sum(") && main.contains(" <demo::sum>"), "{main}");
    let similar = scratch.try_run("rprof annotate demo").stderr;
    assert!(
        similar.contains("no function with a cost is called `demo`")
            && similar.contains("demo::sum")
    );

    scratch.run("mkdir moved; mv my*.cc moved");
    assert!(scratch.run("rprof annotate").stdout.contains("is not there. Try --source-dir"));
    assert!(scratch.run("rprof annotate --source-dir moved").stdout.contains("the hot line"));

    scratch.run("mv moved/* .; c++ -O1 -Wl,--build-id -o lines my*.cc; touch -d tomorrow my*.cc");
    let stale = scratch.run("rprof annotate").stdout;
    assert!(stale.contains("It is newer than the profile"), "{stale}");
    assert!(stale.contains("lines has changed since") && !stale.contains("addsd"), "{stale}");
}

#[test]
fn takes_a_callgrind_file() {
    if !have(&["c++", "valgrind"]) {
        return;
    }
    let scratch = built("-gdwarf-4 -DROUNDS=20");
    scratch.run("valgrind -q --tool=callgrind --dump-instr=yes --callgrind-out-file=out ./lines");
    let listing = scratch.run("rprof annotate demo::sum out --asm --cost absolute").stdout;
    let adds = listing.lines().filter(|line| line.contains("addsd"));
    let counts = adds
        .filter_map(|line| line.split_whitespace().next()?.replace(',', "").parse::<u64>().ok());
    assert_eq!(counts.sum::<u64>(), 200_000, "{listing}");
    assert!(scratch.run("rprof annotate main out --source").stdout.contains("(20 calls)"));
}

#[test]
fn the_hottest_function_is_one_of_the_users() {
    let mut profile = testing::profile("main;build;malloc@libc.so 95 \n main 5");
    profile.libraries[0].path = "/home/app".to_owned();
    let scratch = saved(&profile);
    let listing = scratch.run("rprof annotate --source").stdout;
    assert!(listing.starts_with("build\n") && listing.contains("↳ malloc"), "{listing}");
    assert!(scratch.run("rprof annotate -d libc.so").stdout.starts_with("malloc\n"));
}

#[test]
fn hostile_names_and_sources_stay_text() {
    let mut profile = hostile();
    profile.files[0] = "main.c".to_owned();
    let scratch = saved(&profile);
    scratch.run(r"printf '\357\273\277int \033[2J\377main;\r\n' > main.c");
    let text = scratch.run("rprof annotate '*'").stdout;
    assert!(!has_controls(&text) && text.contains("1  int \\u{1b}[2J\u{fffd}main;\n"), "{text}");
}
