//! What a function is called and where it is declared, gathered from the entries that describe it.

use std::borrow::Cow;
use std::sync::Arc;

use gimli::{DwLang, UnitOffset};
use rustc_hash::FxHashMap;

use super::unit::{Attributes, DieCursor, Unit, UnitId};
use super::units::Units;
use crate::symbol_name::is_mangled;

/// Real chains are a copy, its abstract instance and the declaration, and with LTO one more.
const MAX_CHAIN: usize = 16;

/// How many namespaces, classes and functions qualify a name at most.
const MAX_QUALIFIERS: usize = 32;

#[derive(Default)]
pub(super) struct Declaration<'a> {
    name: Option<&'a [u8]>,
    linkage_name: Option<&'a [u8]>,
    pub is_external: bool,
    /// Written by the compiler, as the `operator()` of a lambda is.
    is_artificial: bool,
    /// An index into a unit's table of files.
    pub file: Option<(Arc<Unit<'a>>, u64)>,
    pub line: Option<u32>,
    language: Option<DwLang>,
    /// The last entry of the chain, which is the one inside its namespace or class.
    source: Option<(Arc<Unit<'a>>, UnitOffset)>,
}

impl<'a> Declaration<'a> {
    pub fn read(units: &mut Units<'a>, unit: &Arc<Unit<'a>>, offset: UnitOffset) -> Self {
        let mut all = Self::default();
        let mut next = Some((unit.clone(), offset));
        for _ in 0..MAX_CHAIN {
            let Some((unit, offset)) = next else { break };
            let Some(entry) = unit.undamaged(Attributes::at(&unit.inner, Some(offset))) else {
                break;
            };
            all.name = all.name.or_else(|| unit.string(entry.name));
            // The last one wins, because gcc's variants of a constructor each have their own.
            all.linkage_name = unit.string(entry.linkage_name).or(all.linkage_name);
            all.is_external |= entry.is_external;
            all.is_artificial |= entry.is_artificial;
            all.file = all.file.or_else(|| Some((unit.clone(), entry.decl_file?)));
            all.line = all.line.or(entry.decl_line);
            all.language = unit.language.or(all.language);
            next = entry.origin.and_then(|origin| units.follow(&unit, origin));
            all.source = Some((unit, offset));
        }
        all
    }

    /// C has neither overloading nor qualified names.
    pub fn is_c(&self) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        // gimli has no name for the code of C23.
        const C23: DwLang = DwLang(0x3e);
        let c = [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, C23];
        self.language.is_some_and(|language| c.contains(&language))
    }

    /// Whether there is only a bare name, as in assembly or with `-gline-tables-only`.
    pub fn has_only_name(&self) -> bool {
        self.linkage_name.is_none() && self.file.is_none() && !self.is_artificial
    }

    pub fn symbol(
        &self,
        parents: &mut ParentEntries,
        units: &mut Units<'a>,
    ) -> Option<Cow<'a, [u8]>> {
        match (self.linkage_name, self.name) {
            // In C a linkage name is an internal alias, such as glibc's `__GI_read`.
            (Some(linkage), Some(name)) if self.is_c() && !is_mangled(linkage) => Some(name.into()),
            (Some(linkage), _) => Some(linkage.into()),
            (None, Some(name)) if self.is_c() || self.is_external => Some(name.into()),
            (None, name) => {
                let (unit, offset) = self.source.as_ref()?;
                Some(parents.qualify(name?, unit, *offset, units).into())
            }
        }
    }
}

/// The namespaces, classes and functions of each unit, for the functions to which gcc gives no
/// linkage name: static ones, lambdas, and templates that are instantiated with them.
#[derive(Default)]
pub(super) struct ParentEntries(FxHashMap<UnitId, Vec<ParentEntry>>);

struct ParentEntry {
    offset: UnitOffset,
    /// The offset of the first entry after its children.
    end: UnitOffset,
    tag: gimli::DwTag,
    parent: Option<usize>,
}

impl ParentEntries {
    fn qualify<'a>(
        &mut self,
        name: &[u8],
        unit: &Arc<Unit<'a>>,
        offset: UnitOffset,
        units: &mut Units<'a>,
    ) -> Vec<u8> {
        let mut parts = vec![name.to_vec()];
        let mut inner = (unit.clone(), offset);
        while parts.len() < MAX_QUALIFIERS
            && let Some((offset, tag)) = self.around(&inner.0, inner.1)
        {
            let outer = Declaration::read(units, &inner.0, offset);
            parts.push(match (outer.name, tag) {
                (Some(name), _) => name.to_vec(),
                (None, gimli::DW_TAG_namespace) => b"(anonymous namespace)".to_vec(),
                (None, _) if parts.last().is_some_and(|it| it.starts_with(b"operator()")) => {
                    format!("{{lambda at line {}}}", outer.line.unwrap_or(0)).into()
                }
                (None, _) => b"{unnamed type}".to_vec(),
            });
            let Some(source) = outer.source else { break };
            inner = source;
        }
        parts.reverse();
        parts.join(&b"::"[..])
    }

    fn around(&mut self, unit: &Unit, offset: UnitOffset) -> Option<(UnitOffset, gimli::DwTag)> {
        let parents = self.0.entry(unit.id).or_insert_with(|| scan(unit));
        let before = parents.partition_point(|enclosing| enclosing.offset < offset).checked_sub(1);
        let mut outward = std::iter::successors(before, |&index| parents[index].parent);
        let enclosing = &parents[outward.find(|&index| offset < parents[index].end)?];
        Some((enclosing.offset, enclosing.tag))
    }
}

fn scan(unit: &Unit) -> Vec<ParentEntry> {
    let mut parents: Vec<ParentEntry> = Vec::new();
    let mut open: Vec<(isize, usize)> = Vec::new();
    let Some(mut cursor) = DieCursor::new(unit, None) else { return parents };
    while let Some(entry) = cursor.next() {
        while let Some((_, closed)) = open.pop_if(|(depth, _)| *depth >= entry.depth) {
            parents[closed].end = entry.offset;
        }
        let tag = entry.abbreviation.tag();
        let qualifies = matches!(
            tag,
            gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_subprogram
        );
        if qualifies && entry.abbreviation.has_children() {
            let parent = open.last().map(|&(_, index)| index);
            open.push((entry.depth, parents.len()));
            parents.push(ParentEntry {
                offset: entry.offset,
                end: UnitOffset(usize::MAX),
                tag,
                parent,
            });
        }
        if cursor.skip(&entry).is_none() {
            break;
        }
    }
    parents
}
