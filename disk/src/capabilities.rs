//! Finds out what a volume can do, by trying it in a scratch folder that nothing else is using.

use std::io::{self, ErrorKind};

use eoj_protocol::types::Timestamp;
use unicode_normalization::UnicodeNormalization;

use super::{Access, Attributes, Existing, Folder, if_present, if_supported, is_unsupported};
use crate::unix::{BAD_NAME, is_about_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub modes: Support,
    pub times: Support,
    pub has_symlinks: bool,
    pub has_hard_links: bool,
    /// Whether a rename can refuse a name that is taken.
    pub has_exclusive_rename: bool,
    pub folding: Folding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Kept,
    /// The call works, and changes nothing.
    Ignored,
    Refused,
}

/// Which differences between names a volume overlooks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Folding {
    pub case: bool,
    /// As between `é` and an `e` with an accent after it.
    pub unicode: bool,
}

impl Folding {
    pub const NONE: Self = Self { case: false, unicode: false };
    pub const ALL: Self = Self { case: true, unicode: true };

    /// The same for names, or paths, that the volume takes for one. Its own tables may differ in rare letters.
    pub fn key(self, name: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(name.len());
        for run in name.utf8_chunks() {
            let mut text = if self.unicode { run.valid().nfd().collect() } else { run.valid().to_owned() };
            if self.case {
                text = text.chars().map(to_capital).flat_map(char::to_lowercase).collect();
            }
            key.extend(text.as_bytes());
            key.extend(run.invalid());
        }
        key
    }
}

/// Volumes compare capitals, a letter at a time, and `σ` and `ς` have the same one.
fn to_capital(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    if capitals.len() == 1 { capitals.next().unwrap_or(letter) } else { letter }
}

impl Capabilities {
    pub const POSIX: Self = Self {
        modes: Support::Kept,
        times: Support::Kept,
        has_symlinks: true,
        has_hard_links: true,
        has_exclusive_rename: true,
        folding: Folding::NONE,
    };

    pub fn probe(scratch: &dyn Folder) -> io::Result<Self> {
        const FILE: &[u8] = b"file";
        const MODE: u16 = 0o640;
        const TIME: i64 = 1_000_000_000;
        clear(scratch)?;
        let file = scratch.open_file(FILE, Access::Create)?;
        let support = |attributes, is_kept: fn(super::Stat) -> bool| match file.set_attributes(attributes) {
            Ok(()) if is_kept(file.stat()?) => Ok(Support::Kept),
            Ok(()) => Ok(Support::Ignored),
            Err(error) if is_unsupported(&error) => Ok(Support::Refused),
            Err(error) => Err(error),
        };
        let modes = support(Attributes { mode: Some(MODE), ..Attributes::default() }, |stat| stat.mode == MODE)?;
        let modified = Some(Timestamp::new(TIME, 0));
        let times = support(Attributes { modified, ..Attributes::default() }, |stat| stat.modified.seconds() == TIME)?;
        drop(file);

        let case = if_present(scratch.stat(b"FILE"))?.is_some();
        let unicode = works(scratch.open_file("\u{e9}".as_bytes(), Access::Create).map(drop))?
            && scratch.stat("e\u{301}".as_bytes()).is_ok();
        let capabilities = Self {
            modes,
            times,
            folding: Folding { case, unicode },
            has_symlinks: works(scratch.create_link(b"symlink", FILE))?,
            has_hard_links: works(scratch.hard_link(FILE, scratch, b"hard-link"))?,
            has_exclusive_rename: works(scratch.rename_atomically(FILE, scratch, b"renamed", Existing::Keep))?,
        };
        clear(scratch).map(|()| capabilities)
    }

    /// Leaves out what the volume would refuse.
    pub fn restrict(&self, attributes: Attributes) -> Attributes {
        Attributes {
            mode: attributes.mode.filter(|_| self.modes != Support::Refused),
            modified: attributes.modified.filter(|_| self.times != Support::Refused),
            ..attributes
        }
    }

