//! Renames a queued job's files aside, if they are to be removed or moved, so that nothing can replace them.

use std::path::Path;

use eoj_disk::source::{FolderCache, SourcePath, if_reachable};
use eoj_disk::{Context, Use};
use eoj_protocol::types::{JobId, Printable};

use super::claimed;
use super::queued_job::{Dropped, Row};
use super::rules::Rules;
use crate::report::Reporter;

/// Returns why the job cannot go, if it cannot.
pub fn claim(rules: &Rules, row: &mut Row, reporter: &Reporter) -> Result<Option<Dropped>, eoj_disk::Error> {
    let mut fault = None;
    for (index, file) in row.record.files.iter_mut().enumerate() {
        let (found, [aside, v1_aside]) = (rules.source(&file.path), paths_aside(rules, row.job, index, &file.path));
        if found.was_renamed_to(&aside).context("examine", || aside.path())? {
            file.at = aside.path().into();
        } else if found.was_renamed_to(&v1_aside).context("examine", || v1_aside.path())? {
            file.at = v1_aside.path().into();
        } else if fault.is_none() && file.superseded(rules, &mut FolderCache::default())?.is_none() {
            let rename = || found.folder()?.rename_new(found.name(), &aside.folder()?, aside.name());
            match if_reachable(rename()) {
                Ok(Some(())) => file.at = aside.path().into(),
                Ok(None) => {}
                Err(why) => {
                    let (path, why) = (Printable::path(&file.path), eoj_disk::explain(&why));
                    reporter.warn(format!("{path} cannot be renamed aside, and is sent from where it is: {why}"));
                }
            }
        }
        // A writer may have opened it, or put another file in its place, just before the rename.
        let is_open = rules.source(&file.at).writers() == Use::Open;
        fault = fault.or(file.superseded(rules, &mut FolderCache::default())?).or(is_open.then_some(Dropped::NotReady));
    }
    Ok(fault)
}

/// As for [`claimed::names`].
fn paths_aside(rules: &Rules, job: JobId, index: usize, path: &Path) -> [SourcePath; 2] {
    let own_name = path.file_name().unwrap_or_default().as_ref();
    let (root, rest) = rules.locate(path).unwrap_or((&rules.settings.path, own_name));
    claimed::names(job, index, rest).map(|name| SourcePath::under(&rules.disk, root, &root.join(name)))
}
