use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_disk::{Context, Disk, Error, Folder, Links, VolumeId, if_present};
use eoj_ledger::{Epoch, Ledger, OtherStore};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, Printable, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode};
use parking_lot::Mutex;

use super::home::Home;
use super::leftover::Leftover;
use super::opener::{HomeState, Opener, own_folder};
use super::{CommandId, NodeFolder, PartialName, RunId, Staging, Volume};
use crate::error::Failure;
use crate::policy::Destination;
use crate::tree::keeping_time;

/// The folder that a receiver fills, and the volumes under it.
///
/// It is opened afresh for each job, so that a volume that was unmounted is noticed, and nothing is
/// written on the bare mount point.
pub struct Root {
    state: Arc<State>,
    path: PathBuf,
    id: Hash,
    /// Set for a one-off receiver.
    command: Option<CommandId>,
    run: RunId,
    is_local: bool,
    opener: Opener,
    /// No I/O is done under this lock, so a volume that hangs keeps no job for another from it.
    known: Mutex<Known>,
}

/// All by the path of a [`Home`].
#[derive(Default)]
struct Known {
    mount_points: HashMap<PathBuf, PathBuf>,
    /// The volume that was there when its mount point was last looked for.
    volumes: HashMap<PathBuf, VolumeId>,
    homes: HashMap<PathBuf, Arc<Mutex<HomeState>>>,
    /// The top folders that this run has entered. It keeps their volumes' workers between jobs.
    tops: HashMap<PathBuf, Arc<Volume>>,
}

/// The staging folder of an earlier run, which stays locked for as long as this lasts.
pub struct Visit {
    pub staging: Staging,
    _home: HomeState,
}

impl Root {
    /// Creates the folder if need be, and locks its staging folder. Each volume gets `threads` workers.
    pub fn take(
        state: Arc<State>,
        path: &Path,
        command: Option<CommandId>,
        threads: Option<NonZeroUsize>,
    ) -> Result<(Self, Staging), Failure> {
        let path = state.disk.resolve(path).context("receive into", || path)?;
        let owner = owner_of_intents(&state.ledger, &path, command);
        let id = Hash::of_parts("eoj receiver", [owner.as_os_str().as_encoded_bytes()]);
        let records = state.ledger.read(|tables| tables.places().volumes(id))?;
        let mount_points = records.into_iter().map(|record| (record.folder, record.mount_point)).collect();
        let mut root = Self {
            opener: Opener::new(state.clone(), threads),
            state,
            path,
            id,
            command,
            run: RunId::generate(),
            is_local: false,
            known: Mutex::new(Known { mount_points, ..Known::default() }),
        };
        let staging = root.enter(&Destination::at(&root.path))?;
        staging.folder.check_writable().context("write in", || &staging.path)?;
        root.check_store(&staging)?;
        root.is_local = !staging.is_bucket() && !staging.info.is_shared;
        Ok((root, staging))
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.state.disk
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Marks this folder's rows in the ledger, which receivers into other folders may share.
    pub fn id(&self) -> Hash {
        self.id
    }

    /// What its intents are recorded under. No other running receiver has the same.
    pub fn owner_of_intents(&self) -> PathBuf {
        owner_of_intents(&self.state.ledger, &self.path, self.command)
    }

    /// Whether it was on a disk of this host when it was taken.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub fn is_one_off(&self) -> bool {
        self.command.is_some()
    }

    /// A partial that has been with other nodes may have come back with any record, so a node trusts none.
    pub fn run(&self) -> RunId {
        if self.state.node.is_some() { RunId::generate() } else { self.run }
    }

    /// Keeps a node that has been fenced in the ledger from removing anything.
    pub fn fence(&self, epoch: Epoch) -> Result<(), Error> {
        // It may have used volumes that this node has not.
        for record in self.state.ledger.read(|tables| tables.places().volumes(self.id))? {
            let path = self.staging_path(&record.folder)?;
            let fence = || match if_present(self.state.disk.open(&path))? {
                Some(shared) => NodeFolder::open(&*shared, epoch)?.iter().try_for_each(NodeFolder::fence),
                None => Ok(()),
            };
            fence().context("write in", || &path)?;
        }
        Ok(())
    }

