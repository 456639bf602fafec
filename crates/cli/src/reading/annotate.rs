//! `rprof annotate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rprof_profile::analysis::{
    Code, FlatProfile, Project, Selection, SortKey, StackTree, SymbolId,
};
use rprof_symbols::DebugFileLocator;
use rprof_view::annotate::{self, Files, Options, Syntax};

use super::{filter, input, notation};
use crate::messages::progress;

const SUGGESTIONS: usize = 5;

/// Show a function's source and instructions with their costs
#[derive(clap::Args)]
pub struct Args {
    /// A name, with or without its scope and arguments; it takes * and ? [default: the hottest]
    function: Option<String>,

    /// Show only the source
    #[arg(long, conflicts_with = "asm")]
    source: bool,

    /// Show only the instructions
    #[arg(long)]
    asm: bool,

    /// Show N lines around each that has a cost
    #[arg(short = 'C', long, value_name = "N", default_value_t = 3)]
    context: usize,

    /// Accepted as perf's; the output is always text
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    notation: notation::Args,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

#[derive(clap::Args)]
pub struct FileArgs {
    /// Look for source files in DIR first
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,

    /// Show any file that the profile names as a source, and not only source code
    #[arg(long)]
    trust_paths: bool,

    /// The syntax of instructions
    #[arg(short = 'M', long, value_name = "SYNTAX", default_value = "att", value_parser = ["att", "intel"])]
    disassembler_style: String,
}

impl FileArgs {
    pub fn resolve(&self, finder: DebugFileLocator) -> Result<Files> {
        let sources = input::source_locator(&self.source_dir, &finder, self.trust_paths)?;
        let syntax = if self.disassembler_style == "intel" { Syntax::Intel } else { Syntax::Att };
        Ok(Files { finder, sources, syntax })
    }
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        // The name of a program can also be that of a function, but it has no dot or slash.
        let is_file = |name: &str| name.contains(['.', '/']) && Path::new(name).is_file();
        self.function.take_if(|name| is_file(name) && self.input.take_file(Path::new(name)));
        let files = self.files.resolve(self.input.finder())?;
        let profile = self.input.load()?;
        let code = self.filter.code(&profile);
        let selection = self.filter.select_one_event(&code)?;
        let text = progress::during("annotating", || self.listing(&selection.tree(), &files))?;
        Ok(io::stdout().write_all(&text)?)
    }

    fn listing(&self, stacks: &StackTree, files: &Files) -> Result<Vec<u8>> {
        let functions = match &self.function {
            Some(name) => find(stacks, name)?,
            None => self.hottest(stacks)?,
        };
        ensure!(!functions.is_empty(), "there are no samples");
        let options = Options {
            source: !self.asm,
            instructions: !self.source,
            context: self.context,
            notation: self.notation.resolve(),
            width: notation::width(),
        };
        let mut text = Vec::new();
        annotate::write(&mut text, stacks, &functions, files, options)?;
        Ok(text)
    }

    /// The user can read and change the lines that call `malloc`, and not those within it.
    fn hottest(&self, stacks: &StackTree) -> Result<Vec<SymbolId>> {
        let profile = stacks.code().profile();
        let filter = self.filter.resolve(profile)?.for_one_event(profile);
        if filter.libraries.is_empty() && filter.symbols.is_empty() && !stacks.code().is_narrowed()
        {
            let code = Code::of_project(profile, self.filter.inlining(), Some(&Project::Guessed));
            let mut found = annotate::hottest(&Selection::new(&code, &filter).tree());
            found.retain(|&symbol| code.function(symbol).is_some());
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(annotate::hottest(stacks))
    }
}

/// The functions that `name` means, the most costly first.
fn find(stacks: &StackTree, name: &str) -> Result<Vec<SymbolId>> {
    let (code, mut flat) = (stacks.code(), FlatProfile::of_tree(stacks, &[SortKey::Symbol]));
    flat.sort_by_inclusive();
    let symbols = || flat.rows.iter().filter_map(|row| row.key.symbol);
    let found = code.meant_by(&name.into(), symbols());
    if !found.is_empty() {
        return Ok(found);
    }
    let is_similar = |other: &&str| other.to_lowercase().contains(&name.to_lowercase());
    let similar = symbols().map(|it| code.bare_name(it)).filter(is_similar).take(SUGGESTIONS);
    let advice = match Vec::from_iter(similar).join("\n  ") {
        _ if Path::new(name).is_file() => "; to read that file, use -i".to_owned(),
        names if names.is_empty() => names,
        names => format!("; these are similar:\n  {names}"),
    };
    bail!("no function with a cost is called `{}`{advice}", rprof_text::plain(name))
}
