//! The sections in which a binary names, or holds, the other files that describe it.

use std::io::Read;

use rprof_profile::BuildId;

use super::{Binary, until_nul};
use crate::Error;

/// Larger than any real table of symbols.
const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

impl Binary {
    /// The path and id of the file to which `dwz` moved a part of the DWARF.
    pub(crate) fn shared_link(&self) -> Option<(&[u8], BuildId)> {
        let link = self.data(".gnu_debugaltlink");
        let path = until_nul(link);
        let gnu = link.get(path.len() + 1..).map(|id| (path, BuildId(id.to_vec())));
        gnu.or_else(|| self.supplement().filter(|(path, _)| !path.is_empty()))
    }

    pub(crate) fn is_shared_file(&self, id: &BuildId) -> bool {
        self.build_id() == Some(id) || self.supplement() == Some((&[], id.clone()))
    }

    /// `.debug_sup` has a version, a flag, a path that is empty in the shared file itself, and the
    /// length and bytes of an id.
    fn supplement(&self) -> Option<(&[u8], BuildId)> {
        let rest = self.data(".debug_sup").get(3..)?;
        let path = until_nul(rest);
        let (&length, id) = rest.get(path.len() + 1..)?.split_first()?;
        Some((path, BuildId(id.get(..length.into())?.to_vec())))
    }

    /// The name and CRC-32 of the separate debug file.
    pub(crate) fn debug_link(&self) -> Option<(&[u8], u32)> {
        let (name, checksum) = self.data(".gnu_debuglink").split_last_chunk()?;
        Some((until_nul(name), u32::from_le_bytes(*checksum)))
    }

    /// MiniDebugInfo: an embedded ELF file with the symbols that `.dynsym` lacks.
    pub(crate) fn mini_debug_info(&self) -> Option<Binary> {
        let reader = lzma_rust2::XzReader::new(self.section(".gnu_debugdata")?.bytes, false);
        let mut bytes = Vec::new();
        let read = reader.take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes);
        (read.map_err(Error::from).and_then(|_| Binary::from_bytes(bytes)))
            .inspect_err(|error| log::debug!("{self}: .gnu_debugdata is not used: {error}"))
            .ok()
    }
}