    /// This ledger's staging folders that exist now, with their paths.
    pub fn stagings(&self) -> Result<BTreeMap<PathBuf, Arc<dyn Folder>>, Error> {
        let homes: Vec<_> = {
            let known = self.known.lock();
            let is_entered = |home: &&PathBuf| known.tops.keys().any(|top| home.starts_with(top));
            known.mount_points.keys().filter(is_entered).cloned().collect()
        };
        let mut stagings = BTreeMap::new();
        for home in homes {
            let path = self.staging_path(&home)?;
            stagings.extend(self.state.disk.open(&path).ok().map(|folder| (path, folder)));
        }
        Ok(stagings)
    }

    pub fn show_volumes(&self) {
        let homes: Vec<_> = self.known.lock().mount_points.keys().cloned().collect();
        for home in homes {
            let paused = self.check_mounted(&home).err().map(|failure| failure.0.to_string());
            let free = self.state.disk.open(&home).and_then(|folder| folder.volume()).ok().and_then(|info| info.free);
            self.state.live.update_folder(self.id, &home, |folder| {
                folder.set_free(free.filter(|_| paused.is_none()));
                folder.paused = paused;
            });
        }
    }

    pub fn enter(&self, destination: &Destination) -> Result<Staging, Failure> {
        let top_path = &destination.top;
        self.check_mounted(&destination.path_of(&RelativePath::default()))?;
        let top = match if_present(self.state.disk.open(top_path)).context("receive into", || top_path)? {
            Some(top) => top,
            None => self
                .state
                .disk
                .create(top_path)
                .and_then(|()| self.state.disk.open(top_path))
                .context("create", || top_path)?,
        };
        let home = Home::find(top, destination)?;
        let is_top = home.is_top;
        let state = self.known.lock().homes.entry(home.path.clone()).or_default().clone();
        let mut state = state.lock();
        let staging = match self.command {
            Some(command) => self.opener.open_as_one_off(&mut state, &home, command)?,
            None => self.opener.open(&mut state, &home, None, self.state.ledger.epoch())?,
        };
        if self.known.lock().volumes.get(&staging.home) != Some(&staging.volume.id()) {
            self.record_volume(&staging.home, staging.volume.id())?;
        }
        if is_top {
            self.known.lock().tops.insert(staging.home.clone(), staging.volume.clone());
        }
        Ok(staging)
    }

    /// See [`Opener::reopen`].
    pub fn reopen(&self, staging: &Staging) -> Result<Staging, Error> {
        self.opener.reopen(staging)
    }

    /// For where a receiver into another folder, or for another command, left off. It makes no folder there, and remembers nothing.
    pub fn visit(&self, destination: &Destination, command: Option<CommandId>) -> Result<Visit, Error> {
        let home =
            Home::find(self.state.disk.open(&destination.top).context("open", || &destination.top)?, destination)?;
        home.folder.stat(STAGING_FOLDER.as_bytes()).context("open", || home.path.join(STAGING_FOLDER))?;
        let known = self.known.lock().homes.get(&home.path).cloned().filter(|_| command == self.command);
        let mut state = known.map(|state| state.lock().clone()).unwrap_or_default();
        Ok(Visit { staging: self.opener.open(&mut state, &home, command, None)?, _home: state })
    }

    /// Moves to `staging` those of these partials that another command has left. An intent may need one where it is.
    pub fn take_over_partials(
        &self,
        staging: &Staging,
        names: impl Iterator<Item = PartialName> + Clone,
        is_half_published: impl Fn(PartialName) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        if self.command.is_none() {
            return Ok(());
        }
        let path = staging.home.join(STAGING_FOLDER);
        let common = self.state.disk.open(&path).context("open", || &path)?;
        for leftover in Leftover::all_in(&*common, self.state.ledger.staging_id()).context("list", || &path)? {
            let left = leftover.partials().context("list", || &path)?;
            for name in names.clone().filter(|name| left.contains(name)) {
                if !is_half_published(name)? {
                    leftover.hand_over(name, &*staging.folder).context("move a partial in", || &path)?;
                }
            }
        }
        Ok(())
    }

