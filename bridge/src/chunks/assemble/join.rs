//! Joins a job's chunks out of sight, and gives the file its name.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::names::{free_number, with_suffix};
use eoj_disk::source::Version;
use eoj_disk::{Access, Context, Disk, Existing, Folder, Kind, Stat, check_name, if_present};
use eoj_protocol::limits::{MAX_NAME, STAGING_FOLDER};
use eoj_protocol::types::{Hash, Printable, RelativePath, native_name};
use serde::{Deserialize, Serialize};

use super::intent::{Known, Next};
use super::survey::Whole;
use super::{Conflict, Event, Incomplete, Job};
use crate::Error;
use crate::chunks::files::fill;
use crate::stream::{copy_to, hashed};

/// A file in the staging folder. It is part of a record in the ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Joined {
    #[serde(with = "eoj_disk::path_bytes")]
    into: PathBuf,
    name: RelativePath,
    size: u64,
    hash: Hash,
    replace: bool,
    /// The same content has that name already.
    unchanged: bool,
}

/// Chunks that were found to differ from the file at their name, so that they need not be joined again to tell.
#[derive(PartialEq)]
pub struct Clash(Vec<Known>, Version);

/// Where one job is staged.
struct Staging {
    into: Arc<dyn Folder>,
    folder: Arc<dyn Folder>,
    path: PathBuf,
    file: String,
    /// An empty file. Only while it is there does a staged file that is gone count as published.
    witness: String,
}

impl Job<'_> {
    pub fn join(
        &mut self,
        whole: &Whole,
        into: &Path,
        on_conflict: Conflict,
        mode: Option<u16>,
        clash: &mut Option<Clash>,
    ) -> Result<Result<Next, Incomplete>, Error> {
        let (into, name) = (self.disk.resolve(into).context("write in", || into)?, RelativePath::new(self.stem())?);
        let (staging, path) = (self.staging(&into)?, into.join(name.as_path()));
        if let Err(why) = staging.check_name(name.as_bytes()).context("write in", || &staging.path)? {
            return Err(Error::refused(format!("cannot write {}: {why}", Printable::path(&path))));
        }
        let occupant = || if_present(staging.into.stat(name.as_bytes())).context("examine", || &path);
        let clash_with =
            |old: Stat| Some(Clash(whole.chunks.iter().map(|chunk| chunk.file.clone()).collect(), old.into()));
        let taken = || {
            Error::refused(format!(
                "{} exists, with other content; move it away, or use --on-conflict",
                Printable::path(&path)
            ))
        };
        let size = whole.chunks.iter().map(|chunk| chunk.file.version.size).sum();
        let is_hopeless = |old: Stat| old.size != size || *clash == clash_with(old);
        match occupant()? {
            Some(old) if on_conflict == Conflict::Fail && is_hopeless(old) => return Err(taken()),
            // Putting that chunk away would take the file too.
            Some(old)
                if whole
                    .chunks
                    .iter()
                    .any(|chunk| chunk.file.path.name() == name.as_bytes() && is_alike(chunk.file.version, old)) =>
            {
                return Err(Error::refused(format!(
                    "{} is one of its own chunks; assemble into another folder",
                    Printable::path(&path)
                )));
            }
            _ => {}
        }

        let (mode, mut read, mut hash) =
            (mode.or(whole.mode.map(|mode| mode & 0o666)).unwrap_or(0o644), Ok(()), Hash::default());
        fill(&*staging.folder, staging.file.as_bytes(), &path, mode, &mut |sink| {
            hash = hashed(&mut |sink| self.copy_to(whole, sink).map(|verdict| read = verdict), sink)?;
            Ok(())
        })?;
        let mut joined = Joined { into, name: name.clone(), size, hash, replace: false, unchanged: false };
        let settle = || {
            match occupant()? {
                None => {}
                Some(old) if holds(&*staging.into, &joined, old, &path)? => joined.unchanged = true,
                Some(_)
                    if on_conflict == Conflict::Overwrite
                        && staging.into.is_alias(name.as_bytes()).context("examine", || &path)? =>
                {
                    return Err(Error::refused(format!(
                        "{} is taken by a name that differs only in case or Unicode form; use --on-conflict rename",
                        Printable::path(&path)
                    )));
                }
                Some(old) if on_conflict == Conflict::Overwrite && matches!(old.kind, Kind::File | Kind::Link) => {
                    joined.replace = true
                }
                Some(_) if on_conflict == Conflict::Rename => joined.name = free_name(&*staging.into, &name, &path)?,
                Some(old) => {
                    *clash = clash_with(old);
                    return Err(taken());
                }
            }
            fill(&*staging.folder, staging.witness.as_bytes(), &staging.path, 0o600, &mut |_| Ok(()))?;
            staging.flush(self.disk).map(|()| Ok(Next::Publish(joined)))
        };
        let next = read.map_or_else(|lack| Ok(Err(lack)), |()| { settle }());
        if !matches!(next, Ok(Ok(_))) {
            staging.clear();
        }
        next
    }

    /// Doing it again gives the same result. `false` if the job must be joined afresh.
    pub fn publish(&self, joined: &Joined) -> Result<bool, Error> {
        let (staging, path) = (self.staging(&joined.into)?, joined.path());
        let (file, name) = (staging.file.as_bytes(), joined.name.as_bytes());
        let publish = || {
            let (staged, there) = (if_present(staging.folder.stat(file))?, if_present(staging.into.stat(name))?);
            match staged {
                _ if if_present(staging.folder.stat(staging.witness.as_bytes()))?.is_none() => return Ok(false),
                None => {}
                // A power cut can keep both names.
                Some(staged) if joined.unchanged || there.is_some_and(|there| there.inode == staged.inode) => {
                    staging.folder.remove(file)?
                }
                Some(_) => {
                    let existing = if joined.replace { Existing::Replace } else { Existing::Keep };
                    match staging.folder.rename(file, &*staging.into, name, existing) {
                        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::IsADirectory) => {
                            return Ok(false);
                        }
                        renamed => renamed?,
                    }
                }
            }
            staging.into.sync().and_then(|()| staging.folder.sync()).map(|()| true)
        };
        Ok(publish().context("publish", || &path)?)
    }

    pub fn clear_staging(&self, joined: &Joined) {
        self.staging(&joined.into).iter().for_each(Staging::clear);
    }

    fn staging(&self, path: &Path) -> Result<Staging, Error> {
        let open = || {
            let into = if_present(self.disk.open(path))?
                .map_or_else(|| self.disk.create(path).and_then(|()| self.disk.open(path)), Ok)?;
            match into.create_folder(STAGING_FOLDER.as_bytes(), 0o700) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => Ok((into.open_folder(STAGING_FOLDER.as_bytes())?, into)),
            }
        };
        let (folder, into) = open().context("write in", || path)?;
        let file = format!("joined-{}", Hash::of_parts("eoj joined", [&self.id.0[..], self.list.as_bytes()]));
        Ok(Staging { into, folder, path: path.join(STAGING_FOLDER), witness: format!("{file}.witness"), file })
    }
}

