//! A function's machine code, with the lines that it came from.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crossterm::style::Stylize;
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, IntelFormatter};
use rprof_profile::analysis::{Code, Inlining, Site, Spot};
use rprof_profile::{Frame, FrameId, FrameKind, Library, LibraryId, Profile, Record};
use rprof_symbols::{Binary, DebugFileLocator};
use rprof_text::{plain, shorten};
use rprof_unwind::{Cfi, Image};

use super::{Listing, around, gap, warning};
use crate::rows::ListRow;

/// The most characters in the name of what an instruction calls.
const TARGET: usize = 60;

/// The bytes that are decoded from a sampled instruction on, where no table gives an extent.
const WITHOUT_EXTENT: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

impl Syntax {
    fn formatter(self) -> Box<dyn Formatter> {
        let mut formatter: Box<dyn Formatter> = match self {
            Syntax::Att => Box::new(GasFormatter::new()),
            Syntax::Intel => Box::new(IntelFormatter::new()),
        };
        let options = formatter.options_mut();
        options.set_first_operand_char_index(8);
        options.set_space_after_operand_separator(true);
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_rip_relative_addresses(true);
        formatter
    }
}

impl Listing<'_> {
    pub fn instructions(&self) -> Vec<ListRow> {
        let (code, spots) = (self.stacks.code(), &self.annotation.instructions);
        let profile = code.profile();
        let Some(library) = code.library(self.symbol).filter(|_| !spots.is_empty()) else {
            let advice = if profile.graph.is_some() { " Run with --dump-instr=yes." } else { "" };
            return vec![warning(format!("The profile has no addresses for this.{advice}"))];
        };
        let library = &profile.libraries[library];
        let mut unplaced = spots.clone();
        let mut rows = match self.files.binary(profile, library) {
            Ok((binary, doubt)) => {
                let rows = self.disassemble(Arc::new(binary), library, &mut unplaced);
                doubt.map(warning).into_iter().chain(rows).collect()
            }
            Err(reason) => vec![warning(reason)],
        };
        let bare = |(address, spot)| self.row(Some(&spot), format!("{address:>8x}"), String::new());
        rows.extend(unplaced.into_iter().map(bare));
        rows
    }

    /// Takes from `spots` those that it shows.
    fn disassemble(
        &self,
        binary: Arc<Binary>,
        library: &Library,
        spots: &mut BTreeMap<u64, Spot>,
    ) -> Vec<ListRow> {
        let all = decode(&binary, spots);
        let has_cost = |&index: &usize| spots.range(bytes_of(&all[index])).next().is_some();
        let shown = around((0..all.len()).filter(has_cost), self.context, all.len());
        let instructions = shown.iter().flatten().map(|&index| &all[index]);
        let addresses = instructions.flat_map(|it| [it.ip(), it.near_branch_target()]);
        let library = Library::new(&library.path, library.kind, binary.build_id().cloned());
        let named = name(library, addresses, &self.files.finder);
        let names = Code::new(&named, Inlining::Shown);

        let mut formatter = self.files.syntax.formatter();
        let mut sources = HashMap::new();
        let (mut rows, mut last_line) = (Vec::new(), None);
        let mut sites = named.frames.indices().map(|frame: FrameId| names.sites_at(frame));
        for index in shown {
            let Some(instruction) = index.map(|index| &all[index]) else {
                rows.push(gap());
                last_line = None;
                continue;
            };
            let (Some(here), Some(target)) = (sites.next(), sites.next()) else { break };
            let is_ours =
                |it: &&Site| names.name(it.symbol) == self.stacks.code().name(self.symbol);
            let source = here.iter().find(is_ours).unwrap_or(&here[0]).source;
            if let Some(file) = source.file.filter(|_| source.line > 0)
                && last_line.replace(source) != Some(source)
            {
                let path = &named.files[file];
                let text = sources.entry(file).or_insert_with(|| self.read(path).ok());
                let text = text.as_ref().filter(|text| text.changed_since.is_none());
                let text = text.and_then(|text| text.lines.get(source.line as usize - 1));
                let (name, text) = (path.rsplit('/').next(), text.map_or("", |it| it.trim()));
                let place = format!("{}:{}", plain(name.unwrap_or_default()), source.line);
                rows.push(ListRow::remark(format!("{place}  {text}").dark_cyan()));
            }
            let mut text = String::new();
            formatter.format(instruction, &mut text);
            let leaves = target[0].symbol != here[0].symbol
                || instruction.mnemonic() == iced_x86::Mnemonic::Call;
            match instruction.near_branch_target() {
                0 => {}
                _ if leaves => {
                    text += &format!(
                        " <{}>",
                        shorten::function(names.bare_name(target[0].symbol), TARGET)
                    )
                }
                to => text += if to <= instruction.ip() { " ↑" } else { " ↓" },
            }
            // A sample has the address of a call's first byte, and a caller that of its last.
            let costs = spots.extract_if(bytes_of(instruction), |_, _| true).map(|(_, spot)| spot);
            let spot = costs.reduce(Spot::merge);
            rows.push(self.row(spot.as_ref(), format!("{:>8x}  ", instruction.ip()), text));
            let library = self.stacks.code().library(self.symbol);
            rows.extend(
                library.iter().flat_map(|&it| self.jumps.of_instruction(it, instruction, 12)),
            );
            // The text of a direct call names its target already.
            let calls = spot
                .iter()
                .flat_map(|spot| &spot.calls)
                .filter(|_| instruction.near_branch_target() == 0);
            rows.extend(calls.map(|link| self.call(link, 10)));
        }
        rows
    }
}

fn bytes_of(instruction: &Instruction) -> Range<u64> {
    instruction.ip()..instruction.ip().saturating_add(instruction.len() as u64)
}

/// The instructions of each function that holds one of `spots`.
fn decode(binary: &Arc<Binary>, spots: &BTreeMap<u64, Spot>) -> Vec<Instruction> {
    let cfi = Cfi::new(binary.clone());
    let bitness = 8 * binary.word_size().bytes() as u32;
    let mut all: Vec<Instruction> = Vec::new();
    for (&address, spot) in spots {
        let done = all.last().map_or(0, |last| bytes_of(last).end);
        let is_start = spot.own[0].weight > 0;
        let guess = || is_start.then(|| address..address.saturating_add(WITHOUT_EXTENT));
        let extent = cfi.function_at(address).or_else(guess).filter(|it| it.start >= done);
        let Some((extent, code)) = extent.zip(binary.code_around(address)) else { continue };
        let offset = extent.start.checked_sub(code.address);
        let bytes = offset.and_then(|offset| code.bytes.get(offset as usize..)).unwrap_or_default();
        let decoder = Decoder::with_ip(bitness, bytes, extent.start, DecoderOptions::NONE);
        all.extend(decoder.into_iter().take_while(|it| extent.contains(&it.ip())));
    }
    all
}

/// A profile with a named frame for each address, since a recording names only what it sampled.
fn name(
    library: Library,
    addresses: impl Iterator<Item = u64>,
    finder: &DebugFileLocator,
) -> Profile {
    let frame =
        |address| Frame { library: LibraryId::new(0), address, kind: FrameKind::Interrupted };
    let mut profile = Profile::default();
    profile.libraries.push(library);
    profile.apply(Record::Frames(addresses.map(frame).collect())).expect("there is a library");
    rprof_symbols::rename(&mut profile, finder, &mut |_| {});
    profile
}
