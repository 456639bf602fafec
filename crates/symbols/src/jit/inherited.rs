//! The generated code that a forked process has from its parent.

use super::JitCode;
use super::runtime::JitFiles;

pub(super) enum Inherited {
    /// It was there at the fork.
    Known(JitCode),
    /// Only lines from after the fork cover the address. They may have been in a buffer, or be
    /// the child's own, written through the descriptor that it inherited.
    Later(JitCode),
    /// It is one of several.
    Unclear,
}

impl JitFiles {
    /// Grows whenever [`Self::inherited_at`] may have more to say.
    pub fn inherited_count(&self) -> u64 {
        let Some((parent, _)) = &self.parent else { return 0 };
        let parent = parent.files();
        parent.code_count() + parent.inherited_count()
    }

    pub fn inherited_at(&self, address: u64) -> Option<Inherited> {
        let (parent, fork) = self.parent.as_ref()?;
        let parent = parent.files();
        let mut covering = parent.listings().into_iter().map(|it| it.at(address, fork.start));
        let pieces = covering.find(|pieces| !pieces.is_empty()).unwrap_or_default();
        let possible = pieces.iter().rposition(|code| code.since.start <= fork.end);
        let only = |pieces: &[JitCode], kind: fn(JitCode) -> Inherited| {
            let last = pieces.last()?;
            let is_clear = pieces.iter().all(|code| code.name == last.name);
            Some(if is_clear { kind(last.clone()) } else { Inherited::Unclear })
        };
        match possible {
            Some(last) => only(&pieces[..=last], Inherited::Known),
            None => parent.inherited_at(address).or_else(|| only(&pieces, Inherited::Later)),
        }
    }
}
