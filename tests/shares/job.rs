//! Records `known.c` by a shell script, which runs the same here and in a virtual machine.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::support::{Cgroup, Scratch, have, have_root, skip, workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

#[derive(Clone, Copy)]
pub enum Machine {
    Host,
    /// The recorder shares a cgroup with the target, under a CPU controller.
    HostInCgroup,
    /// See `tests/vm/run`. Its job is in no autogroup, so an ordinary user's recorder has no priority.
    Guest {
        kernel: &'static str,
        next_period: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Run {
    pub arguments: String,
    pub flags: String,
    pub user: User,
    pub is_attached: bool,
    pub slack: f64,
}

pub struct Outcome {
    pub run: Run,
    pub messages: String,
    /// In nanoseconds, by the program's own clocks.
    pub truth: BTreeMap<String, f64>,
    /// For how many nanoseconds a hypervisor took the CPUs away. No tick comes meanwhile, and a
    /// thread's own clock may or may not go on.
    pub paused: f64,
    pub event: String,
    pub max_sample_rate: u64,
    /// The sum of all weights, as time.
    pub nanoseconds: f64,
    /// As many samples of one weight would have the same sampling error.
    pub effective_samples: f64,
    /// The thread, weight and functions of each sample.
    samples: Vec<(u32, f64, Vec<String>)>,
}

/// In hundredths of a second.
const STEAL: &str = "steal() { read -r _ _ _ _ _ _ _ _ ticks _ </proc/stat; echo $ticks; }";

const LAUNCH: &str = "$as $rprof record $flags ./known $arguments >truth";

const ATTACH: &str = "mkfifo input
WAIT=1 $as ./known $arguments <input >truth & known=$!
exec 3>input
until grep -qs ready truth; do sleep 0.01; done
$as $rprof record $flags -p $known 3>&- &
until [ -e rprof.data ] || ! kill -0 $!; do sleep 0.01; done
echo >&3
exec 3>&-
wait";

/// Held by whichever test is using the CPUs.
pub static ALONE: Mutex<()> = Mutex::new(());

/// One in which the scheduler gives each thread the same share.
pub fn cpu_cgroup(purpose: &str) -> Option<Cgroup> {
    let cgroup = Cgroup::new("cpu", purpose)?;
    let has_it = ["cpu.shares", "cpu.weight"].iter().any(|it| cgroup.folder.join(it).exists());
    if !has_it {
        skip("cgroups have no CPU controller");
    }
    has_it.then_some(cgroup)
}

/// Returns nothing if the test has to be skipped.
pub fn run(machine: Machine, mut runs: Vec<Run>) -> Vec<Outcome> {
    let _alone = ALONE.lock();
    let scratch = Scratch::new().on_clock();
    scratch.run("cc -O2 -pthread $W/shares/known.c -o known");
    let cgroup = matches!(machine, Machine::HostInCgroup).then(|| cpu_cgroup("shares"));
    let (ordinary, rprof, command) = match machine {
        Machine::HostInCgroup if matches!(cgroup, Some(None)) => return vec![],
        Machine::Host | Machine::HostInCgroup => {
            let ordinary = scratch.as_ordinary_user();
            let has_root = have_root();
            runs.retain(|run| if run.user == User::Root { has_root } else { ordinary.is_some() });
            let rprof = if ordinary.is_some() { "./rprof" } else { "rprof" };
            // In a session of its own, it gets the same share of a busy machine as the others.
            let line = "setsid -w sh job 2>&1";
            let command = cgroup.iter().flatten().next().map_or(line.into(), |it| it.inside(line));
            (ordinary.unwrap_or_default(), rprof, command)
        }
        Machine::Guest { .. } if !have(&["qemu-system-x86_64", "gcc-12", "cpio"]) => return vec![],
        Machine::Guest { kernel, next_period } => {
            let (vm, order) = (workload("../vm/run"), u8::from(next_period));
            let command = format!(
                "strip -o rprof \"$(command -v rprof)\" && PMU_OPTIONS=next_period={order} \
                 '{}' --cpus 1 --kernel {kernel} rprof job known",
                vm.display()
            );
            ("as_user", "rprof", command)
        }
    };
    let mut job = format!("rprof={rprof}; [ -e known ] || cp /bin/known .\n{STEAL}\n");
    for Run { arguments, flags, user, is_attached, .. } in &runs {
        let user = if *user == User::Root { "" } else { ordinary };
        job += &format!("as='{user}' flags='{flags}' arguments='{arguments}'\n");
        job += "rm -f input truth rprof.data*; echo @run; before=$(steal)\n";
        job += if *is_attached { ATTACH } else { LAUNCH };
        job += "\necho @; grep -v ready truth; echo paused $(($(steal) - before))0000000\n";
        job += "echo @; cat /proc/sys/kernel/perf_event_max_sample_rate\n";
        job += "echo @; $rprof script -F tid,period,event,ip,sym | uniq\n";
    }
    std::fs::write(scratch.path("job"), job).unwrap();
    let output = scratch.run(&command).stdout;
    let outcomes = Vec::from_iter(output.split("@run\n").skip(1));
    assert_eq!(outcomes.len(), runs.len());
    runs.into_iter().zip(outcomes).map(|(run, text)| Outcome::parse(run, text)).collect()
}

impl Outcome {
    fn parse(run: Run, text: &str) -> Outcome {
        let [messages, printed, rate, script] = Vec::from_iter(text.split("@\n"))[..] else {
            panic!("{run:?}: {text}");
        };
        let mut truth = BTreeMap::new();
        for (name, time) in printed.lines().filter_map(|line| line.split_once(' ')) {
            *truth.entry(name.to_owned()).or_default() += time.parse::<f64>().unwrap();
        }
        let (mut samples, mut event) = (Vec::new(), String::new());
        for sample in script.split("\n\n").filter(|sample| !sample.is_empty()) {
            let mut lines = sample.lines();
            let [tid, weight, name] = Vec::from_iter(lines.next().unwrap().split_whitespace())[..]
            else {
                panic!("{run:?}: {text}");
            };
            event = name.trim_end_matches(':').to_owned();
            let functions =
                lines.filter_map(|line| Some(line.trim().split_once(' ')?.1.to_owned()));
            samples.push((
                tid.parse().unwrap(),
                weight.parse().unwrap(),
                functions.collect::<Vec<_>>(),
            ));
        }
        assert!(truth.contains_key("total") && !samples.is_empty(), "{run:?}: {text}");
        let total: f64 = samples.iter().map(|sample| sample.1).sum();
        let is_drawn = |sample: &&(_, _, Vec<String>)| sample.2 != ["[unsampled]"];
        let squares: f64 = samples.iter().filter(is_drawn).map(|sample| sample.1 * sample.1).sum();
        Outcome {
            run,
            messages: messages.to_owned(),
            paused: truth.remove("paused").unwrap(),
            truth,
            // The simulated PMU has a cycle every two nanoseconds.
            nanoseconds: if event == "cycles" { 2.0 * total } else { total },
            event,
            max_sample_rate: rate.trim().parse().unwrap(),
            effective_samples: total * total / squares,
            samples,
        }
    }

    pub fn share(&self, function: &str) -> f64 {
        self.by_thread(function).iter().sum()
    }

    /// The share of the whole that each thread has in `function`.
    pub fn by_thread(&self, function: &str) -> Vec<f64> {
        let total: f64 = self.samples.iter().map(|sample| sample.1).sum();
        let mut shares = BTreeMap::<u32, f64>::new();
        for (tid, weight, _) in
            self.samples.iter().filter(|it| it.2.iter().any(|it| it == function))
        {
            *shares.entry(*tid).or_default() += weight / total;
        }
        shares.into_values().collect()
    }
}
