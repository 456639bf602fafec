//! Questions about a profile, by function name.

use std::path::Path;

use rprof_profile::analysis::{
    Code, Filter, FlatProfile, FlatRow, Inlining, Link, Neighbours, Selection, SortKey, StackTree,
    SymbolId, share,
};
use rprof_profile::{Event, Profile};
use rprof_symbols::Progress;

use crate::error::Error;
use crate::load::{Contents, InputFile, LoadOptions};

/// A profile, and the samples of it that questions are about.
///
/// Costs are of one [event](Self::event), in its unit, and are those that `rprof report` shows.
/// Each question reads the samples again, so keep an answer that is needed twice.
#[derive(Clone, Debug)]
pub struct Recording {
    profile: Profile,
    damage: Vec<String>,
    /// It selects one event.
    filter: Filter,
}

/// What a function costs. Shares are of [`Recording::total`], from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FunctionCost {
    /// Demangled, and safe to print.
    pub name: String,
    /// The name of its file, such as `libc.so.6`. Empty for a pseudo-frame such as `[truncated]`.
    pub library: String,
    /// In its own instructions.
    pub self_cost: u64,
    pub self_share: f64,
    /// With all that it calls. Recursion counts once.
    pub inclusive_cost: u64,
    pub inclusive_share: f64,
}

/// All calls between two functions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CallCost {
    /// The function at the other end.
    pub name: String,
    pub library: String,
    /// The inclusive cost of the calls, and its share of [`Recording::total`].
    pub cost: u64,
    pub share: f64,
    /// How many there were, if they were counted.
    pub calls: Option<u64>,
}

impl From<Profile> for Recording {
    fn from(profile: Profile) -> Self {
        Self { filter: Filter::default().for_one_event(&profile), profile, damage: Vec::new() }
    }
}

