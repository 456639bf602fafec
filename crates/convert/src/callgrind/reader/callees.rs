//! Which function a `cfn=` means. By the specification it is in its caller's object and file unless
//! `cob=` and `cfi=` say otherwise, but several writers leave those out.

use std::rc::Rc;

use rprof_profile::{FileId, FunctionId, LibraryId};
use rustc_hash::FxHashMap;

/// A library, a file and the index of a name.
type FunctionKey = (LibraryId, Option<FileId>, usize);

/// More functions of one name than this are not searched.
const MOST_NAMESAKES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Callee {
    pub name: usize,
    pub library: Option<LibraryId>,
    pub file: Option<FileId>,
    /// Otherwise they are the caller's.
    pub states_library: bool,
    pub states_file: bool,
}

/// The functions that have costs or calls.
pub struct Definitions<'f> {
    functions: &'f FxHashMap<FunctionKey, FunctionId>,
    by_name: FxHashMap<&'f str, Vec<(FunctionKey, FunctionId)>>,
    texts: &'f [Rc<str>],
    /// The library of the functions without an `ob=`.
    unknown: Option<LibraryId>,
}

impl<'f> Definitions<'f> {
    pub fn new(
        functions: &'f FxHashMap<FunctionKey, FunctionId>,
        texts: &'f [Rc<str>],
        unknown: Option<LibraryId>,
    ) -> Self {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (&identity, &function) in functions {
            by_name.entry(&*texts[identity.2]).or_default().push((identity, function));
        }
        Self { functions, by_name, texts, unknown }
    }

    /// The one that the specification means, or else the only one that fits what is stated.
    pub fn find(&self, callee: &Callee) -> Option<FunctionId> {
        let text = &*self.texts[callee.name];
        let namesakes = self.by_name.get(text).or_else(|| self.by_name.get(without_node(text)?))?;
        let (library, name) = (callee.library.or(self.unknown), namesakes[0].0.2);
        let specified = library.and_then(|it| self.functions.get(&(it, callee.file, name)));
        let mut fitting = namesakes.iter().filter(|((in_library, in_file, _), _)| {
            (!callee.states_library || Some(*in_library) == library)
                && (!callee.states_file || *in_file == callee.file)
        });
        let only = || fitting.next().filter(|_| fitting.next().is_none()).map(|it| it.1);
        specified.copied().or_else(|| (namesakes.len() <= MOST_NAMESAKES).then(only)?)
    }
}

/// `f` for `f [2/3]`. `pprof -call_tree` numbers a function's nodes so, but only in `cfn=`.
fn without_node(name: &str) -> Option<&str> {
    let (function, node) = name.strip_suffix(']')?.rsplit_once(" [")?;
    let (index, count) = node.split_once('/')?;
    (index.parse::<u32>().is_ok() && count.parse::<u32>().is_ok()).then_some(function)
}
