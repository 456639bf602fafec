//! The three forms in which `stat` prints, each with perf's columns.

use std::time::Duration;

use rprof_text::numbers::grouped;
use rprof_text::plain;
use serde_json::json;

use crate::rows::{CounterRow, Mean, Measured, Metric, NOT_COUNTED};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout<'a> {
    Table,
    /// With this between them.
    Fields(&'a str),
    Json,
}

impl Layout<'_> {
    pub fn totals(self, subject: &str, rows: &[CounterRow], runs: &[Measured]) -> String {
        let lines: String = rows.iter().map(|row| self.line(None, row, runs.len() > 1)).collect();
        if self != Layout::Table {
            return lines;
        }
        let elapsed = Mean::of(runs.iter().map(|run| run.elapsed.as_secs_f64()));
        let (repeats, mut times) = match elapsed.error.zip(elapsed.error_percent()) {
            Some((error, percent)) => (
                format!(" ({} runs)", runs.len()),
                format!(
                    "{:>18.6} +- {error:.6} seconds time elapsed  ( +-{percent:6.2}% )\n",
                    elapsed.value
                ),
            ),
            None => (String::new(), format!("{:>18.9} seconds time elapsed\n", elapsed.value)),
        };
        if let [Measured { cpu_times: Some(cpu_times), .. }] = runs {
            let [user, system] = cpu_times.map(|time| time.as_secs_f64());
            times += &format!("\n{user:>18.9} seconds user\n{system:>18.9} seconds sys\n");
        }
        let subject = plain(subject);
        format!("\n Performance counter stats for {subject}{repeats}:\n\n{lines}\n{times}\n")
    }

    pub fn interval(self, time: Duration, rows: &[CounterRow], is_first: bool) -> String {
        let has_heading = self == Layout::Table && is_first;
        let heading =
            has_heading.then(|| "#           time             counts unit events\n".into());
        heading
            .into_iter()
            .chain(rows.iter().map(|row| self.line(Some(time), row, false)))
            .collect()
    }

    fn line(self, time: Option<Duration>, row: &CounterRow, is_mean: bool) -> String {
        let time = time.map(|time| format!("{:>6}.{:09}", time.as_secs(), time.subsec_nanos()));
        let error =
            is_mean.then(|| row.count.ok().and_then(|it| it.error_percent()).unwrap_or(0.0));
        let line = match self {
            Layout::Table => table_line(time, row, error),
            Layout::Fields(separator) => fields(time, row, error).join(separator),
            Layout::Json => json_line(time, row, error),
        };
        line + "\n"
    }
}

fn count(row: &CounterRow, decimals: usize) -> String {
    row.count.map_or_else(String::from, |mean| format!("{:.decimals$}", mean.value))
}

fn usual_count(row: &CounterRow) -> String {
    count(row, if row.has_fraction { 2 } else { 0 })
}

fn percent_running(row: &CounterRow) -> f64 {
    100.0 * row.multiplexed.unwrap_or(if row.count == Err(NOT_COUNTED) { 0.0 } else { 1.0 })
}

fn table_line(time: Option<String>, row: &CounterRow, error: Option<f64>) -> String {
    let mut count = usual_count(row);
    let whole = count.find('.').unwrap_or(count.len());
    if let Ok(number) = count[..whole].parse() {
        count.replace_range(..whole, &grouped(number));
    }
    let metric = row.metric.as_ref().map(|&Metric { value, decimals, is_percentage, meaning }| {
        let sign = if is_percentage {
            "%"
        } else if decimals < 3 {
            " "
        } else {
            ""
        };
        format!("# {:>8} {meaning}", format!("{value:.decimals$}{sign}"))
    });
    let (time, name) = (time.map(|time| time + " ").unwrap_or_default(), plain(&row.name));
    let (unit, metric) = (plain(&row.unit), metric.unwrap_or_default());
    let mut line = format!("{time}{count:>18} {unit:<4} {name:<32} {metric:<34}");
    if let Some(error) = error.filter(|&error| error > 0.0) {
        line += &format!("  ( +-{error:6.2}% )");
    }
    if row.multiplexed.is_some() {
        line += &format!("  ({:.2}%)", percent_running(row));
    }
    line.trim_end().to_owned()
}

