//! Folded stacks, the input of flame graph tools: `main;parse;memcpy 3003003` on each line.

use std::io::{self, Write};

use rprof_profile::analysis::{Selection, StackTree, plain};

/// Writes each distinct stack once, root first, with its weight in the first selected event.
/// With `by_thread`, a frame `NAME-TID` comes before the root.
pub fn write(out: &mut impl Write, selection: &Selection, by_thread: bool) -> io::Result<()> {
    if !by_thread {
        return write_tree(out, &selection.tree(), String::new());
    }
    for ((tid, name), stacks) in selection.trees_by(|thread| (thread.tid, &thread.name)) {
        let mut line = String::new();
        push_frame(&mut line, &format!("{}-{tid}", plain(name).trim_start()));
        write_tree(out, &stacks, line)?;
    }
    Ok(())
}

fn write_tree(out: &mut impl Write, stacks: &StackTree, mut line: String) -> io::Result<()> {
    let name = |symbol| stacks.code().bare_name(symbol);
    // For each depth of the path, the length of the line before its frame.
    let (mut starts, mut number) = (vec![line.len()], itoa::Buffer::new());
    stacks.try_for_each_branch(name, |depth, symbol, weight| {
        starts.truncate(depth + 1);
        line.truncate(starts[depth]);
        push_frame(&mut line, name(symbol));
        starts.push(line.len());
        if weight == 0 {
            return Ok(());
        }
        line.extend([" ", number.format(weight), "\n"]);
        out.write_all(line.as_bytes())
    })
}

/// The format has no escapes, and Rust's array types and Java's signatures hold semicolons.
fn push_frame(line: &mut String, name: &str) {
    if !line.is_empty() {
        line.push(';');
    }
    match name.bytes().any(|byte| byte == b';') {
        true => line.push_str(&name.replace(';', ":")),
        false => line.push_str(name),
    }
}

#[cfg(test)]
mod tests {
    use rprof_profile::Profile;
    use rprof_profile::analysis::{Code, Filter, Inlining};
    use rprof_profile::testing;

    use super::*;

    fn folded(profile: &Profile, by_thread: bool) -> String {
        let code = Code::new(profile, Inlining::Shown);
        let mut out = Vec::new();
        write(&mut out, &Selection::new(&code, &Filter::default()), by_thread).unwrap();
        String::from_utf8(out).unwrap().replace("000000\n", "\n")
    }

    #[test]
    fn equal_stacks_make_one_line() {
        let stacks = "main:1;_Z1fi 1 \n main:2;+_Z1fd 2 \n main;b;b 4 \n ...;b 8 \n 16 \n main 32";
        assert_eq!(
            folded(&testing::profile(stacks), false),
            "[truncated];b 8\n[unknown] 16\nmain 32\nmain;b;b 4\nmain;f 3\n"
        );
    }

    #[test]
    fn a_name_stays_one_frame() {
        let mut profile = testing::profile("thread 1 2 a;\x07 \n main;f 1");
        profile.functions[1].symbol = Some("<[u8; 4]>::f 7\nforged".to_owned());
        assert_eq!(folded(&profile, true), "a:\\u{7}-2;main;<[u8: 4]>::f 7\\nforged 1\n");
    }
}
