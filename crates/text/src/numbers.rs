//! Numbers as people read them.

use rprof_profile::analysis::{Cost, Ratio, share};
use rprof_profile::{Event, Unit};

/// Such as `12,345`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// To three digits, such as `~1,230,000`.
pub fn estimate(number: u64) -> String {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(2));
    format!("~{}", grouped(number.saturating_add(unit / 2) / unit * unit))
}

/// Such as `1 sample` or `2,000 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// Such as `3.1 s` or `250 ms`.
pub fn duration(nanoseconds: u64) -> String {
    let time = nanoseconds as f64;
    match nanoseconds {
        999_500_000.. => format!("{:.1} s", time / 1e9),
        9_950_000.. => format!("{:.0} ms", time / 1e6),
        _ => format!("{:.1} ms", time / 1e6),
    }
}

/// For a column, such as `3.142 s` or `12.5 us`.
pub fn precise_duration(nanoseconds: f64) -> String {
    match nanoseconds {
        999_950_000.0.. => format!("{:.3} s", nanoseconds / 1e9),
        999_950.0.. => format!("{:.1} ms", nanoseconds / 1e6),
        999.95.. => format!("{:.1} us", nanoseconds / 1e3),
        _ => format!("{nanoseconds:.1} ns"),
    }
}

/// Such as `3.1 s of cpu-clock` or `12,345 cycles`.
pub fn amount(weight: u64, event: &Event) -> String {
    let name = crate::plain(&event.name);
    match event.unit {
        Unit::Nanoseconds => format!("{} of {name}", duration(weight)),
        Unit::Count => format!("{} {name}", grouped(weight)),
    }
}

/// A share for a sentence, such as `99.9%`. It says 0% or 100% only when that is exact.
pub fn percent(part: u64, whole: u64) -> String {
    match share(part, whole) * 100.0 {
        _ if part == 0 => "0%".to_owned(),
        _ if part >= whole => "100%".to_owned(),
        ..0.05 => "under 0.1%".to_owned(),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}

/// Such as `1.25` or `3.5%`.
pub fn ratio(ratio: &Ratio, costs: &[Cost]) -> Option<String> {
    let value = ratio.of(costs)?;
    Some(if ratio.is_share { format!("{:.1}%", 100.0 * value) } else { format!("{value:.2}") })
}

/// Those that are known, such as `IPC 1.52, branch-miss 3.0%`.
pub fn ratios(all: &[Ratio], costs: &[Cost]) -> Option<String> {
    let figure = |of: &Ratio| Some(format!("{} {}", crate::plain(&of.name), ratio(of, costs)?));
    let figures = Vec::from_iter(all.iter().filter_map(figure));
    (!figures.is_empty()).then(|| figures.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1000, 1234567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([7, 999, 1235, 99_960].map(estimate), ["~7", "~999", "~1,240", "~100,000"]);
        assert_eq!([counted(1, "process"), counted(2, "process")], ["1 process", "2 processes"]);
        assert_eq!(
            [400_000, 250_000_000, 999_900_000].map(duration),
            ["0.4 ms", "250 ms", "1.0 s"]
        );
        let of_a_million = [0, 1, 125_000, 999_999, 1_000_000].map(|n| percent(n, 1_000_000));
        assert_eq!(of_a_million, ["0%", "under 0.1%", "12.5%", "99.9%", "100%"]);
    }
}
