//! Asks the destination what it would make of each entry, before any data crosses.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::{Capabilities, Context, Error, Folder, Folding, Inheritance, Stat, Support, system};
use eoj_protocol::types::{Printable, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, Refusal};

use crate::error::Failure;
use crate::policy::{JobPolicy, Rule};
use crate::report::Reporter;
use crate::spelling::Spellings;
use crate::staging::Staging;

/// What the folder that an entry goes into, or would be made in, means for it.
#[derive(Debug, Clone, Default)]
pub struct Site {
    pub folding: Folding,
    /// Whether a file that is created there is unlike one that is created in the staging folder.
    pub passes_on_more: bool,
    /// The group that it passes on, if it is setgid.
    pub group: Option<u32>,
    /// From its default ACL.
    pub mode_limit: Option<u16>,
    pub is_state_folder: bool,
    /// Why nothing can be put there. A file that is there already needs no putting.
    pub obstacle: Option<Box<Refusal>>,
}

impl Site {
    /// The mode that an entry gets there.
    pub fn mode_for(&self, entry: &Entry, Rule { policy, .. }: &Rule) -> Option<u16> {
        let offered = entry.mode & self.mode_limit.unwrap_or(0o777);
        match entry.kind {
            EntryKind::Link(_) | EntryKind::HardLink { .. } | EntryKind::Deletion { .. } => None,
            // We must be able to open a folder to flush it.
            EntryKind::Folder => policy.folder_mode.or(Some(offered | 0o500)),
            EntryKind::File { .. } | EntryKind::Stream => policy.file_mode.or(Some(offered)),
        }
    }

    /// For a path there at which something was found: whether that has another spelling.
    pub fn is_alias(&self, spellings: &mut Spellings, path: &RelativePath) -> Result<bool, Error> {
        Ok(self.folding != Folding::NONE && spellings.is_alias(path)?)
    }
}

pub struct DestinationProbe {
    staging: Arc<Staging>,
    capabilities: Capabilities,
    staged: Inheritance,
    state: Arc<State>,
    last: Option<(RelativePath, Site)>,
    good_names: HashSet<Vec<u8>>,
}

impl DestinationProbe {
    /// Fails if no entry could be delivered.
    pub fn new(
        staging: &Arc<Staging>,
        policy: &JobPolicy,
        state: Arc<State>,
        reporter: &Reporter,
    ) -> Result<Self, Failure> {
        let start = RelativePath::default();
        let (nearest, path) = staging.tree.nearest(&start)?;
        nearest.check_writable().context("write in", || path)?;
        let mut probe = Self {
            capabilities: check_policy(&policy.rule, staging, reporter)?,
            staged: staging.inheritance()?,
            state,
            last: None,
            good_names: HashSet::new(),
            staging: staging.clone(),
        };
        probe.check_names(&policy.destination.rest, &staging.tree.full_path(&start))?;
        Ok(probe)
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Fails for good if the volume cannot hold one of the names in `path`.
    pub fn check_names(&mut self, path: &RelativePath, shown: &Path) -> Result<(), Error> {
        for name in
            path.names().filter(|name| !self.staging.info.is_posix && !self.staging.is_bucket() && !is_portable(name))
        {
            if self.good_names.contains(name) {
                continue;
            }
            if let Err(why) = self.staging.check_name(name)? {
                return Err(Error::Unusable {
                    path: shown.into(),
                    why: format!("{why}; rename '{}'", Printable(name)),
                });
            }
            self.good_names.insert(name.into());
        }
        Ok(())
    }

    pub fn site(&mut self, folder: &RelativePath) -> Result<Site, Error> {
        if let Some((_, site)) = self.last.as_ref().filter(|(last, _)| last == folder) {
            return Ok(site.clone());
        }
        let (nearest, path) = self.staging.isolate(|_| self.staging.tree.nearest(folder))?;
        let inheritance = nearest.inheritance().context("examine", || &path)?;
        let stat = nearest.stat(b".").context("examine", || &path)?;
        let obstacle = match self.check_folder(&*nearest, stat, &path) {
            Ok(()) => None,
            Err(error) if error.is_permanent() => Some(Failure::from(error).0.into()),
            Err(error) => return Err(error),
        };
        let site = Site {
            folding: if inheritance.folds_names { Folding::ALL } else { self.capabilities.folding },
            passes_on_more: !inheritance.is_same_as(&self.staged),
            group: inheritance.group,
            mode_limit: inheritance.mode_limit,
            is_state_folder: self.state.is_folder(&stat),
            obstacle,
        };
        Ok(self.last.insert((folder.clone(), site)).1.clone())
    }

    fn check_folder(&self, folder: &dyn Folder, stat: Stat, path: &Path) -> Result<(), Error> {
        let unusable = |why: &str| Err(Error::Unusable { path: path.into(), why: why.into() });
        if stat.volume != self.staging.volume.id() {
            return unusable("it is a volume or subvolume of its own; send to that folder directly");
        }
        if self.state.is_folder(&stat) {
            return unusable("it is the receiver's state folder");
        }
        // One that came in a tree may have a read-only mode, which publishing lifts for a moment.
        let can_be_opened_up =
            stat.mode & 0o200 == 0 && system::is_own_user(stat.owner) && self.staging.tree.is_below_start(path);
        if can_be_opened_up { Ok(()) } else { folder.check_writable().context("write in", || path) }
    }
}

/// Gives what the volume can do, unless that is less than the policy demands.
pub fn check_policy(rule: &Rule, staging: &Staging, reporter: &Reporter) -> Result<Capabilities, Error> {
    if let Some(group) = rule.group {
        staging.check_group(group)?;
    }
    let capabilities = staging.capabilities(|losses| reporter.warn(losses))?;
    if capabilities.modes == Support::Refused && rule.policy.file_mode.or(rule.policy.folder_mode).is_some() {
        let why = "its volume refuses to set permissions; leave out --file-mode and --dir-mode, \
                   or mount it with the uid of the user that runs eoj";
        return Err(Error::Unusable { path: staging.home.clone(), why: why.into() });
    }
    Ok(capabilities)
}

/// Whether any volume is sure to take this name, so that there is no need to try it.
fn is_portable(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._- ".contains(byte);
    let first = name.split(|byte| b". ".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
    let is_device = matches!(first[..], [b'c', b'o', b'm', _] | [b'l', b'p', b't', _])
        || matches!(&first[..], b"con" | b"prn" | b"aux" | b"nul");
    let has_plain_ends = !name.starts_with(b" ") && !name.ends_with(b" ") && !name.ends_with(b".");
    name.len() <= 100 && name.iter().all(is_plain) && has_plain_ends && !is_device
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_every_volume_takes_go_untried() {
        for name in ["a.csv", "Scan 2030-01-02_b.tar.gz", ".hidden", "console.log"] {
            assert!(is_portable(name.as_bytes()), "{name}");
        }
        for name in ["a:b", "a.", "a ", " a", "é", "NUL", "com1.txt", "a?", &"x".repeat(144)] {
            assert!(!is_portable(name.as_bytes()), "{name}");
        }
    }
}
