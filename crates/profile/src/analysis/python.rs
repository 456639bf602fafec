//! CPython, and the frames that `python -X perf` gives to Python's functions.

use rustc_hash::FxHashMap;

use crate::{EventId, FrameId, Function, IndexVec, Library, LibraryKind, Profile, StackId, Stacks};

/// The loop that runs bytecode. Even a stripped interpreter exports it.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

pub(super) struct PythonFunction<'p> {
    /// Such as `Index.add` or `<module>`.
    pub name: &'p str,
    pub file: &'p str,
}

/// CPython's perf map calls a function `py::NAME:FILE`.
pub(super) fn function<'p>(
    profile: &Profile,
    function: &'p Function,
) -> Option<PythonFunction<'p>> {
    let (name, file) = function.symbol.as_deref()?.strip_prefix("py::")?.split_once(':')?;
    let is_generated = profile.libraries[function.library].kind == LibraryKind::Jit;
    is_generated.then_some(PythonFunction { name, file })
}

pub(super) fn is_interpreter(library: &Library) -> bool {
    let version = library.name().trim_start_matches("lib").strip_prefix("python");
    version.is_some_and(|it| it.is_empty() || it.starts_with(|first: char| first.is_ascii_digit()))
}

/// The weight of the samples in Python code, in those processes that have no Python frames.
pub fn weight_without_frames(profile: &Profile, event: EventId) -> u64 {
    const EVALUATES: u8 = 1;
    const NAMED: u8 = 2;
    let is_evaluator = |it: &Function| it.symbol.as_deref() == Some(EVALUATOR);
    if !profile.functions.iter().any(is_evaluator) {
        return 0;
    }
    let of_frame = |frame| {
        let holder = profile.locations_of(frame).last().map(|it| &profile.functions[it.function]);
        match holder {
            Some(holder) if is_evaluator(holder) => EVALUATES,
            Some(holder) if function(profile, holder).is_some() => NAMED,
            _ => 0,
        }
    };
    let frames: IndexVec<FrameId, u8> = profile.frames.indices().map(of_frame).collect();
    let mut stacks = IndexVec::<StackId, u8>::from_vec(vec![0; Stacks::ROOTS]);
    for (_, stack) in profile.stacks.iter() {
        stacks.push(stacks[stack.parent] | frames[stack.frame]);
    }
    let mut processes = FxHashMap::<u32, (u8, u64)>::default();
    for sample in profile.samples.iter().filter(|it| it.event == event && stacks[it.stack] != 0) {
        let (seen, weight) = processes.entry(profile.threads[sample.thread].pid).or_default();
        (*seen, *weight) = (*seen | stacks[sample.stack], weight.saturating_add(sample.weight));
    }
    let unnamed = processes.into_values().filter(|(seen, _)| seen & NAMED == 0);
    unnamed.fold(0, |sum, (_, weight)| sum.saturating_add(weight))
}