    /// What files lose on this volume, for a warning.
    pub fn losses(&self) -> Vec<&'static str> {
        let all = [
            (self.modes != Support::Kept, "files get the volume's own permissions"),
            (self.times != Support::Kept, "files do not keep their times"),
            (!self.has_symlinks, "symbolic links are refused"),
            (self.folding.case, "names that differ only in case are one name"),
            (self.folding.unicode, "names that differ only in Unicode form are one name"),
            (!self.has_hard_links, "a file that a consumer takes before it is forwarded cannot be forwarded"),
            (
                !self.has_exclusive_rename,
                "a file that another program creates at the very moment of a delivery under its name can be replaced",
            ),
        ];
        all.into_iter().filter(|(is_lost, _)| *is_lost).map(|(_, loss)| loss).collect()
    }
}

/// Why the volume cannot hold this name, if it cannot.
pub fn check_name(scratch: &dyn Folder, name: &[u8]) -> io::Result<Result<(), String>> {
    clear(scratch)?;
    match scratch.open_file(name, Access::Create) {
        Ok(file) => drop(file),
        // Drivers agree on no one error for this. exFAT's says that there is no such file.
        Err(error) if is_about_name(&error) => {
            // Unless it takes no name at all just now.
            check_health(scratch)?;
            return Ok(Err(BAD_NAME.into()));
        }
        Err(error) => return Err(error),
    }
    // Windows drops a last dot or space, and takes `a:b` for a stream of the file `a`.
    let stored = names_in(scratch)?;
    clear(scratch)?;
    if stored.iter().any(|stored| Folding::ALL.key(stored) == Folding::ALL.key(name)) {
        Ok(Ok(()))
    } else {
        Ok(Err("its volume would store it under another name".into()))
    }
}

/// Fails unless names can be made and changed on the volume. It tells a bad volume from one bad name.
pub fn check_health(scratch: &dyn Folder) -> io::Result<()> {
    clear(scratch)?;
    scratch.create_folder(b"folder", 0o700)?;
    let folder = scratch.open_folder(b"folder")?;
    if_supported(
        folder.set_attributes(b".", Attributes { mode: Some(folder.stat(b".")?.mode), ..Attributes::default() }),
    )?;
    drop(folder);
    scratch.open_file(b"file", Access::Create)?;
    scratch.rename(b"file", scratch, b"renamed", Existing::Keep)?;
    clear(scratch)
}

/// A full volume says nothing of what it can do.
fn works(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(error),
        result => Ok(result.is_ok()),
    }
}

fn names_in(folder: &dyn Folder) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    folder.list(&mut |name| names.push(name.into()))?;
    Ok(names)
}

fn clear(scratch: &dyn Folder) -> io::Result<()> {
    for name in names_in(scratch)? {
        match if_present(scratch.stat(&name))? {
            Some(stat) if stat.kind == super::Kind::Folder => scratch.remove_folder(&name)?,
            _ => _ = if_present(scratch.remove(&name))?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Disk, RealDisk};

    #[test]
    fn a_volume_that_is_taken_to_have_everything_has_it() {
        let temp = tempfile::tempdir_in("/dev/shm").unwrap();
        let scratch = RealDisk.open(temp.path()).unwrap();
        assert!(scratch.volume().unwrap().is_posix);
        assert_eq!(Capabilities::probe(&*scratch).unwrap(), Capabilities::POSIX);
        assert_eq!(check_name(&*scratch, b"a:b \xff.").unwrap(), Ok(()));
        assert!(check_name(&*scratch, &[b'x'; 256]).unwrap().is_err());
        assert!(names_in(&*scratch).unwrap().is_empty());
    }

    #[test]
    fn each_folding_joins_only_its_own_names() {
        let (case, unicode) = (Folding { case: true, unicode: false }, Folding { case: false, unicode: true });
        let joins = |folding: Folding, a: &str, b: &str| folding.key(a.as_bytes()) == folding.key(b.as_bytes());
        assert!(joins(case, "Ås/A", "ås/a") && !joins(case, "\u{e9}", "e\u{301}"));
        assert!(joins(case, "σ", "ς") && !joins(case, "ß", "ss"));
        assert!(joins(unicode, "\u{e9}", "e\u{301}") && !joins(unicode, "A", "a"));
        assert!(joins(Folding::ALL, "\u{c9}", "e\u{301}") && !joins(Folding::NONE, "A", "a"));
    }
}
