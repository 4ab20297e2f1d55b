//! Removes or moves a source that has a receipt, and only the version that has it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use eoj_protocol::signed::Content;
use eoj_protocol::types::{JobId, Printable};
use eoj_store::Context;
use eoj_store::fs::{Stat, if_present};
use eoj_store::source::{self, Links, SourceFile, rename_new};

use super::{Source, absolute};

/// Renames it aside first, so that what is checked is what is removed, whoever takes the name meanwhile.
///
/// The name aside follows from the job, so a rerun finishes what a crash left. The error says why it stays,
/// and `None` means that it had gone already. With no `content`, its size and time are all that is checked.
pub fn dispose<T>(
    source: &Source,
    content: Option<&Content>,
    job: JobId,
    index: usize,
    act: impl FnOnce(&Path) -> io::Result<T>,
) -> Result<Option<T>, String> {
    let aside = source.path.with_file_name(format!(".eoj-aside-{job}-{index}"));
    let cannot = |error: io::Error| format!("it could not be removed: {}", eoj_store::explain(&error));
    let changed = || "it has changed since, so it was not removed".to_owned();

    let mut is_known = false;
    if aside.symlink_metadata().is_err() {
        let Some(before) = if_present(source.stat()).map_err(cannot)? else { return Ok(None) };
        if !source.version.looks_like(before) {
            return Err(changed());
        }
        is_known = before.changed == source.version.changed;
        if_present(rename_new(&source.path, &aside)).map_err(cannot)?;
    }
    // The rename moves the time of change, as does removing another hard link. Then only the content can tell.
    let has_sent_content = || content.filter(|_| !is_known).map_or(Ok(true), |content| has_content(&aside, content));
    let is_same = |stat: Stat| Ok(source.version.looks_like(stat) && has_sent_content()?);
    let why = match source::stat(&aside, source.links()).and_then(is_same) {
        Ok(true) => match act(&aside) {
            Ok(done) => return Ok(Some(done)),
            Err(error) => cannot(error),
        },
        Ok(false) => changed(),
        Err(error) if error.kind() == ErrorKind::NotFound && !aside.is_symlink() => return Ok(None),
        Err(error) => cannot(error),
    };
    Err(match rename_new(&aside, &source.path) {
        Ok(()) => why,
        Err(_) => format!("{why}, and is kept as {}", Printable::path(&aside)),
    })
}

/// Makes the removal of these sources durable.
pub fn flush_folders(sources: &[Source]) -> Result<(), eoj_store::Error> {
    let folders: BTreeSet<_> =
        sources.iter().filter_map(|source| Some(absolute(&source.path).parent()?.to_owned())).collect();
    folders.iter().try_for_each(|folder| source::flush_folder(folder).doing("flush", || folder))
}

fn has_content(path: &Path, content: &Content) -> io::Result<bool> {
    Ok(match content {
        Content::File { hash, .. } => SourceFile::open(path, Links::Follow)?.hash()? == *hash,
        Content::Link(target) => std::fs::read_link(path)?.as_os_str().as_bytes() == target.as_bytes(),
        Content::Folder | Content::Withdrawn => false,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const JOB: JobId = JobId([1; 16]);

    /// Makes a source, lets `meanwhile` at it and at its name aside, and returns the result and what is left.
    fn removing(meanwhile: impl FnOnce(&Path, &Path)) -> (Result<(), String>, Vec<String>) {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("a");
        fs::write(&path, "sent").unwrap();
        let source = Source::new(path.clone(), false, source::stat(&path, source::Links::Keep).unwrap());
        // Longer than a tick of the file system's clock.
        std::thread::sleep(std::time::Duration::from_millis(25));
        meanwhile(&path, &temp.path().join(format!(".eoj-aside-{JOB}-0")));
        let result = dispose(
            &source,
            Some(&Content::File { size: 4, hash: eoj_protocol::types::Hash::of(b"sent") }),
            JOB,
            0,
            |path| std::fs::remove_file(path),
        )
        .map(drop);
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
