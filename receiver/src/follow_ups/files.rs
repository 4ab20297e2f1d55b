//! Done files and notices, each of which appears once, and whole.
//!
//! They are written under temporary names, that is committed, and they are renamed. After a crash, one
//! whose temporary name is gone has appeared, even if a consumer has taken it since.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::steps::notice::Notice;
use eoj_disk::names::with_suffix;
use eoj_disk::{Access, Attributes, Context, Existing, File, FileId, Kind, if_present, if_supported};
use eoj_ledger::{ExpiryScope, Task};
use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::RelativePath;

use crate::error::Failure;
use crate::policy::Rule;
use crate::publish::FollowUp;
use crate::staging::Root;
use crate::tree::{as_path, despite_read_only, set_folder_attributes};

const USUAL_MODE: u16 = 0o644;

#[derive(Clone)]
pub struct FileWriter {
    root: Arc<Root>,
    state: Arc<State>,
}

impl FileWriter {
    pub fn new(root: Arc<Root>, state: Arc<State>) -> Self {
        Self { root, state }
    }

    pub fn write_done_files(&self, rule: &Rule, task: &Task<FollowUp>) -> Result<(), Failure> {
        let Some(ending) = &rule.done_ending else { return Ok(()) };
        let mut staging = self.root.enter(&task.record.destination)?;
        let named = task.record.files.iter().enumerate().map(|(index, file)| {
            let done = file.parent().join_bytes(&[file.name(), ending.as_bytes()].concat())?;
            Ok((
                format!("done-{}-{}-{index}", task.record.notice.sender, task.job),
                task.record.destination.path_of(&done),
                done,
            ))
        });
        let files: Vec<_> = named.collect::<Result<_, Failure>>()?;
        if !task.is_staged {
            let staged = staging.inheritance()?;
            let write = |(name, full, done): &(String, PathBuf, RelativePath)| {
                let (name, (parent, _)) = (name.as_bytes(), staging.tree.nearest(&done.parent())?);
                let create = || {
                    if_present(staging.folder.remove(name))?;
                    let inheritance = parent.inheritance()?;
                    let file = if inheritance.is_same_as(&staged) {
                        staging.folder.open_file(name, Access::Create)?
                    } else {
                        staging.create_as_in(name, &done.parent())?
                    };
                    fill(&*file, "", inheritance.limit(USUAL_MODE), rule)
                };
                Ok((full.clone(), create().context("write", || full)?))
            };
            let marks = files.iter().map(write).collect::<Result<Vec<_>, Failure>>()?;
            staging.sync_names()?;
            self.commit_staged(rule, task, &marks)?;
        }
        for (name, full, done) in &files {
            let Some(staged) = if_present(staging.folder.stat(name.as_bytes())).context("write", || full)? else {
                continue;
            };
            let folder = staging.tree.create(&done.parent(), rule.new_folder_attributes())?;
            let place = || match if_present(folder.stat(done.name()))? {
                // A file with content is someone's data, and does as a signal. A power cut can keep both of our names.
                Some(old) if old.kind != Kind::File || old.size > 0 || old.inode == staged.inode => {
                    staging.folder.remove(name.as_bytes())
                }
                _ => staging.folder.rename(name.as_bytes(), &*folder, done.name(), Existing::Replace),
            };
            despite_read_only(&*folder, !done.parent().is_empty(), place).context("write", || full)?;
        }
        for parent in files.iter().map(|(.., done)| done.parent()).collect::<BTreeSet<_>>() {
            let synced = staging.tree.open(&parent)?.map(|folder| folder.sync()).transpose();
            synced.context("flush", || staging.tree.full_path(&parent))?;
        }
        Ok(staging.sync_names()?)
    }

    pub fn write_notice(&self, rule: &Rule, task: &Task<FollowUp>) -> Result<(), Failure> {
        self.write_notice_as(rule, task, &task.job.to_string(), &task.record.notice)
    }

    /// A step can write one notice, however often this is called.
    pub fn write_notice_as(
        &self,
        rule: &Rule,
        task: &Task<FollowUp>,
        stem: &str,
        notice: &Notice,
    ) -> Result<(), Failure> {
        let Some(path) = &rule.policy.notice_folder else { return Ok(()) };
        let (disk, format) = (self.root.disk(), rule.policy.notice_format);
        let path = disk.resolve(path).context("write notices in", || path)?;
        let (temporary, name) =
            (format!(".eoj-{}-{stem}.tmp", notice.sender), format!("{stem}.{}", format.extension()));
        let (full, failed) = (path.join(&name), |result: io::Result<()>| result.context("write a notice in", || &path));
        if !task.is_staged && disk.open(&path).is_err() {
            failed(
                disk.create(&path)
                    .and_then(|()| set_folder_attributes(&*disk.open(&path)?, rule.new_folder_attributes(), true)),
            )?;
        }
        let folder = disk.open(&path).context("write a notice in", || &path)?;
        if !task.is_staged {
            let create = || {
                if_present(folder.remove(temporary.as_bytes()))?;
                let file = folder.open_file(temporary.as_bytes(), Access::Create)?;
                fill(&*file, &notice.write(format), folder.inheritance()?.limit(USUAL_MODE), rule)
            };
            let file_id = create().context("write", || &full)?;
            failed(disk.sync_way_to(&full))?;
            self.commit_staged(rule, task, &[(full, file_id)])?;
        }
        // The sender chooses the job's id, so two partners' may be the same.
        for name in std::iter::once(name.clone().into_bytes())
            .chain((2..1000).map(|n| with_suffix(name.as_bytes(), n, MAX_NAME)))
        {
            match if_present(folder.rename(temporary.as_bytes(), &*folder, &name, Existing::Keep)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                renamed => {
                    return Ok(renamed.and_then(|_| folder.sync()).context("write", || path.join(as_path(&name)))?);
                }
            }
        }
        Ok(failed(Err(ErrorKind::AlreadyExists.into()))?)
    }

    fn commit_staged(
        &self,
        rule: &Rule,
        task: &Task<FollowUp>,
        files: &[(impl AsRef<Path>, FileId)],
    ) -> Result<(), Failure> {
        let scope = ExpiryScope { owner: self.root.id(), partner: task.partner_id, folder: task.record.folder.clone() };
        Ok(self.state.ledger.commit(|tables| {
            for (path, file_id) in files.iter().filter(|_| rule.policy.delete_after.is_some()) {
                tables.expiring().add(&scope, task.job, path.as_ref(), *file_id)?;
            }
            tables.follow_ups().task_staged(task.id)
        })?)
    }
}

/// `mode` is for when the policy has none.
fn fill(file: &dyn File, content: &str, mode: u16, rule: &Rule) -> io::Result<FileId> {
    file.write(0, content.as_bytes())?;
    if rule.policy.file_mode.is_none() {
        if_supported(file.set_attributes(Attributes { mode: Some(mode), ..Attributes::default() }))?;
    }
    if rule.policy.file_mode.is_some() || rule.group.is_some() {
        file.set_attributes(Attributes { mode: rule.policy.file_mode, group: rule.group, ..Attributes::default() })?;
    }
    file.sync()?;
    Ok(file.stat()?.into())
}