fn fields(time: Option<String>, row: &CounterRow, error: Option<f64>) -> Vec<String> {
    let mut fields = Vec::from_iter(time);
    fields.extend([usual_count(row), row.unit.clone(), row.name.clone()]);
    fields.extend(error.map(|error| format!("{error:.2}%")));
    fields.extend([row.running.to_string(), format!("{:.2}", percent_running(row))]);
    let metric = |it: &Metric| [format!("{:.1$}", it.value, it.decimals), it.meaning.to_owned()];
    fields.extend(row.metric.as_ref().map(metric).unwrap_or_default());
    fields
}

fn json_line(time: Option<String>, row: &CounterRow, error: Option<f64>) -> String {
    let (value, meaning) = row.metric.as_ref().map_or((0.0, ""), |it| (it.value, it.meaning));
    let members = [
        ("interval", time.map(|time| time.trim_start().to_owned())),
        ("counter-value", Some(json!(count(row, 6)).to_string())),
        ("unit", Some(json!(row.unit).to_string())),
        ("event", Some(json!(row.name).to_string())),
        ("variance", error.map(|error| format!("{error:.2}"))),
        ("event-runtime", Some(row.running.to_string())),
        ("pcnt-running", Some(format!("{:.2}", percent_running(row)))),
        ("metric-value", Some(format!("{value:.6}"))),
        ("metric-unit", Some(json!(meaning).to_string())),
    ];
    let members = members.into_iter().filter_map(|(key, it)| Some(format!("\"{key}\" : {}", it?)));
    format!("{{{}}}", Vec::from_iter(members).join(", "))
}

#[cfg(test)]
mod tests {
    use rprof_sampler::live::{Counted, Reading};

    use super::*;
    use crate::rows::rows;

    /// Of a machine with a PMU, on which the last two events took turns.
    fn run(scale: u64) -> Measured {
        let read = |(count, running): (u64, u64)| Counted::Read {
            reading: Reading { count: count * scale, lost: 0, available: 1000, running },
            user_only: false,
            only_on: None,
        };
        let counts = [(500_000_000, 1000), (1_500_000_000, 1000), (3_000_000_000, 1000)];
        let counts = counts.into_iter().chain([(7, 1000), (100_000, 500), (1000, 250), (0, 0)]);
        let counted = counts.map(read).chain([Counted::Unsupported]).collect();
        Measured { elapsed: Duration::from_secs(scale), counted, cpu_times: None }
    }

    fn printed(layout: Layout, runs: &[Measured]) -> String {
        let list = "task-clock,cycles,instructions,instructions:k,branches,branch-misses,r1,r2";
        layout.totals("'x'", &rows(&rprof_sampler::spec::parse(list).unwrap(), runs), runs)
    }

    #[test]
    fn counts_are_scaled_marked_and_compared() {
        assert_eq!(
            printed(Layout::Table, &[run(1)]),
            "
 Performance counter stats for 'x':

            500.00 msec task-clock                       #    0.500 CPUs utilized
     1,500,000,000      cycles                           #    3.000 GHz
     3,000,000,000      instructions                     #    2.00  insn per cycle
                 7      instructions:k                   #   14.000 /sec
           200,000      branches                         #  400.000 K/sec                    (50.00%)
             4,000      branch-misses                    #    2.00% of all branches          (25.00%)
     <not counted>      r1
   <not supported>      r2

       1.000000000 seconds time elapsed

"
        );
    }

    #[test]
    fn repeated_runs_give_the_standard_error_of_the_mean() {
        let fields = printed(Layout::Fields(";"), &[run(1), run(3)]);
        let expected = "8000;;branch-misses;50.00%;250;25.00;2.00;of all branches";
        assert_eq!(fields.lines().nth(5), Some(expected));
    }
}
