//! Runs an FDE's program up to an address, and keeps the outcome in the cheapest form it fits.

use std::sync::Arc;

use gimli::{CallFrameInstruction, CfaRule, RegisterRule, UnwindExpression, UnwindTableRow};

use super::general::{General, RegisterLocation};
use super::{Fde, FrameSection};
use crate::WordSize;
use crate::registers::Reg;
use crate::rule::{Row, Rule};

/// gimli's working memory, which is too large to set up for each address.
pub type Scratch = Box<gimli::UnwindContext<usize, X86Rows>>;

/// gimli copies a whole row at each DW_CFA_remember_state, and its own rows have room for 192
/// registers. x86 saves at most the general ones, the flags and, for `ms_abi`, ten vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct X86Rows;

impl gimli::UnwindContextStorage<usize> for X86Rows {
    type Rules = [(gimli::Register, RegisterRule<usize>); 32];
    type Stack = [TableRow; 4];
}

type TableRow = UnwindTableRow<usize, X86Rows>;

impl Fde<'_> {
    /// `None` if the CFI has no rule for the return address, or needs a register that samples lack.
    pub fn rule_at(
        &self,
        address: u64,
        word: WordSize,
        scratch: &mut Scratch,
    ) -> gimli::Result<Option<Rule>> {
        let (entry, bases) = (&self.entry, &self.bases);
        let table_row = match &self.section {
            FrameSection::Eh(eh) => entry.unwind_info_for_address(eh, bases, scratch, address),
            FrameSection::Debug(df) => entry.unwind_info_for_address(df, bases, scratch, address),
        };
        Ok(self.compile(table_row?, word))
    }

    fn compile(&self, table_row: &TableRow, word: WordSize) -> Option<Rule> {
        let entry = &self.entry;
        if table_row.register(entry.cie().return_address_register())? == RegisterRule::Undefined {
            return Some(Rule::Outermost);
        }
        if let (true, &CfaRule::RegisterAndOffset { offset, .. }) = (self.is_go(), table_row.cfa())
        {
            return Some(Rule::Go { frame_size: offset.try_into().ok()? });
        }
        match compact(table_row, word).filter(|_| !entry.is_signal_trampoline()) {
            Some(row) => Some(Rule::Row(row)),
            None => Some(Rule::General(Arc::new(self.general(table_row, word)?))),
        }
    }

    /// Whether it says no more than `.cfi_startproc` and `.cfi_endproc` do.
    pub fn is_empty(&self) -> bool {
        let mut instructions = match &self.section {
            FrameSection::Eh(section) => self.entry.instructions(section, &self.bases),
            FrameSection::Debug(section) => self.entry.instructions(section, &self.bases),
        };
        std::iter::from_fn(|| instructions.next().ok()?).all(|it| it == CallFrameInstruction::Nop)
    }

    /// Only Go's linker counts in half words on x86-64.
    fn is_go(&self) -> bool {
        let cie = self.entry.cie();
        matches!(self.section, FrameSection::Debug(_))
            && (cie.address_size(), cie.data_alignment_factor()) == (8, -4)
    }

    fn general(&self, table_row: &TableRow, word: WordSize) -> Option<General> {
        let cfa = match table_row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                RegisterLocation::RegisterPlus(Reg::from_dwarf(register, word)?, offset)
            }
            CfaRule::Expression(expression) => {
                RegisterLocation::Computed(self.bytecode(expression)?)
            }
        };
        let mut locations = Vec::new();
        for (register, rule) in table_row.registers() {
            let Some(reg) = Reg::from_dwarf(*register, word) else { continue };
            let location = match rule {
                RegisterRule::SameValue => continue,
                &RegisterRule::Offset(offset) => RegisterLocation::AtCfaPlus(offset),
                &RegisterRule::ValOffset(offset) => RegisterLocation::CfaPlus(offset),
                &RegisterRule::Register(other) => {
                    RegisterLocation::RegisterPlus(Reg::from_dwarf(other, word)?, 0)
                }
                RegisterRule::Expression(bytes) => {
                    RegisterLocation::AtComputed(self.bytecode(bytes)?)
                }
                RegisterRule::ValExpression(bytes) => {
                    RegisterLocation::Computed(self.bytecode(bytes)?)
                }
                _ => RegisterLocation::Lost,
            };
            locations.push((reg, location));
        }
        Some(General {
            cfa,
            locations,
            signal: self.entry.is_signal_trampoline(),
            in_eh_return: false,
        })
    }

    fn bytecode(&self, expression: &UnwindExpression<usize>) -> Option<Box<[u8]>> {
        let expression = match &self.section {
            FrameSection::Eh(section) => expression.get(section),
            FrameSection::Debug(section) => expression.get(section),
        };
        Some(expression.ok()?.0.slice().into())
    }
}

fn compact(table_row: &TableRow, word: WordSize) -> Option<Row> {
    let &CfaRule::RegisterAndOffset { register, offset } = table_row.cfa() else { return None };
    let mut row = Row::new(Reg::from_dwarf(register, word)?, offset.try_into().ok()?);
    for (register, rule) in table_row.registers() {
        match (Reg::from_dwarf(*register, word), rule) {
            (Some(Reg::Ip), &RegisterRule::Offset(offset)) if offset == -(word as i64) => {}
            (Some(Reg::Ip), _) => return None,
            (None, _) | (_, RegisterRule::SameValue) => {}
            (Some(reg), &RegisterRule::Offset(offset)) => row.save(reg, offset, word)?,
            _ => return None,
        }
    }
    Some(row)
}
