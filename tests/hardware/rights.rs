//! Each refusal names what would help on the kernel at hand, and that does help.

use crate::guest::Guest;
use crate::{LOOP, with_counts};

/// Runs a command as a user who has only these capabilities.
fn with(capabilities: &str) -> String {
    format!(
        "./setpriv --reuid=1 --regid=1 --clear-groups --inh-caps={capabilities} --ambient-caps={capabilities}"
    )
}

fn set_paranoid(guest: &mut Guest, level: u32) {
    guest.run(&format!("echo {level} >/proc/sys/kernel/perf_event_paranoid"));
}

#[test]
fn capabilities_and_lockdown() {
    let scratch = with_counts();
    scratch.run("cp \"$(command -v setpriv)\" .");
    let Some(mut guest) = scratch.boot("--cpus 1", "counts setpriv") else { return };
    let root_without = |lacking| format!("./setpriv --bounding-set={lacking}");

    // Debian's own level.
    set_paranoid(&mut guest, 3);
    guest.try_run(&format!("{} rprof record true", with("+perfmon"))).fails_with("with sudo");
    let refused = guest.try_run(&format!("{} rprof record true", root_without("-sys_admin")));
    refused.fails_with("give rprof CAP_SYS_ADMIN");
    guest.run(&format!("{} rprof record {LOOP}", with("+sys_admin")));
    scratch.assert_has_loop("cycles");

    set_paranoid(&mut guest, 2);
    let mut attach = |rights: &str| {
        guest.try_run(&format!(
            "as_user ./counts 100000000000 & sleep 0.1; {rights} rprof record --duration 100ms -p $!; \
             status=$?; kill $!; exit $status"
        ))
    };
    attach(&with("+perfmon")).fails_with("belongs to another user");
    attach(&root_without("-sys_ptrace")).fails_with("give rprof CAP_SYS_PTRACE");
    attach(&with("+perfmon,+sys_ptrace,+dac_read_search")).succeeded("attaching");
    scratch.assert_has_loop("cycles");

    guest.run("echo confidentiality >/sys/kernel/security/lockdown");
    guest.run("as_user rprof doctor").says("lockdown").does_not_say("sudo to copy");
    guest.run("rprof doctor").says("lockdown").does_not_say("as root");
    guest.run(&format!("rprof record --count-calls=in_writes {LOOP}")).does_not_say("as root");
    scratch.assert_has_loop("cycles");
}
