//! Replaces a file so that a reader, or a crash, finds the old text or the new and nothing else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// As many links as the kernel follows.
const MAX_LINKS: usize = 40;

/// Keeps the file's mode and owner. A symlink stays, and its target is replaced. A new file gets
/// mode 0600, as it may hold secrets, and its folder is made.
pub fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    target_of(path)
        .and_then(|target| replace(&target, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Unlike `canonicalize`, this also gives a target that does not exist yet.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = path.read_link()?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(text.as_bytes())?;
    let permissions = match path.metadata() {
        Ok(old) if old.is_file() => {
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            old.permissions()
        }
        Ok(_) => return Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Permissions::from_mode(0o600),
        Err(error) => return Err(error),
    };
    new.as_file().set_permissions(permissions)?;
    new.as_file().sync_all()?;
    new.persist(path).map_err(|failed| failed.error)?;
    File::open(folder)?.sync_all()
}
