//! Each test types some keys, and states the whole screen.

use std::collections::VecDeque;

use crossterm::event::KeyCode;
use proptest::prelude::*;
use rprof_profile::testing;

use super::*;

const STACKS: &str = "
    thread 7 7 app
    main:2;parse:10;+peek:20 30
    main:2;parse:11;memcpy@libc.so 10
    main:3;eval:30;eval:30;eval:31 45
    thread 7 8 worker
    run;memcpy@libc.so 15
    event page-faults
    run 1";

struct Script {
    size: (usize, usize),
    inputs: VecDeque<Input>,
    screen: Vec<String>,
}

impl Console for Script {
    fn size(&self) -> (usize, usize) {
        self.size
    }

    fn draw(&mut self, lines: Vec<Line>) -> io::Result<()> {
        assert_eq!(lines.len(), self.size.1);
        assert!(lines.iter().all(|line| line.width() == self.size.0));
        self.screen = lines.iter().map(|line| line.text().trim_end().to_owned()).collect();
        Ok(())
    }

    fn is_behind(&self) -> bool {
        false
    }

    fn next(&mut self, _: bool) -> io::Result<Input> {
        Ok(self.inputs.pop_front().unwrap_or(Input::End))
    }

    fn live(&self) -> Option<&Live> {
        None
    }
}

fn keys(text: &str) -> impl Iterator<Item = Input> {
    let code = |character| match character {
        '\n' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        '\x08' => KeyCode::Backspace,
        _ => KeyCode::Char(character),
    };
    text.chars().map(move |character| Input::Key(code(character).into()))
}

fn play(
    profile: Profile,
    size: (usize, usize),
    inputs: impl Iterator<Item = Input>,
) -> Vec<String> {
    let mut script = Script { size, inputs: inputs.collect(), screen: Vec::new() };
    show(&mut script, profile, &Settings::default()).unwrap();
    script.screen
}

/// What is between the tabs and the line of keys, if they are typed on the page of functions.
fn body(typed: &str) -> String {
    body_of(STACKS, &format!("1{typed}"))
}

fn body_of(stacks: &str, typed: &str) -> String {
    let screen = play(testing::profile(stacks), (60, 16), keys(typed));
    format!("\n{}\n", screen[2..15].join("\n").trim_end())
}

#[test]
fn ratios_follow_the_cursor() {
    let stacks =
        "event cycles \n main;f 90 \n main;g 10 \n event instructions \n main;f 45 \n main;g 30";
    let line = |typed| play(testing::profile(stacks), (60, 16), keys(typed)).swap_remove(2);
    assert_eq!(line("1"), " Self: IPC 0.50");
    assert_eq!(line("1j"), " Self: IPC 3.00");
    assert_eq!(line("1jj"), " Self: too few samples to compare events");
}

#[test]
fn the_report_opens_with_the_hottest_lines() {
    let expected = "
   Cost  Your hottest lines, with the libraries that they ca
  45.0%  eval  src/app.c:31
  30.0%  peek  src/app.c:20
  15.0%  run  src/app.c:1
           100% of it in memcpy
  10.0%  parse  src/app.c:11
           100% of it in memcpy
";
    assert_eq!(body_of(STACKS, ""), expected);
    assert_eq!(body_of(STACKS, "j2"), body("j2"));
    assert!(body_of("main@libc.so 1", "").contains("1 function, by self cost"));
}

#[test]
fn a_line_leads_to_its_place_in_the_source() {
    // The next Enter follows the call under the line.
    assert!(body_of(STACKS, "jjj\nj\n").contains("Total  memcpy"));
    assert_eq!(body_of(STACKS, "jjj\n[\n"), body_of(STACKS, "jjj\n"));
    assert!(body_of("main 1 \n idle@libc.so 3", "\n").contains("75.0%      idle"));
    assert!(body_of("main;big 2 \n main;f:5;a@libc.so 3", "2").contains("60.0%  f\n"));
}

#[test]
fn one_key_shows_every_frame() {
    let stacks = "start@libc.so;main;f;sin@libm.so;+round:7 1";
    let mut profile = testing::profile(stacks);
    profile.functions[2].symbol = Some("main::{{closure}}".to_owned());
    let screen = |typed: String| play(profile.clone(), (60, 16), keys(&typed)).join("\n");
    for page in ["1", "3", "5"] {
        let (folded, whole) = (screen(page.to_owned()), screen(format!("a{page}")));
        assert!(folded.contains("main (closure)") && !folded.contains("round"), "{folded}");
        assert!(whole.contains("main::{{closure}}") && whole.contains("round"), "{whole}");
        assert_eq!(folded.contains("start"), page == "1");
    }
    assert!(screen("a".to_owned()).contains("100.0%  round  src/libm.so.c:7"));
}

#[test]
fn the_page_of_functions() {
    let screen = play(testing::profile(STACKS), (100, 21), keys("1jj")).join("\n");
    let expected = "
 app                                                              100 ms of cpu-clock · 100 samples
 0 Lines  1 Functions  2 Calls  3 Top-down  4 Bottom-up  5 Flame  6 Source  7 Instructions
   Self   Total            Library             6 functions, by self cost
  45.0%   45.0%  ███▋      app                 eval
  30.0%   30.0%  ██▍       app                 peek (inlined)
  25.0%   25.0%  ██        libc.so             memcpy
          85.0%  ██████▊   app                 main
          40.0%  ███▎      app                 parse
          15.0%  █▎        app                 run





─ Callers ───────────────────────────────────────── Callees ────────────────────────────────────────
  15.0%  run
  10.0%  parse



 ? help  q quit  Enter calls  s sort  / search  a all  e event  t thread  p part  % costs  o project";
    assert_eq!(format!("\n{screen}"), expected);
}

