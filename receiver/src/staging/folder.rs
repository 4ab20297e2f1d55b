//! One staging folder, and what can be learned there about its volume.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::{
    Access, Attributes, Capabilities, Context, Error, File, Folder, Inheritance, Stat, VolumeInfo, if_present, system,
};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Printable, RelativePath, random_bytes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::node_folder::SCRATCH;
use super::{CommandId, Trash, Volume};
use crate::tree::{Found, Tree, despite_read_only, set_folder_attributes};

pub(super) const MARKER: &[u8] = b"volume";
/// Apart from the marker, since a locked file on an SMB share cannot be read through another handle.
pub(super) const LOCK: &[u8] = b"lock";

/// A job's own handles on the staging folder and on its destination, which share a volume.
#[derive(Clone)]
pub struct Staging {
    pub folder: Arc<dyn Folder>,
    pub path: PathBuf,
    /// The ledger's own folder, for what any node may need. Outside a group it is the same folder.
    pub shared: Arc<dyn Folder>,
    /// Set in a group.
    pub trash: Option<Trash>,
    /// The folder that has `.eoj-staging` in it.
    pub home: PathBuf,
    pub staging_id: StagingId,
    /// For a one-off receiver's.
    pub command: Option<CommandId>,
    pub volume: Arc<Volume>,
    pub info: VolumeInfo,
    /// Starts at the job's destination.
    pub tree: Tree,
    /// Handles that were opened earlier have lower numbers.
    pub opened: u64,
    pub(super) probe: Arc<Probe>,
}

/// What this run has found a volume able to do. Its lock is also the right to use the scratch folder there.
pub(super) type Probe = Mutex<Option<Capabilities>>;

/// Tells this staging folder from another made at the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagingId([u8; 16]);

impl StagingId {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn exists_in(staging: &dyn Folder) -> io::Result<bool> {
        Ok(staging.uploads().is_some() || if_present(staging.stat(MARKER))?.is_some_and(|marker| marker.size > 0))
    }

    /// Reads it, or makes one. Unless it is `synced`, whoever made it may have died before flushing it.
    pub(super) fn read_or_create(staging: &dyn Folder, synced: Option<Self>) -> io::Result<Self> {
        // The ledger itself has the names there, so they cannot be lost apart from it.
        if staging.uploads().is_some() {
            return Ok(Self([0; 16]));
        }
        let file = open_or_create(staging, MARKER)?;
        let mut staging_id = Self([0; 16]);
        file.read(0, &mut staging_id.0)?;
        if staging_id.0 == [0; 16] {
            staging_id.0 = random_bytes();
        }
        if synced != Some(staging_id) {
            file.write(0, &staging_id.0)?;
            // Its name is flushed with the partials', before any intent refers to it.
            file.sync()?;
        }
        Ok(staging_id)
    }
}

impl Staging {
    pub fn is_bucket(&self) -> bool {
        self.folder.uploads().is_some()
    }

    pub fn sync_names(&self) -> Result<(), Error> {
        self.folder.sync().context("flush", || &self.path)
    }

    pub fn sync_shared_names(&self) -> Result<(), Error> {
        self.shared.sync().context("flush", || &self.path)
    }

    /// Where this node's idle partials are.
    pub fn shared_path(&self) -> &Path {
        self.path.parent().filter(|_| self.trash.is_some()).unwrap_or(&self.path)
    }

    /// For a user's file or link.
    pub fn remove_from(&self, folder: &dyn Folder, name: &[u8]) -> io::Result<()> {
        match &self.trash {
            Some(trash) => trash.remove(folder, name),
            None => folder.remove(name),
        }
    }

    pub fn sync_volume(&self) -> Result<(), Error> {
        self.folder.sync_volume().context("flush the volume of", || &self.path)
    }

    /// The first call for a volume finds them out, and gives `warn` what files lose there.
    pub fn capabilities(&self, warn: impl FnOnce(String)) -> Result<Capabilities, Error> {
        if self.info.is_posix {
            return Ok(Capabilities::POSIX);
        } else if self.is_bucket() {
            return Ok(Capabilities::OBJECT_STORE);
        }
        let mut known = self.probe.lock();
        if let Some(capabilities) = *known {
            return Ok(capabilities);
        }
        let capabilities = self.in_scratch(eoj_disk::probe_volume)?;
        let losses = capabilities.losses_from(&eoj_disk::USUAL_CAPABILITIES);
        if !losses.is_empty() {
            warn(format!("on the volume of {}, {}", Printable::path(&self.home), losses.join("; ")));
        }
        Ok(*known.insert(capabilities))
    }

    pub fn check_group(&self, group: u32) -> Result<(), Error> {
        let attributes = Attributes { group: Some(group), ..Attributes::default() };
        match self.shared.set_attributes(MARKER, attributes) {
            Err(error) if eoj_disk::is_unsupported(&error) && !self.info.is_posix => Err(Error::Unusable {
                path: self.home.clone(),
                why:
                    "files cannot be given that group there; its volume may keep no groups, or the user that runs eoj \
                      may not be in it"
                        .into(),
            }),
            set => set.context("give that group to files in", || &self.home),
        }
    }

    /// Why the volume cannot hold this name, if it cannot.
    pub fn check_name(&self, name: &[u8]) -> Result<Result<(), String>, Error> {
        let _scratch = self.probe.lock();
        self.in_scratch(|scratch| eoj_disk::check_name(scratch, name))
    }

