//! The meaning of each line.

use rprof_profile::analysis::PlacedCost;
use rprof_profile::{FileId, FunctionId, LibraryId};
use rustc_hash::FxHashMap;

use super::assembly::{File, Section, UNKNOWN};
use super::callees::Callee;
use super::events::Events;
use super::{Fault, number};

#[derive(Default)]
pub struct Parser {
    file: File,
    section: Section,
    /// Whether a header line would begin the next section.
    in_body: bool,
    has_signature: bool,
    events: Events,
    /// `None` is the default, a line alone.
    positions: Option<Vec<(Subposition, u64)>>,
    /// The numbers that stand for names, each to an index in the file's texts.
    objects: FxHashMap<u64, usize>,
    sources: FxHashMap<u64, usize>,
    functions: FxHashMap<u64, usize>,
    here: SourceContext,
    /// What has been said of the next call's target.
    target: SourceContext,
    function: Option<FunctionId>,
    /// A number from [`File::callee`].
    callee: Option<FunctionId>,
    /// Until there is an `fl=`, `fi=` stands for it, as Python's lsprof writers have it.
    has_function_files: bool,
    /// The source of the next lines, which `fi=` and `fe=` change within a function.
    source: Option<FileId>,
    /// The count of a call whose costs are on the next line.
    calls: Option<u64>,
    weights: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct SourceContext {
    object: Option<LibraryId>,
    /// The inner `None` is `???`.
    source: Option<Option<FileId>>,
    name: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subposition {
    Instruction,
    Block,
    Line,
}

impl Parser {
    /// Whether the text so far can only be meant as a Callgrind file.
    pub fn is_recognised(&self) -> bool {
        self.has_signature || !self.events.names.is_empty()
    }

    pub fn kept_bytes(&self) -> usize {
        self.file.kept_bytes
    }

    pub fn finish(mut self) -> Option<File> {
        self.file.sections.push(self.section);
        (self.file.events, self.file.negated) = (self.events.names, self.events.negated);
        if self.file.creator.starts_with("rprof") {
            crate::callgrind::letters::expand(&mut self.file.events, &mut self.file.notes);
        }
        (!self.file.events.is_empty()).then_some(self.file)
    }

    pub fn line(&mut self, line: &str) -> Result<(), Fault> {
        match line.bytes().next() {
            None | Some(b'#') => {
                self.has_signature |= line == "# callgrind format";
                return Ok(());
            }
            Some(b'0'..=b'9' | b'+' | b'-' | b'*') => return self.costs(line),
            _ if self.calls.is_some() => return Err(Fault::CallWithoutCost),
            // Xdebug puts it before each run that it appends.
            Some(b'=') if line.starts_with("==== NEW PROFILING FILE") => return Ok(()),
            _ => {}
        }
        let (key, rest) = line.split_at(line.find([':', '=']).unwrap_or(0));
        let is_known = match rest.split_at_checked(1) {
            Some(("=", value)) => self.specification(key, value.trim_ascii())?,
            Some((":", value)) => self.header(key.trim_ascii(), value.trim_ascii())?,
            _ => false,
        };
        is_known.then_some(()).ok_or_else(|| Fault::Syntax(Fault::quote(line)))
    }

    fn header(&mut self, key: &str, value: &str) -> Result<bool, Fault> {
        if let "summary" | "totals" = key {
            // It serves only as a check, and says nothing before its columns have names.
            if self.events.columns.is_empty() {
                return Ok(true);
            }
            let stated = Some(self.events.read_total(value.split_ascii_whitespace())?);
            if key == "totals" {
                (self.section.totals, self.in_body) = (stated, true);
            } else {
                self.section.summary = stated;
            }
            return Ok(true);
        }
        let is_new_section = std::mem::take(&mut self.in_body);
        if is_new_section {
            let next = self.section.next();
            self.file.sections.push(std::mem::replace(&mut self.section, next));
        }
        match key {
            "version" => match number(value.split('.').next().unwrap_or_default())? {
                // Another file begins, which may leave its positions to the default.
                0 | 1 if is_new_section => self.positions = None,
                0 | 1 => {}
                version => return Err(Fault::Version(version)),
            },
            "creator" => value.clone_into(&mut self.file.creator),
            "cmd" if self.file.command.is_empty() => value.clone_into(&mut self.file.command),
            "pid" => self.section.pid = number(value)? as u32,
            "thread" => self.section.thread = Some(number(value)? as u32),
            "part" => self.section.part = number(value)?,
            "desc" => match value.split_once(':').map(|(kind, text)| (kind, text.trim())) {
                Some(("Trigger", text)) => text.clone_into(&mut self.section.trigger),
                Some(("Timerange" | "Option", _) | (_, "")) => {}
                _ => self.note(value),
            },
            "events" => self.events.set_columns(value)?,
            "event" => {
                let (definition, long_name) = value.split_once(':').unwrap_or((value, ""));
                if let Some((name, formula)) = definition.split_once('=') {
                    self.events.inherit(name.trim(), formula)?;
                }
                if !long_name.trim().is_empty() {
                    self.note(&format!("{}: {}", definition.trim(), long_name.trim()));
                }
            }
            "positions" => {
                let kind = |word| match word {
                    "instr" | "addr" => Ok((Subposition::Instruction, 0)),
                    "bb" => Ok((Subposition::Block, 0)),
                    "line" => Ok((Subposition::Line, 0)),
                    _ => Err(Fault::Syntax(Fault::quote(word))),
                };
                let kinds = value.split_ascii_whitespace().take(3).map(kind);
                self.positions = Some(kinds.collect::<Result<_, _>>()?);
            }
            // Other tools add keys of their own.
            _ => return Ok(!key.is_empty() && key.chars().all(char::is_alphanumeric)),
        }
        Ok(true)
    }

    /// Later parts repeat what the first says.
    fn note(&mut self, text: &str) {
        if self.file.sections.is_empty() {
            self.file.notes.push(text.to_owned());
        }
    }

    fn specification(&mut self, key: &str, value: &str) -> Result<bool, Fault> {
        self.in_body = true;
        let file = &mut self.file;
        match key {
            "ob" | "cob" | "frob" => {
                let name = expand_path(value, &mut self.objects, file)?;
                match key {
                    "ob" => self.here.object = Some(file.library(name)),
                    "cob" => self.target.object = Some(file.library(name)),
                    _ => {}
                }
            }
            "fl" | "fi" | "fe" | "cfi" | "cfl" | "jfi" | "frfi" => {
                let name = expand_path(value, &mut self.sources, file)?;
                let source = file.source(name);
                self.has_function_files |= key == "fl";
                match key {
                    "fl" => (self.here.source, self.source) = (Some(source), source),
                    "fi" | "fe" => self.source = source,
                    "cfi" | "cfl" => self.target.source = Some(source),
                    _ => {}
                }
            }
            "fn" | "cfn" | "jfn" | "frfn" => {
                let name = Some(expand(value, &mut self.functions, file)?);
                match key {
                    "fn" => {
                        (self.here.name, self.function) = (name, None);
                        if !self.has_function_files {
                            self.here.source = Some(self.source);
                        }
                        self.source = self.here.source.flatten();
                    }
                    "cfn" => self.target.name = name,
                    _ => {}
                }
            }
            "calls" => {
                let SourceContext { object, source, name } = std::mem::take(&mut self.target);
                let callee = |name| Callee {
                    name,
                    library: object.or(self.here.object),
                    file: source.unwrap_or(self.source),
                    states_library: object.is_some(),
                    states_file: source.is_some(),
                };
                self.callee = name.map(|name| file.callee(callee(name))).or(self.callee);
                self.callee.ok_or(Fault::Missing("cfn="))?;
                self.calls = Some(number(value.split_ascii_whitespace().next().unwrap_or(""))?);
            }
            // They carry no cost. A jump's source follows as a line without costs.
            "jump" | "jcnd" | "bb" | "ln" | "rec" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn costs(&mut self, line: &str) -> Result<(), Fault> {
        self.in_body = true;
        let mut words = line.split_ascii_whitespace();
        let (mut address, mut line) = (0, 0);
        for (kind, last) in self.positions.get_or_insert_with(|| vec![(Subposition::Line, 0)]) {
            let word = words.next().unwrap_or_default();
            *last = match word.split_at_checked(1) {
                Some(("*", "")) => *last,
                Some(("+", step)) => last.wrapping_add(number(step)?),
                Some(("-", step)) => last.wrapping_sub(number(step)?),
                _ => number(word)?,
            };
            match kind {
                Subposition::Instruction => address = *last,
                Subposition::Line => line = u32::try_from(*last).unwrap_or(0),
                Subposition::Block => {}
            }
        }
        self.events.read(words, &mut self.weights)?;
        let calls = self.calls.take();
        if calls.is_none() && self.weights.iter().all(|&weight| weight == 0) {
            return Ok(());
        }

        let SourceContext { object, source, name } = self.here;
        let name = name.ok_or(Fault::Missing("fn="))?;
        let new = || self.file.function(object, source.flatten(), name);
        let function = *self.function.get_or_insert_with(new);
        let frame = self.file.frame(function, self.source, line, address);
        let place = PlacedCost { function, frame, callee: calls.and(self.callee), weight: 0 };
        self.file.kept_bytes += self.section.add(place, calls, &self.weights);
        Ok(())
    }
}

/// Reads `name`, `(7) name` or `(7)`.
fn expand(value: &str, known: &mut FxHashMap<u64, usize>, file: &mut File) -> Result<usize, Fault> {
    let is_compressed = |rest: &&str| rest.starts_with(|c: char| c.is_ascii_digit());
    let compressed = value.strip_prefix('(').filter(is_compressed);
    let Some((id, name)) = compressed.and_then(|rest| rest.split_once(')')) else {
        return Ok(file.text(value));
    };
    let id = number(id)?;
    if !name.is_empty() {
        known.insert(id, file.text(name.trim_ascii()));
    }
    known.get(&id).copied().ok_or(Fault::UndefinedName(id))
}

/// Callgrind does not always spell out a path that it does not know.
fn expand_path(
    value: &str,
    known: &mut FxHashMap<u64, usize>,
    file: &mut File,
) -> Result<usize, Fault> {
    match expand(value, known, file) {
        Err(Fault::UndefinedName(_)) => Ok(file.text(UNKNOWN)),
        path => path,
    }
}
