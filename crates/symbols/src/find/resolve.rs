//! Resolves a path within a root, and decides which symbolic links to follow.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat};
use nix::sys::stat::Mode;

pub(super) const PATH_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// The kernel's MAXSYMLINKS.
const MAX_LINKS: usize = 40;

/// Which links are followed, apart from root's and those of rprof's user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum SymlinkPolicy {
    /// Only in our own root.
    #[default]
    All,
    /// Those whose owner also owns the file that the path leads to, and so could have read it.
    ToOwnFiles,
    None,
}

/// An `O_PATH` descriptor of `path`. No link leads out of `root`, which is ours if `None`.
pub(super) fn resolve(
    root: Option<OwnedFd>,
    path: &Path,
    links: SymlinkPolicy,
) -> io::Result<File> {
    if links == SymlinkPolicy::All && root.is_none() {
        return Ok(open(path, PATH_ONLY, Mode::empty())?.into());
    }
    let (start, scope) = match &root {
        Some(root) => (root.as_fd(), ResolveFlag::RESOLVE_IN_ROOT),
        None => (AT_FDCWD, ResolveFlag::empty()),
    };
    let how = OpenHow::new().flags(PATH_ONLY).resolve(scope | ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(start, path, how) {
        // There is a link or a rename on the way. Or it is Linux before 5.6, or a seccomp filter
        // of that age.
        Err(Errno::ELOOP | Errno::EAGAIN | Errno::ENOSYS | Errno::EPERM) => {}
        resolved => return Ok(resolved?.into()),
    }
    let (file, owners) = match root {
        Some(root) => walk(root, path)?,
        None => walk(open("/", PATH_ONLY, Mode::empty())?, &std::path::absolute(path)?)?,
    };
    let trusted = [0, nix::unistd::geteuid().as_raw()];
    let files_owner = (links != SymlinkPolicy::None).then_some(file.metadata()?.uid());
    match owners.into_iter().all(|it| trusted.contains(&it) || Some(it) == files_owner) {
        true => Ok(file),
        false => Err(io::Error::other("another user's symbolic link leads to it")),
    }
}

/// Goes one name at a time. Also returns the owner of each link on the way.
fn walk(root: OwnedFd, path: &Path) -> io::Result<(File, Vec<u32>)> {
    let names = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (root, mut rest) = (File::from(root), names(path));
    let (mut entered, mut owners) = (Vec::new(), Vec::new());
    while let Some(name) = rest.pop() {
        match name.as_encoded_bytes() {
            b"/" => entered.clear(),
            b"." => {}
            b".." => drop(entered.pop()),
            _ => {
                let (directory, flags) =
                    (entered.last().unwrap_or(&root), PATH_ONLY | OFlag::O_NOFOLLOW);
                let file = File::from(openat(directory, name.as_os_str(), flags, Mode::empty())?);
                let metadata = file.metadata()?;
                if !metadata.is_symlink() {
                    entered.push(file);
                } else if owners.len() < MAX_LINKS {
                    owners.push(metadata.uid());
                    rest.extend(names(readlinkat(&file, "")?.as_ref()));
                } else {
                    return Err(Errno::ELOOP.into());
                }
            }
        }
    }
    Ok((entered.pop().unwrap_or(root), owners))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out_of_a_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        fs::create_dir_all(root.join("lib")).unwrap();
        fs::write(outside.path().join("file"), "outside").unwrap();
        fs::write(root.join("file"), "in").unwrap();
        for (link, to) in [("absolute", "/file"), ("up", "../../file"), ("loop", "loop")] {
            symlink(to, root.join("lib").join(link)).unwrap();
        }
        symlink("lib", root.join("alias")).unwrap();
        let size = |path: &str| {
            let root = Some(File::open(&root).unwrap().into());
            Some(resolve(root, path.as_ref(), SymlinkPolicy::None).ok()?.metadata().ok()?.len())
        };
        let paths = ["/alias/absolute", "/alias/up", "/alias/../../file", "/lib/loop"];
        assert_eq!(paths.map(size), [Some(2), Some(2), Some(2), None]);
    }
}