impl Staging {
    /// Why the volume cannot hold this name, if it cannot.
    fn check_name(&self, name: &[u8]) -> io::Result<Result<(), String>> {
        if self.folder.volume()?.is_posix {
            return Ok(Ok(()));
        }
        let scratch = format!("{}.scratch", self.file).into_bytes();
        if if_present(self.folder.stat(&scratch))?.is_none() {
            self.folder.create_folder(&scratch, 0o700)?;
        }
        let checked = check_name(&*self.folder.open_folder(&scratch)?, name)?;
        self.folder.remove_folder(&scratch).map(|()| checked)
    }

    fn flush(&self, disk: &dyn Disk) -> Result<(), Error> {
        Ok(self.folder.sync().and_then(|()| disk.sync_way_to(&self.path)).context("flush", || &self.path)?)
    }

    /// What is left here after a failure does no harm.
    fn clear(&self) {
        _ = [&self.witness, &self.file].map(|name| self.folder.remove(name.as_bytes()));
    }
}

impl Joined {
    fn path(&self) -> PathBuf {
        self.into.join(native_name(self.name.as_bytes()))
    }

    pub fn event(&self, list: String, chunks: usize) -> Event {
        Event::Assembled {
            list,
            path: self.path(),
            size: self.size,
            hash: self.hash,
            chunks,
            unchanged: self.unchanged,
        }
    }
}

/// Through FTP, a file has no inode.
fn is_alike(chunk: Version, file: Stat) -> bool {
    chunk.size == file.size && [0, file.inode].contains(&chunk.inode)
}

/// Whether `old` has the joined content. If so, it is made durable, since the chunks are about to go.
fn holds(folder: &dyn Folder, joined: &Joined, old: Stat, path: &Path) -> Result<bool, Error> {
    if old.kind != Kind::File || old.size != joined.size {
        return Ok(false);
    }
    let file = folder.open_file(joined.name.as_bytes(), Access::Read).context("read", || path)?;
    let read = |offset, piece: &mut [u8]| file.read(offset, piece).context("read", || path);
    let is_same = hashed(&mut |sink| copy_to(0..old.size, read, sink), &mut |_| Ok(()))? == joined.hash;
    Ok(is_same.then(|| file.sync()).transpose().context("flush", || path)?.is_some())
}

fn free_name(folder: &dyn Folder, name: &RelativePath, path: &Path) -> Result<RelativePath, Error> {
    let numbered = |number| with_suffix(name.as_bytes(), number, MAX_NAME);
    let number = free_number(|number| if_present(folder.stat(&numbered(number))).map(|stat| stat.is_none()));
    let number =
        number.and_then(|number| number.ok_or(ErrorKind::AlreadyExists.into())).context("find a name for", || path)?;
    Ok(RelativePath::new(numbered(number))?)
}
