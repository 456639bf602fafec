//! Callgrind's monitor commands, and its replies.

use super::packet;
use rprof_control::{Answer, Command, Status};

/// `None` if the packet is no monitor command, or an unknown one.
pub fn parse(body: &[u8]) -> Option<Command> {
    let line = packet::from_hex(body.strip_prefix(b"qRcmd,")?)?;
    let line = String::from_utf8_lossy(&line);
    let (verb, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    Some(match (verb, rest.trim()) {
        ("dump", hint) => Command::Dump { hint: (!hint.is_empty()).then(|| hint.into()) },
        ("zero", "") => Command::Zero,
        ("instrumentation", "on") => Command::Resume,
        ("instrumentation", "off") => Command::Pause,
        ("instrumentation", "") | ("status", _) => Command::Status,
        ("v.kill", "") => Command::Stop,
        _ => return None,
    })
}

/// What `vgdb` is to print.
pub fn text(answer: &Answer) -> String {
    match answer {
        Answer::Done | Answer::Wrote(_) => String::new(),
        Answer::Failed(cause) => format!("rprof: {cause}\n"),
        Answer::Status(Status { paused: true, .. }) => "instrumentation: off\n".into(),
        Answer::Status(status) => status_lines(status).join("\n") + "\n",
    }
}

fn status_lines(status: &Status) -> Vec<String> {
    let mut lines = vec!["instrumentation: on".to_owned()];
    // `callgrind_control -s` needs these, and a sampler counts none of them.
    let counts = ["executed-bbs", "executed-calls", "distinct-bbs", "distinct-calls"];
    let counts = counts.into_iter().chain(["distinct-functions", "distinct-contexts"]);
    lines.extend(counts.map(|key| format!("{key}: 0")));
    lines.push(format!("events: {}", status.events.join(" ")));
    // The script keeps threads in arrays by their numbers, so these must be small.
    lines.push(format!("threads: {}", spaced(1..=status.threads.len())));
    for (number, thread) in (1..).zip(&status.threads) {
        lines.push(format!("events-{number}: {}", spaced(&thread.costs)));
        for (depth, entry) in thread.stack.iter().enumerate() {
            lines.push(format!("function-{number}-{depth}: {}", entry.function));
            if depth + 1 < thread.stack.len() {
                lines.push(format!("calls-{number}-{depth}: 1"));
                lines.push(format!("events-{number}-{depth}: {}", spaced(&entry.costs)));
            }
        }
    }
    lines
}

fn spaced(numbers: impl IntoIterator<Item: ToString>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    #[test]
    fn commands_are_understood() {
        let parse =
            |line: &str| parse(format!("qRcmd,{}", packet::to_hex(line.as_bytes())).as_bytes());
        assert_eq!(parse("dump "), Some(Command::Dump { hint: None }));
        assert_eq!(parse("dump two words"), Some(Command::Dump { hint: Some("two words".into()) }));
        assert_eq!(parse("instrumentation off"), Some(Command::Pause));
        assert_eq!(parse("status internal"), Some(Command::Status));
        assert_eq!([parse("instrumentation of"), parse("zero all"), parse("")], [None, None, None]);
    }

    proptest! {
        #[test]
        fn a_damaged_command_is_unknown_or_another_command(
            line in "(dump|zero|status|instrumentation o(n|ff)|v\\.kill)?\\PC{0,20}",
            damage in proptest::collection::vec((any::<Index>(), any::<u8>()), 0..3),
            end: Index,
        ) {
            let mut body = format!("qRcmd,{}", packet::to_hex(line.as_bytes())).into_bytes();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
            body.truncate(end.index(body.len() * 2));
            if parse(&body) == Some(Command::Stop) {
                let line = packet::from_hex(&body[6..]).unwrap();
                prop_assert_eq!(str::from_utf8(&line).unwrap().trim(), "v.kill");
            }
        }

        #[test]
        fn a_hint_arrives_as_it_was_given(hint in "\\S(\\PC{0,40}\\S)?") {
            let body = format!("qRcmd,{}", packet::to_hex(format!("dump {hint}").as_bytes()));
            prop_assert_eq!(parse(body.as_bytes()), Some(Command::Dump { hint: Some(hint) }));
        }
    }
}
