use rprof_profile::Profile;
use rprof_profile::analysis::{Code, Filter, Inlining};
use rprof_profile::testing;

use super::*;

fn report(profile: &Profile, options: &Options) -> String {
    let code = Code::new(profile, Inlining::Shown);
    let mut out = Vec::new();
    write(&mut out, &Selection::new(&code, &Filter::default()), options).unwrap();
    String::from_utf8(out).unwrap()
}

fn hot_paths(stacks: &str) -> String {
    let text = report(&testing::profile(stacks), &Options::default());
    text[text.find("Hot paths").unwrap()..].to_owned()
}

/// `prefix0;prefix1;...`
fn chain(prefix: &str, length: usize) -> String {
    (0..length).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(";")
}

/// Moves the frames of `stacks` to a system library.
fn in_library(stacks: &str) -> String {
    let lines =
        stacks.lines().map(|line| line.trim().replace(';', "@libc.so;").replace(' ', "@libc.so "));
    Vec::from_iter(lines).join("\n")
}

#[test]
fn the_overview() {
    let profile = testing::profile(
        "thread 7 7 app
         main;parse;+peek:20 30
         main;parse:11;memcpy@libc.so 10
         main;eval;eval;eval:30 45
         thread 7 8 worker
         ...;memcpy@libc.so 15",
    );
    let expected = "\
app  (pid 7, 2 threads)
100 samples over 4.0 s, 85.0% of stacks whole
100 ms of cpu-clock, sampled every 1.0 ms
Warning: 15.0% of stacks are cut in libc.so: they go on past the copy of up to
  64 KiB, or in another stack. Record as root, on Linux 5.17 or later, to get
  them whole.

Your hottest lines, with the libraries that they call
    Cost  Function and line
   45.0%  eval  src/app.c:30
   30.0%  peek  src/app.c:20
   15.0%  [truncated]
            100% of it in memcpy
   10.0%  parse  src/app.c:11
            100% of it in memcpy

Threads
    Self  Name
   85.0%  app
   15.0%  worker

Libraries
    Self   Total  Library
   75.0%   85.0%  app
   25.0%   25.0%  libc.so

Functions
    Self   Total  Library  Function
   45.0%   45.0%  app      eval
   30.0%   30.0%  app      peek (inlined)
   25.0%   25.0%  libc.so  memcpy
                  … and 3 more (--percent-limit 0 lists all)

Hot paths (1% or more; -g shows the whole tree)
    Self   Total  Function
       -   85.0%  ├ main
   45.0%   45.0%  │ ├ eval (recursive)
       -   40.0%  │ └ parse
   30.0%   30.0%  │   ├ peek (inlined)
   10.0%   10.0%  │   └ memcpy
       -   15.0%  └ [truncated]
   15.0%   15.0%    memcpy
";
    assert_eq!(report(&profile, &Options { width: Some(80), ..Options::default() }), expected);
}

#[test]
fn hot_paths_without_a_project_skip_calls_that_only_pass_cost_on() {
    let (outer, inner) = (chain("a", 30), chain("b", 30));
    let expected = "\
Hot paths (1% or more; -g shows the whole tree)
    Self   Total  Function
       -  100.0%  a0
                  ⋮ 29 calls
       -  100.0%  main
       -   75.0%  ├ b0
                  │ ⋮ 28 calls
   75.0%   75.0%  │ b29
   25.0%   25.0%  └ leaf
";
    let stacks = format!("{outer};main;{inner} 3 \n {outer};main;leaf 1");
    assert_eq!(hot_paths(&in_library(&stacks)), expected);
}

#[test]
fn hot_paths_never_skip_a_function_of_the_project() {
    let (start, own) = (in_library(&format!("{};", chain("s", 30))), chain("f", 60));
    let text = hot_paths(&format!("{start}{own};slow 9 \n {start}{own};rare 1"));
    let names = text.lines().skip(2).filter_map(|line| line.rsplit(' ').next());
    assert_eq!(Vec::from_iter(names).join(";"), format!("{own};slow;rare"));
}

#[test]
fn hot_paths_follow_only_the_main_path_within_a_library() {
    let stacks = in_library("sort;merge 6 \n sort;swap 3 ").replace("sort", "main;sort");
    assert!(
        hot_paths(&stacks).ends_with("  main\n       -  100.0%  sort\n   66.7%   66.7%  merge\n")
    );
}

#[test]
fn a_project_without_lines_is_told_how_to_get_them() {
    let mut profile = testing::profile("main;parse;memcpy@libc.so 3 \n main 1");
    profile.locations.iter_mut().for_each(|it| (it.file, it.line) = (None, 0));
    let expected = "
    Cost  Function and line
   75.0%  parse
            100% of it in memcpy
   25.0%  main
For lines, build with -g and do not strip. For Rust, `cargo rprof run` does both.
";
    assert!(report(&profile, &Options::default()).contains(expected));
    profile.libraries[0].path = "/usr/bin/app".to_owned();
    assert!(report(&profile, &Options::default()).contains("install the debug package of app"));
}

#[test]
fn flags_for_tables_keep_every_function_and_its_exact_name() {
    let mut profile = testing::profile("main;f;sin@libm.so;+set_rounding 1");
    profile.functions[1].symbol = Some("main::{{closure}}".to_owned());
    let text = report(&profile, &Options::default());
    assert!(text.contains("main (closure)") && !text.contains("set_rounding"), "{text}");
    let text = report(&profile, &Options { percent_limit: Some(0.0), ..Options::default() });
    assert!(text.contains("  100.0%  100.0%  libm.so  set_rounding (inlined)\n"), "{text}");
    assert!(text.contains("main::{{closure}}") && !text.contains("hottest lines"), "{text}");
}

