//! Removes or moves a source that has a receipt, and only the version that has it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::source::{FolderCache, SourceFolder, SourcePath, absolute};
use eoj_disk::{Context, Disk, Stat, if_present};
use eoj_protocol::signed::Content;
use eoj_protocol::types::{JobId, Printable};

use super::version::{Source, has_content};
use crate::tally::Tally;

pub const ASIDE_PREFIX: &str = ".eoj-aside-";

/// Removes or moves sources, and then makes that durable with one flush of each folder.
pub struct Disposer {
    disk: Arc<dyn Disk>,
    folders: FolderCache,
    changed_folders: BTreeSet<PathBuf>,
    /// A file in each folder that has been moved to.
    targets: Vec<PathBuf>,
    tally: Option<Tally>,
}

#[derive(Debug, PartialEq)]
pub enum Disposal {
    Removed,
    Moved(PathBuf),
    WasGone,
    /// Another partner has yet to sign for it.
    Kept,
}

impl Disposer {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            folders: FolderCache::default(),
            changed_folders: BTreeSet::new(),
            targets: Vec::new(),
            tally: None,
        }
    }

    pub fn with_tally(self, tally: Option<Tally>) -> Self {
        Self { tally, ..self }
    }

    /// Moves it to `target` or a free name like it, or with none removes it. The error says why it stays.
    ///
    /// With no `content`, its size and time are all that is checked.
    pub fn dispose(
        &mut self,
        source: &Source,
        content: Option<&Content>,
        entry: (JobId, usize),
        target: Option<&Path>,
    ) -> Result<Disposal, String> {
        self.include(source.path());
        if self.tally.as_ref().is_some_and(|tally| !tally.is_last(source.path(), content))
            && !self.has_begun(source, entry)
        {
            return Ok(Disposal::Kept);
        }
        let disposal = with_name_aside(&mut self.folders, source, content, entry, |folder, name| match target {
            None => folder.remove(name).map(|()| Disposal::Removed),
            Some(target) => move_to(&self.disk, folder, name, target).map(Disposal::Moved).map_err(|why| {
                io::Error::new(why.kind(), format!("moving it to {} failed: {why}", Printable::path(target)))
            }),
        });
        let disposal = disposal.map_err(|why| format!("it was delivered, but {why}"))?;
        // Also if it was gone: an earlier run may have moved it, and died before its flush.
        if let Some(target) = target
            && self.targets.last().is_none_or(|last| last.parent() != target.parent())
        {
            self.targets.push(target.into());
        }
        Ok(disposal.unwrap_or(Disposal::WasGone))
    }

    /// Whether a crash has left the source aside, which shows that it had all of its receipts then.
    pub fn has_begun(&mut self, source: &Source, (job, index): (JobId, usize)) -> bool {
        self.folders.folder_of(&source.at).and_then(|folder| folder.has(&name_aside(job, index))).unwrap_or(false)
    }

    /// Has this path's folder flushed too. An earlier run may have removed it, and died before its flush.
    pub fn include(&mut self, path: &Path) {
        self.changed_folders.extend(absolute(path).parent().map(Path::to_owned));
    }

    /// Call it before a job is forgotten: a source that came back after a power cut would be sent again.
    pub fn sync(self) -> Result<(), eoj_disk::Error> {
        for path in &self.targets {
            self.disk.sync_way_to(path).context("flush the folders of", || path)?;
        }
        self.changed_folders.iter().try_for_each(|folder| self.disk.sync_folder(folder).context("flush", || folder))
    }
}

fn move_to(disk: &Arc<dyn Disk>, folder: &SourceFolder, name: &OsStr, target: &Path) -> io::Result<PathBuf> {
    if let Some(parent) = target.parent() {
        disk.create(parent)?;
    }
    let to = SourcePath::named(disk, target);
    folder.move_to_free_name(name, &to.folder()?, to.name()).map(|name| target.with_file_name(name))
}