#[test]
fn a_function_too_narrow_for_the_flame_graph_stays_selected() {
    let screen = play(testing::profile("main;wide 999 \n main;thin 1"), (60, 16), keys("1j52"));
    assert_eq!(screen[3], "   0.1%    0.1%  thin");
}

#[test]
fn the_help_fits_a_standard_terminal() {
    let help = |width| play(testing::profile(STACKS), (width, 24), keys("?")).split_off(2);
    assert_eq!(help(80), help(200));
}

#[test]
fn calls_go_back_and_forward() {
    let memcpy = "
   Self   Total  Function
  25.0%   25.0%  memcpy

                 Callers
          15.0%    run
          10.0%    parse

                 Callees: none
";
    let parse = "
   Self   Total  Function
          40.0%  parse

                 Callers
          40.0%    main

                 Callees
          30.0%    peek (inlined)
          10.0%    memcpy
";
    assert_eq!(body("jj\n"), memcpy);
    assert_eq!(body("jj\njj\n"), parse);
    assert_eq!(body("jj\njj\n["), memcpy);
    assert_eq!(body("jj\njj\n[[]]"), parse);
}

#[test]
fn trees_open_at_the_selected_function() {
    assert_eq!(
        body("j3"),
        "
   Self   Total  Function
          85.0%  ▾ main
  45.0%   45.0%      eval (recursive)
          40.0%    ▾ parse
  30.0%   30.0%        peek (inlined)
  10.0%   10.0%        memcpy
          15.0%  ▸ run
"
    );
    assert_eq!(body("3/pee\n2"), body("j2"));
    assert_eq!(
        body("jj4j*%"),
        "
   Self   Total  Function
  45.0%   45.0%  ▸ eval (recursive)
  30.0%   30.0%  ▸ peek (inlined)
  25.0%   25.0%  ▾ memcpy
          60.0%      run
          40.0%    ▸ parse
"
    );
}

#[test]
fn the_flame_graph_zooms() {
    assert_eq!(
        body("5j"),
        "
   Self   Total  Function
  45.0%   45.0%  eval (recursive)
▏main                                              ▏run
▏eval                      ▏parse                  ▏memcpy
                           ▏peek             ▏memc…
"
    );
    assert_eq!(
        body("5jl\n"),
        "
   Self   Total  Function
          40.0%  parse
▏main
▏parse
▏peek                                        ▏memcpy
"
    );
    assert_eq!(body("5jl\n\x1bh"), body("5j"));
}

#[test]
fn lines_have_their_costs_without_the_source() {
    assert_eq!(
        body("/parse\n6"),
        "
   Self   Total  parse
 /src/app.c is not there. Try --source-dir.
          30.0%      10
          30.0%          ↳ peek (inlined)
          10.0%      11
          10.0%          ↳ memcpy
"
    );
}

#[test]
fn switches_change_the_numbers() {
    assert_eq!(
        body("tjj\n%%"),
        "
     Self     Total  2 functions, by self cost
  15.0 ms   15.0 ms  memcpy
            15.0 ms  run
"
    );
    assert_eq!(
        body("ej\n"),
        "
   Self   Total  1 function, by self cost
 100.0%  100.0%  run
"
    );
    assert!(body("i").contains("30.0%   40.0%  parse") && !body("i").contains("peek"));
    assert!(body("s").lines().nth(2).unwrap().ends_with("85.0%  main"));
}

#[test]
fn one_key_chooses_which_time_counts_and_another_lists_the_waits() {
    let mut profile =
        testing::profile("event running \n main;work:2 25 \n event waiting \n main;nap 75");
    profile.run.off_cpu = true;
    profile.events.iter_mut().for_each(|event| event.unit = rprof_profile::Unit::Nanoseconds);
    profile.join_wall_clock();
    let screen = |typed| play(profile.clone(), (80, 16), keys(typed)).join("\n");
    assert!(screen("").contains("75.0%  nap"), "{}", screen(""));
    assert!(screen("wgj\n").contains("100.0%  work"), "{}", screen("wgj\n"));
    assert!(screen("wgjj\n").contains("100.0%  nap"), "{}", screen("wgjj\n"));
    assert!(screen("W").contains("75.0 ms"), "{}", screen("W"));
}

#[test]
fn a_live_view_keeps_its_place() {
    let grown = testing::profile(&format!("{STACKS} \n run;inflate@libz.so 1"));
    let inputs = keys("1j3").chain([Input::Grown(Box::new(grown))]).chain(keys("2"));
    assert_eq!(
        play(testing::profile(STACKS), (60, 16), inputs)[2..15].join("\n").trim(),
        body("j2").trim()
    );
}

proptest! {
    #[test]
    fn any_keys_in_any_window_give_plain_text_that_fits(
        typed in "[0-7ajjkhlgGnNsetpoiczwW%<*?/\\[\\]\n\n\t\x1b\x08 名]{0,40}",
        size in (1..130usize, 1..30usize),
        stacks in prop::sample::select(&[STACKS, "", "...;?;f\x1b[2J名前;g\u{9b} 1 \n 2"][..]),
    ) {
        let screen = play(testing::profile(stacks), size, keys(&typed));
        prop_assert!(!screen.concat().contains(char::is_control));
    }
}