    /// Runs a step for one entry. An error that would pass for the volume's, and so hold up all of a partner's jobs,
    /// becomes the entry's own if it keeps coming while the volume works. `step` is told if it has failed before.
    pub fn isolate<T>(&self, mut step: impl FnMut(bool) -> Result<T, Error>) -> Result<T, Error> {
        // A consumer may remove a folder each time that we have made it.
        const TRIES: u32 = 8;
        let mut tries = 0;
        loop {
            let error = match step(tries > 0) {
                Err(error) if !error.is_permanent() && !error.is_no_space() => error,
                result => return result,
            };
            let _scratch = self.probe.lock();
            if self.in_scratch(eoj_disk::check_health).is_err() {
                return Err(error);
            }
            tries += 1;
            match error {
                Error::Io { action, path, source } if tries == TRIES => {
                    let why = eoj_disk::explain(&source);
                    let why = format!("cannot {action} it, though its volume takes other names: {why}");
                    return Err(Error::Unusable { path, why });
                }
                Error::Io { .. } => {}
                other => return Err(other),
            }
        }
    }

    /// [`Tree::find`], [isolated](Self::isolate).
    pub fn find(&self, tree: &mut Tree, path: &RelativePath) -> Result<Option<Found>, Error> {
        self.isolate(|has_failed| {
            if has_failed {
                tree.forget();
            }
            tree.find(path)
        })
    }

    /// What it passes on. That is no quota project if that can be helped, so that it can hold the files of any.
    pub fn inheritance(&self) -> Result<Inheritance, Error> {
        let examine = || self.folder.inheritance().context("examine", || &self.path);
        match examine()? {
            inheritance if inheritance.has_project && self.folder.stop_passing_on_project().is_ok() => examine(),
            inheritance => Ok(inheritance),
        }
    }

    /// Creates a file here as if in the folder at `parent`, or in the one that this will be made in.
    pub fn create_as_in(&self, name: &[u8], parent: &RelativePath) -> io::Result<Arc<dyn File>> {
        let created = self.as_in(parent, |parent| self.folder.create_as_in(name, parent));
        created.unwrap_or_else(|| self.folder.open_file(name, Access::Create))
    }

    pub fn create_link_as_in(&self, name: &[u8], target: &[u8], parent: &RelativePath) -> io::Result<()> {
        let created = self.as_in(parent, |parent| self.folder.create_link_as_in(name, target, parent));
        created.unwrap_or_else(|| self.folder.create_link(name, target))
    }

    /// `None` if nothing can be made there. If it can be published there at all, it is as this folder makes it.
    fn as_in<T>(&self, parent: &RelativePath, create: impl Fn(&dyn Folder) -> io::Result<T>) -> Option<io::Result<T>> {
        let (parent, full) = self.tree.nearest(parent).ok()?;
        match despite_read_only(&*parent, self.tree.is_below_start(&full), || create(&*parent)) {
            Err(error) if eoj_disk::is_unsupported(&error) || error.kind() == ErrorKind::CrossesDevices => None,
            created => Some(created),
        }
    }

    fn in_scratch<T>(&self, work: impl FnOnce(&dyn Folder) -> io::Result<T>) -> Result<T, Error> {
        open_private(&*self.folder, SCRATCH).and_then(|scratch| work(&*scratch)).context("write in", || &self.path)
    }
}

/// Makes it if need be.
pub(super) fn open_private(parent: &dyn Folder, name: &[u8]) -> io::Result<Arc<dyn Folder>> {
    if let Some(folder) = if_present(parent.open_folder(name))? {
        return Ok(folder);
    }
    parent.ensure_folder(name, 0o700)?;
    parent.open_folder(name)
}

/// Opens `.eoj-staging`, and makes it if need be. All who may write in `home` may make a folder of their own in it.
pub(super) fn open_common(home: &dyn Folder) -> io::Result<Arc<dyn Folder>> {
    const STICKY: u16 = 0o1000;
    let name = STAGING_FOLDER.as_bytes();
    if let Some(common) = if_present(home.open_folder(name))? {
        return Ok(common);
    }
    let (common, Stat { mode, group, .. }) = (open_private(home, name)?, home.stat(b".")?);
    if mode & 0o022 != 0 {
        // Where either is refused, only other users are the worse for it.
        _ = common.set_attributes(b".", Attributes { group: Some(group), ..Attributes::default() });
        _ = set_folder_attributes(
            &*common,
            Attributes { mode: Some(mode & 0o777 | STICKY), ..Attributes::default() },
            false,
        );
    }
    Ok(common)
}

/// Takes the lock on a staging folder. `None` if someone else has it.
pub(super) fn try_lock(staging: &dyn Folder) -> io::Result<Option<Arc<dyn File>>> {
    let file = open_or_create(staging, LOCK)?;
    Ok(file.try_lock()?.then_some(file))
}

/// The same for a command's, whose last holder may have removed the file between our opening and locking it.
pub(super) fn try_lock_removable(staging: &dyn Folder) -> io::Result<Option<Arc<dyn File>>> {
    let Some(file) = try_lock(staging)? else { return Ok(None) };
    let (ours, there) = (if_present(file.stat())?, if_present(staging.stat(LOCK))?);
    Ok(ours.zip(there).is_some_and(|(ours, there)| ours.inode == there.inode).then_some(file))
}

pub(super) fn open_or_create(folder: &dyn Folder, name: &[u8]) -> io::Result<Arc<dyn File>> {
    if let Some(file) = if_present(folder.open_file(name, Access::Write))? {
        return Ok(file);
    }
    match folder.open_file(name, Access::Create) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => folder.open_file(name, Access::Write),
        created => created,
    }
}

/// Whether it belongs to another user. Other volumes than those of POSIX may show any owner.
pub(super) fn is_others(folder: &dyn Folder) -> io::Result<bool> {
    Ok(!system::is_own_user(folder.stat(b".")?.owner) && folder.volume()?.is_posix)
}