impl Recording {
    /// Reads an rprof recording, a perf.data file or a Callgrind file. Of a damaged one it keeps
    /// what is readable: see [`Self::warnings`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, &LoadOptions::default())
    }

    /// ```
    /// # use rprof_api::{LoadOptions, Recording};
    /// # std::env::set_current_dir("../../tests/fixtures").unwrap();
    /// // It was recorded with --dump-before=second.
    /// let options = LoadOptions { parts: vec![1], ..LoadOptions::default() };
    /// let before = Recording::open_with("format-1.data", &options)?;
    /// assert!(before.function("first").is_ok() && before.function("second").is_err());
    /// # Ok::<(), rprof_api::Error>(())
    /// ```
    pub fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let input = InputFile::open(path.as_ref())?;
        let Contents { mut profile, mut damage } =
            input.read(&options.debug_files, &mut |_, _| {})?;
        options.apply(&mut profile, &mut |progress| {
            if let Progress::Failed { .. } = progress {
                damage.push(progress.to_string());
            }
        })?;
        Ok(Self { damage, ..profile.into() })
    }

    /// Makes later questions about the samples that `filter` keeps, of the first event that it
    /// selects and that has any. A name or an id that matches nothing is an error.
    ///
    /// ```
    /// # use rprof_api::{Filter, Recording};
    /// # std::env::set_current_dir("../../tests/fixtures").unwrap();
    /// let mut recording = Recording::open("format-1.data")?;
    /// recording.select(Filter { symbols: vec!["second".into()], ..Filter::default() })?;
    /// assert_eq!(recording.function("second")?.inclusive_share, 1.0);
    /// # Ok::<(), rprof_api::Error>(())
    /// ```
    pub fn select(&mut self, filter: Filter) -> Result<(), Error> {
        if let Some(mismatch) = filter.mismatches(&self.code()).into_iter().next() {
            return Err(mismatch.into());
        }
        self.filter = filter.for_one_event(&self.profile);
        Ok(())
    }

    /// What the costs measure. `None` if nothing was recorded.
    pub fn event(&self) -> Option<&Event> {
        self.filter.leading_event(&self.profile).map(|id| &self.profile.events[id])
    }

    /// The cost of all selected samples.
    pub fn total(&self) -> u64 {
        Selection::new(&self.code(), &self.filter).total().first().map_or(0, |cost| cost.weight)
    }

    /// Every function on a selected stack, inlined ones too, by self cost with the largest first.
    pub fn functions(&self) -> Vec<FunctionCost> {
        let code = self.code();
        let tree = self.tree(&code);
        rows(&tree).rows.iter().map(|row| function_cost(&tree, row)).collect()
    }

    /// The most costly function that `name` means. As with `rprof annotate`, the name may lack its
    /// scope and its arguments, and takes `*` and `?`.
    pub fn function(&self, name: &str) -> Result<FunctionCost, Error> {
        let code = self.code();
        let tree = self.tree(&code);
        Ok(function_cost(&tree, &find(&tree, name)?))
    }

    /// What calls the [function](Self::function) `name`, the most costly first.
    pub fn callers(&self, name: &str) -> Result<Vec<CallCost>, Error> {
        self.calls(name, |neighbours| neighbours.callers)
    }

    /// What the [function](Self::function) `name` calls, the most costly first.
    pub fn callees(&self, name: &str) -> Result<Vec<CallCost>, Error> {
        self.calls(name, |neighbours| neighbours.callees)
    }

    /// What makes the answers less than the whole truth: damage to the file, lost samples,
    /// truncated stacks and missing names.
    pub fn warnings(&self) -> Vec<String> {
        [self.damage.clone(), rprof_text::quality::warnings(&self.profile)].concat()
    }

    /// Every sample, stack and name, whatever is selected.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    fn code(&self) -> Code<'_> {
        Code::new(&self.profile, Inlining::Shown)
    }

    fn tree<'a>(&self, code: &'a Code) -> StackTree<'a> {
        Selection::new(code, &self.filter).tree()
    }

    fn calls(&self, name: &str, side: fn(Neighbours) -> Vec<Link>) -> Result<Vec<CallCost>, Error> {
        let code = self.code();
        let tree = self.tree(&code);
        let call_cost = |Link { symbol, costs, calls, .. }| CallCost {
            name: code.name(symbol).to_owned(),
            library: code.library_name(symbol).to_owned(),
            cost: costs[0].weight,
            share: share(costs[0].weight, tree.total()[0].weight),
            calls,
        };
        let links = side(Neighbours::of(&tree, symbol_of(&find(&tree, name)?)));
        Ok(links.into_iter().map(call_cost).collect())
    }
}

fn rows<'a>(tree: &StackTree<'a>) -> FlatProfile<'a> {
    FlatProfile::of_tree(tree, &[SortKey::Symbol])
}

fn symbol_of(row: &FlatRow) -> SymbolId {
    row.key.symbol.expect("the rows are by symbol")
}

fn find<'a>(tree: &StackTree<'a>, name: &str) -> Result<FlatRow<'a>, Error> {
    let mut flat = rows(tree);
    flat.sort_by_inclusive();
    let meant = tree.code().meant_by(&name.into(), flat.rows.iter().map(symbol_of));
    let row = flat.rows.into_iter().find(|row| meant.first() == Some(&symbol_of(row)));
    row.ok_or_else(|| Error::NoSuchFunction(name.to_owned()))
}

fn function_cost(tree: &StackTree, row: &FlatRow) -> FunctionCost {
    let (own, inclusive, total) = (row.own[0], row.inclusive[0], tree.total()[0]);
    FunctionCost {
        name: tree.code().name(symbol_of(row)).to_owned(),
        library: tree.code().library_name(symbol_of(row)).to_owned(),
        self_cost: own.weight,
        self_share: share(own.weight, total.weight),
        inclusive_cost: inclusive.weight,
        inclusive_share: share(inclusive.weight, total.weight),
    }
}
