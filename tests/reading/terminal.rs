//! The interactive views in a real terminal.

use super::recorded;
use crate::support::{Scratch, have, wait_until};

/// A shell in a tmux server of its own.
struct Tmux<'s>(&'s Scratch);

impl<'s> Tmux<'s> {
    fn start(scratch: &'s Scratch) -> Self {
        let tmux = Self(scratch);
        tmux.command("-u -f /dev/null new-session -d -x 100 -y 30 'PS1=ready: sh'");
        tmux
    }

    fn command(&self, command: &str) -> String {
        self.0.run(&format!("env -u NO_COLOR SHELL=/bin/sh tmux -S tmux.socket {command}")).stdout
    }

    /// Types `keys`, and returns the screen once it has `text`.
    fn expect(&self, keys: &str, text: &str) -> String {
        self.command(&format!("send-keys {keys}"));
        wait_until(&format!("{text} is shown"), || self.command("capture-pane -p").contains(text));
        self.command("capture-pane -p")
    }

    fn has_colours(&self) -> bool {
        self.command("capture-pane -p -e").contains("[38;5;")
    }

    /// Waits for the shell, and checks that the terminal is as it was.
    fn expect_shell(&self, keys: &str) {
        self.command(&format!("send-keys {keys}"));
        let modes = "display-message -p '#{alternate_on} #{cursor_flag} #{wrap_flag}'";
        wait_until("the screen is back", || self.command(modes) == "0 1 1\n");
        wait_until("the modes are back", || {
            let tty = self.command("display-message -p '#{pane_tty}'");
            self.0.run(&format!("stty -a -F {}", tty.trim())).stdout.contains(" icanon")
        });
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.try_run("tmux -S tmux.socket kill-server");
    }
}

#[test]
fn the_report_follows_keys_and_the_window_and_cleans_up() {
    if !have(&["tmux"]) {
        return;
    }
    let scratch = recorded("main;parse:2;memcpy@libc.so 3 \n main;eval 1");
    let tmux = Tmux::start(&scratch);
    tmux.expect("'rprof report' Enter", "100% of it in memcpy");
    assert!(tmux.has_colours());
    tmux.expect("1", "4 functions, by self cost");
    tmux.expect("Enter", "Callees: none");
    tmux.expect("Down Enter BSpace BSpace Down 3", "▸ parse");
    tmux.command("resize-window -x 40 -y 12");
    assert!(tmux.expect("", " 3 Down ").contains("? help"));
    tmux.expect_shell("q");

    tmux.expect("'cat rprof.data | NO_COLOR=1 rprof report -' Enter", "? help");
    tmux.expect("5", "▏main");
    assert!(!tmux.has_colours());
    tmux.expect_shell("C-c");

    tmux.expect(r#"'sh -c "echo \$\$ >pid; exec rprof report"' Enter"#, "? help");
    scratch.run("kill $(cat pid)");
    tmux.expect_shell("");
    tmux.expect("'rprof report --stdio' Enter", "Hot paths");
}

#[test]
fn top_follows_a_running_program_to_its_end() {
    if !have(&["tmux", "c++"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("c++ -O2 -g -DROUNDS=2000000000 -o lines $W/reading/lines.cc");
    let target = scratch.start("./lines");
    let line = format!("rprof top -e cpu-clock:u -d 200ms -p {}", target.pid());
    assert!(scratch.try_run(&line).stderr.contains("top needs a terminal"));
    let tmux = Tmux::start(&scratch);
    assert!(tmux.expect(&format!("'{line}' Enter"), "demo::sum").contains("· live"));
    tmux.expect("z Space", "· frozen");
    tmux.expect("Space / demo::sum Enter", "· live");
    tmux.expect("", "1 function, by self cost");
    tmux.expect("6", "return std::accumulate");
    drop(target);
    assert!(tmux.expect("", "· ended").contains("return std::accumulate"));
    tmux.expect_shell("q");
    assert!(!scratch.path("rprof.data").exists());
}
