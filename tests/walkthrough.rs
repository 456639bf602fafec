//! Runs the commands of `docs/walkthrough.md`, and checks what the page says of their output.

use crate::support::{Scratch, have};

const PAGE: &str = include_str!("../docs/walkthrough.md");

fn code_blocks(language: &str) -> Vec<&'static str> {
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The words of a line that are the same in every run: all but its figures and their units.
fn wording(line: &str) -> impl Iterator<Item = &str> {
    let is_figure = |word: &str| {
        word.trim_start_matches(['+', '-']).starts_with(|first: char| first.is_ascii_digit())
            || ["s", "ms", "us", "ns"].contains(&word.trim_end_matches(','))
    };
    line.split_whitespace().filter(move |word| !is_figure(word))
}

/// The first line of the table with this title.
fn first_row<'a>(text: &'a str, title: &str) -> &'a str {
    let row = text.lines().skip_while(|line| !line.starts_with(title)).nth(2);
    row.unwrap_or_else(|| panic!("no `{title}` in {text}"))
}

/// Each of the first lines that are `shown` is in `printed`, perhaps with more words.
fn assert_prints(printed: &str, shown: &str, lines: usize) {
    for expected in shown.lines().take(lines).filter(|&line| line != "…") {
        let matches = |line| {
            let mut words = wording(line);
            wording(expected).all(|word| words.any(|it| it == word))
        };
        assert!(printed.lines().any(matches), "no `{expected}` in {printed}");
    }
}

#[test]
fn the_walkthrough_finds_the_slow_line_and_confirms_the_fix() {
    if !have(&["cc"]) {
        return;
    }
    let scratch = Scratch::new();
    let steps = code_blocks("sh").join("echo NEXT STEP\n");
    let output = scratch.run(&format!("set -e; exec 2>&1; ln -s \"$W/..\" tests\n{steps}")).stdout;
    let [record, report, record_again, diff] =
        output.split("NEXT STEP\n").collect::<Vec<_>>().try_into().unwrap();
    let [shown_record, shown_report, shown_diff] = code_blocks("text").try_into().unwrap();

    // The fix does not change the answer.
    let answer = |text: &str| text.lines().find(|it| it.ends_with("a text")).unwrap().to_owned();
    assert_eq!(answer(record), answer(record_again));
    assert_prints(record, shown_record, 2);

    // The smaller rows have too few samples to come out alike each time.
    assert_prints(report, shown_report, 5);
    let (share, place) = first_row(report, "Your hottest lines").split_once('%').unwrap();
    assert!(first_row(shown_report, "Your hottest lines").ends_with(place), "{report}");
    assert!(share.trim().parse::<f64>().unwrap() > 60.0, "{report}");

    assert_prints(diff, shown_diff, 5);
    let row = first_row(diff, "Changed");
    let change = row.split_whitespace().find(|word| word.starts_with(['+', '-'])).unwrap();
    assert!(change.starts_with('-') && row.ends_with("lowercase (words)"), "{diff}");
}