#[test]
fn hot_paths_gather_the_levels_of_a_recursion() {
    let level = |depth| format!("main{};malloc 1\n", ";list;item".repeat(depth));
    let expected = "\
Hot paths (1% or more; -g shows the whole tree)
    Self   Total  Function
       -  100.0%  main
       -  100.0%  list
       -  100.0%  item (recursive)
  100.0%  100.0%  malloc
";
    assert_eq!(hot_paths(&(1..200).map(level).collect::<String>()), expected);
}

#[test]
fn hot_paths_fit_a_screen_however_deep_or_wide_the_tree() {
    let deep = format!("main{};{} 1", ";a;b".repeat(25_000), chain("f", 500));
    let wide: String = (0..90).map(|n| format!("main;f{n} 1\n")).collect();
    let ladder: String = (1..90).map(|n| format!("{};leaf 1\n", chain("f", n))).collect();
    for stacks in [in_library(&deep), in_library(&ladder), wide] {
        assert!((3..=42).contains(&hot_paths(&stacks).lines().count()));
    }
}

#[test]
fn a_tree_says_where_its_depth_was_limited() {
    let (layout, direction) = (Layout::Graph, Direction::BottomUp);
    let calls = Some(Calls { layout, direction, threshold: 0.0, depth: 2, breadth: usize::MAX });
    let text = report(&testing::profile("a;b;c;d 1"), &Options { calls, ..Options::default() });
    assert!(
        text.ends_with("  d\n       -  100.0%  c\n                  ⋮ (--max-stack shows more)\n")
    );
}

#[test]
fn long_names_keep_within_the_width() {
    let mut profile = testing::profile("main;+f 1");
    let name = format!("ns::Map<{}>::insert(int)", "very_long_type, ".repeat(20));
    profile.functions[1].symbol = Some(name.clone());
    profile.run.command.push(name.clone());
    let text = report(&profile, &Options { width: Some(60), ..Options::default() });
    assert!(text.lines().all(|line| line.chars().count() <= 60), "{text}");
    assert!(text.contains("ns::Map<…>::insert(…) (inlined)"));
    assert_eq!(report(&profile, &Options::default()).matches(&name).count(), 4);
}

#[test]
fn events_are_columns() {
    let profile = testing::profile("f 3 \n g 1 \n event page-faults \n g 2");
    let (sort, children) = (Some(vec![SortKey::Symbol]), Children::Hidden);
    let expected = "
  cpu-clock  page-faults
       Self         Self  Function
      75.0%            -  f
      25.0%       100.0%  g
";
    assert!(
        report(&profile, &Options { sort, children, ..Options::default() }).ends_with(expected)
    );
}

#[test]
fn events_that_belong_together_give_ratios() {
    let profile = testing::profile(
        "event cpu-cycles:u \n f 4 \n event instructions:u \n f 6 \n g 2
         event LLC-loads \n f 8 \n event LLC-load-misses \n f 1 \n event LLC-load-misses:k \n f 1",
    );
    let (sort, children) = (Some(vec![SortKey::Symbol]), Children::Hidden);
    let text = report(&profile, &Options { sort, children, ..Options::default() });
    assert!(text.contains("\nIPC:u 2.00, LLC-load-miss 12.5%\n"), "{text}");
    assert!(text.contains(" 1.50          12.5%  f\n"), "{text}");
    assert!(text.ends_with("    -              -  g\n"), "{text}");
}

#[test]
fn topdown_shares_take_the_place_of_their_events() {
    let profile = testing::profile(
        "event cycles \n f 90 \n g 10
         event cpu_core/slots.total/ \n f 100 \n g 49 \n event cpu_core/slots.retiring/ \n f 50
         event cpu_core/slots.fe-bound/ \n f 10 \n g 9 \n event cpu_core/slots.be-bound/ \n f 30
         event cpu_atom/slots.retiring/ \n f 10 \n event cpu_atom/slots.bad-spec/ \n f 20
         event cpu_atom/slots.fe-bound/ \n f 30 \n event cpu_atom/slots.be-bound/ \n f 40",
    );
    let (sort, children) = (Some(vec![SortKey::Symbol]), Children::Hidden);
    let text = report(&profile, &Options { sort, children, ..Options::default() });
    let expected = "
  cycles  retiring  bad-spec  fe-bound  be-bound
    Self      Self      Self      Self      Self  Function
   90.0%     30.0%     15.0%     20.0%     35.0%  f
   10.0%         -         -         -         -  g
";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn counted_calls_show_their_cost_by_caller() {
    let mut profile = testing::profile(
        "main;f;f 6 \n main;+a;f 2 \n main;+f 50
         calls main;f 3 \n calls f;f 97 \n calls main;+a;f 900 \n calls main;rare 1",
    );
    let expected = "
          Calls       Per call  Function
          1,000         8.0 us  f
            900         2.2 us    from a
             97              -    from f
              3         2.0 ms    from main
              1              -  rare
              1              -    from main
";
    assert!(report(&profile, &Options::default()).contains(expected));

    profile.status.calls_missed = true;
    let text = report(&profile, &Options::default());
    assert!(text.contains(">= 1,000              ?  f\n") && !text.contains("exact"), "{text}");
}

#[test]
fn an_empty_recording_says_so() {
    assert!(report(&testing::profile(""), &Options::default()).contains("There are no samples"));
}
