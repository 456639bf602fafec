//! The recording that `rprof --tool=callgrind` keeps beside its files.

use super::*;

/// The stacks of what `rprof convert` reads, from the last `app::` function on.
fn stacks(scratch: &Scratch, input: &str) -> Vec<String> {
    let folded = scratch.run(&format!("rprof convert --folded -o - {input}")).stdout;
    let stacks = folded.lines().filter_map(|line| {
        let caller = line.rsplit_once("app::")?.1.split(['(', ';']).next()?;
        Some(format!("{caller} {}", &line.rsplit_once(";phase_")?.1[..1]))
    });
    Vec::from_iter(stacks.collect::<std::collections::BTreeSet<_>>())
}

#[test]
fn a_dump_is_read_with_the_stacks_of_its_recording() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased first[ a ] second[ b ] fork[ first[ d ] ] c first[ e ]";
    let pid = scratch.run(&format!("echo $$; exec {RPROF} --dump-before=phase_c {program}")).stdout;
    let base = format!("callgrind.out.{}", pid.lines().next().unwrap());
    assert_eq!(stacks(scratch, ""), ["first a", "first d", "first e", "second b"]);
    assert_eq!(stacks(scratch, &base), ["first e"]);
    let (dump, exact) = (format!("{base}.1"), ["first a", "second b"]);
    assert_eq!(stacks(scratch, &dump), exact);
    assert!(
        scratch.run(&format!("rprof report {dump} --no-recording")).stdout.contains("estimates")
    );
    assert_eq!(scratch.run(&format!("rprof report {dump} -e Samples")).stderr, "");
    scratch.run(&format!("{RPROF} true"));
    assert!(scratch.run(&format!("rprof report {dump}")).stderr.contains("from rprof.data.old"));
    scratch.run(&format!("{RPROF} true"));
    assert!(scratch.run(&format!("rprof report {dump}")).stdout.contains("estimates"));
}

#[test]
fn debug_files_can_be_given_afterwards() {
    let Some(scratch) = &phased("-g") else { return };
    scratch.run(
        "id=$(readelf -n phased | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p'); \
         mkdir -p debug/.build-id/${id%/*}; cp phased debug/.build-id/$id.debug; strip phased",
    );
    scratch.run(&format!("{RPROF} ./phased first[ a ]"));
    assert_eq!(stacks(scratch, "callgrind.out.*"), [""; 0]);
    assert_eq!(stacks(scratch, "callgrind.out.* --debug-dir debug"), ["first a"]);
}

#[test]
fn no_run_fails_for_the_sake_of_its_recording() {
    let scratch = &Scratch::new();
    let recordings = || scratch.run("find . -name '*.data*' | tr -d 0-9 | sort; rm -rf ./*").stdout;
    let all = [(); 4].map(|()| scratch.start(&format!("{RPROF} sh -c 'echo; read line'")));
    let all = all.map(|mut running| (running.read_line(), running).1);
    assert!(all.map(|running| running.finish().stderr).iter().all(String::is_empty));
    assert_eq!(recordings(), "./rprof..data\n".repeat(3) + "./rprof.data\n");
    for (options, expected) in [
        ("--callgrind-out-file=folder/out", "./folder/rprof.data\n"),
        ("--callgrind-out-file=/dev/null", ""),
        ("--output=/dev/null", ""),
        ("--output=own.%p.data", "./own..data\n"),
    ] {
        scratch.run(&format!("mkdir folder; {RPROF} {options} true"));
        assert_eq!(recordings(), expected, "{options}");
    }
    scratch.run(&format!("mkdir rprof.data; {RPROF} true"));
    assert_eq!(recordings(), "./rprof..data\n./rprof.data\n");
}