    /// For a one-off receiver whose jobs have ended: gives up its locks, and removes all that holds nothing worth keeping.
    pub fn leave(&self, keep: Duration, is_half_published: impl Fn(CommandId) -> bool) {
        let homes: Vec<_> = self.known.lock().homes.drain().map(|(path, _)| path).collect();
        for path in homes.iter().filter(|_| self.is_one_off()) {
            let clear = || {
                let home = self.state.disk.open(path)?;
                let common = home.open_folder(STAGING_FOLDER.as_bytes())?;
                for leftover in Leftover::all_in(&*common, self.state.ledger.staging_id())? {
                    if !is_half_published(leftover.command) {
                        leftover.clear(&*common, keep)?;
                    }
                }
                drop(common);
                keeping_time(&*home, || home.remove_folder(STAGING_FOLDER.as_bytes()))
            };
            // It is not empty while another receiver has a folder there.
            _ = clear().inspect_err(|why| tracing::debug!("while leaving {}: {why}", Printable::path(path)));
        }
    }

    fn record_volume(&self, home: &Path, volume: VolumeId) -> Result<(), Error> {
        let mount_point = self.state.disk.mount_point(home);
        if !self.is_one_off() && self.known.lock().mount_points.get(home) != Some(&mount_point) {
            self.state.ledger.commit(|tables| tables.places().set_volume(self.id, home, &mount_point))?;
        }
        let mut known = self.known.lock();
        known.mount_points.insert(home.into(), mount_point);
        known.volumes.insert(home.into(), volume);
        Ok(())
    }

    /// Nodes that each had a disk of their own under one path would each lack the others' files.
    fn check_store(&self, staging: &Staging) -> Result<(), Error> {
        let Some(epoch) = self.state.ledger.epoch() else { return Ok(()) };
        let set = self
            .state
            .ledger
            .commit(|tables| tables.nodes().set_store(epoch, &self.path, staging.staging_id.as_bytes()))?;
        set.map_err(|OtherStore { node, path }| {
            let why = match path == self.path {
                true => format!("node {node} has another volume at this path; mount the same shared one on every node"),
                false => {
                    format!("node {node} receives into {}, and all on one ledger must do so", Printable::path(&path))
                }
            };
            Error::Unusable { path: self.path.clone(), why }
        })
    }

    /// Of this ledger's staging folder in that home.
    fn staging_path(&self, home: &Path) -> Result<PathBuf, Error> {
        Ok(home.join(STAGING_FOLDER).join(own_folder(&self.state.ledger, home, self.command)?.unwrap_or_default()))
    }

    fn check_mounted(&self, destination: &Path) -> Result<(), Failure> {
        let above: Vec<_> = {
            let mount_points = &self.known.lock().mount_points;
            destination.ancestors().filter_map(|folder| Some((folder, mount_points.get(folder)?.clone()))).collect()
        };
        for (folder, mount_point) in &above {
            let now = self.state.disk.stat(folder, Links::Follow).map(|stat| stat.volume);
            if now.is_ok_and(|now| self.known.lock().volumes.get(*folder) == Some(&now)) {
                continue;
            }
            let staging = folder.join(STAGING_FOLDER);
            if !self.state.disk.mount_point(folder).starts_with(mount_point) && self.state.disk.open(&staging).is_err()
            {
                let (mount_point, staging) = (Printable::path(mount_point), Printable::path(&staging));
                let why = format!(
                    "paused: nothing is mounted on {mount_point}; mount it or, if it is gone for good, create {staging}"
                );
                return Err(Failure(Refusal::retryable(RefusalCode::STORAGE, why)));
            }
        }
        Ok(())
    }
}

fn owner_of_intents(ledger: &Ledger, root: &Path, command: Option<CommandId>) -> PathBuf {
    match command {
        Some(command) => root.join(STAGING_FOLDER).join(command.folder_name(ledger.staging_id())),
        None => root.into(),
    }
}