/// Renames it aside first, so that what is checked is what is removed, whoever takes the name meanwhile.
///
/// The name aside follows from the job, so a rerun finishes what a crash left. `None` if it had gone already.
fn with_name_aside<T>(
    folders: &mut FolderCache,
    source: &Source,
    content: Option<&Content>,
    (job, index): (JobId, usize),
    act: impl FnOnce(&SourceFolder, &OsStr) -> io::Result<T>,
) -> Result<Option<T>, String> {
    let (name, aside) = (source.at.name(), name_aside(job, index));
    let cannot = |error: io::Error| format!("it could not be removed: {}", eoj_disk::explain(&error));
    let changed = || "it has changed since, so it was not removed".to_owned();
    let Some(folder) = if_present(folders.folder_of(&source.at)).map_err(cannot)? else { return Ok(None) };

    let mut is_known = false;
    if !folder.was_renamed(name, &folder, &aside).map_err(cannot)? {
        let Some(before) = if_present(source.stat_in(&folder)).map_err(cannot)? else { return Ok(None) };
        if !source.version.looks_like(before) {
            return Err(changed());
        }
        // Release 1 may have sealed a job of such files.
        if folder.is_state_file(name) {
            return Err("it is part of a state folder, so it was not removed".into());
        }
        is_known = before.changed == source.version.changed;
        if_present(folder.rename_new(name, &folder, &aside)).map_err(cannot)?;
    }
    // The rename moves the time of change, as does removing another hard link. Then only the content can tell.
    let has_sent_content = || match content {
        Some(content) if !is_known => has_content(&folder, &aside, source.links, content),
        _ => Ok(true),
    };
    let is_same = |stat: Stat| Ok(source.version.looks_like(stat) && has_sent_content()?);
    let why = match folder.stat(&aside, source.links).and_then(is_same) {
        Ok(true) => match act(&folder, &aside) {
            Ok(done) => return Ok(Some(done)),
            Err(error) => cannot(error),
        },
        Ok(false) => changed(),
        Err(error) if error.kind() == ErrorKind::NotFound && matches!(folder.has(&aside), Ok(false)) => {
            return Ok(None);
        }
        Err(error) => cannot(error),
    };
    Err(match folder.rename_new(&aside, &folder, name) {
        Ok(()) => why,
        Err(_) => format!("{why}, and is kept as {}", Printable::path(&source.path().with_file_name(aside))),
    })
}

/// Gives a source its name back, if a crash left it aside and it is no longer to be removed.
pub fn undo_dispose(folder: &SourceFolder, source: &Source, (job, index): (JobId, usize)) -> io::Result<()> {
    let aside = name_aside(job, index);
    if folder.was_renamed(source.at.name(), folder, &aside)? {
        folder.move_to_free_name(&aside, folder, source.at.name())?;
    }
    Ok(())
}

pub fn name_aside(job: JobId, index: usize) -> OsString {
    format!("{ASIDE_PREFIX}{job}-{index}").into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use eoj_disk::{Links, RealDisk};

    use super::*;

    const JOB: JobId = JobId([1; 16]);

    /// Makes a source, lets `meanwhile` at it and at its name aside, and returns the result and what is left.
    fn removing(meanwhile: impl FnOnce(&Path, &Path)) -> (Result<(), String>, Vec<String>) {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("a");
        fs::write(&path, "sent").unwrap();
        let at = SourcePath::named(&RealDisk::shared(), &path);
        let source = Source::new(at.clone(), Links::Keep, at.stat().unwrap());
        // Longer than a tick of the file system's clock.
        std::thread::sleep(std::time::Duration::from_millis(25));
        meanwhile(&path, &temp.path().join(format!(".eoj-aside-{JOB}-0")));
        let content = Content::File { size: 4, hash: eoj_protocol::types::Hash::of(b"sent") };
        let result = Disposer::new(RealDisk::shared()).dispose(&source, Some(&content), (JOB, 0), None).map(drop);
        let mut left: Vec<_> =
            fs::read_dir(&temp).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
        left.sort();
        (result, left)
    }

    #[test]
    fn the_version_that_was_sent_goes() {
        assert_eq!(removing(|_, _| {}), (Ok(()), vec![]));
        assert_eq!(removing(|path, _| fs::remove_file(path).unwrap()), (Ok(()), vec![]));
        assert_eq!(
            removing(|path, _| fs::hard_link(path, path.with_file_name("twin")).unwrap()),
            (Ok(()), vec!["sent".into()])
        );
    }

    #[test]
    fn a_change_hidden_behind_the_same_size_and_time_stays() {
        let (result, left) = removing(|path, _| {
            let modified = path.metadata().unwrap().modified().unwrap();
            fs::write(path, "news").unwrap();
            fs::File::open(path).unwrap().set_modified(modified).unwrap();
        });
        assert!(result.unwrap_err().contains("changed"));
        assert_eq!(left, ["news"]);
    }

    #[test]
    fn a_rerun_finishes_what_a_crash_left_and_spares_the_next_file_of_that_name() {
        let crashed = removing(|path, aside| {
            fs::rename(path, aside).unwrap();
            fs::write(path, "next").unwrap();
        });
        assert_eq!(crashed, (Ok(()), vec!["next".into()]));
    }
}
