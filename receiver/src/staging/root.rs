use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eoj_agent::State;
use eoj_disk::{Context, Disk, Error, File, Folder, Links, VolumeId, if_present};
use eoj_ledger::Ledger;
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, Printable, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode};
use parking_lot::Mutex;

use super::folder::{Probe, open_or_create, open_private};
use super::volume::{Volume, Volumes};
use super::{RunId, Staging, StagingId};
use crate::error::Failure;
use crate::policy::Destination;
use crate::tree::Tree;

/// Apart from the marker, since a locked file on an SMB share cannot be read through another handle.
const LOCK: &[u8] = b"lock";

/// The folder that a receiver fills, and the volumes under it.
///
/// It is opened afresh for each job, so that a volume that was unmounted is noticed, and nothing is
/// written on the bare mount point.
pub struct Root {
    state: Arc<State>,
    path: PathBuf,
    id: Hash,
    run: RunId,
    volumes: Volumes,
    /// No I/O is done under this lock, so a volume that hangs keeps no job for another from it.
    known: Mutex<Known>,
    opened: AtomicU64,
}

/// All by *home*, which is a folder with `.eoj-staging` in it.
#[derive(Default)]
struct Known {
    mount_points: HashMap<PathBuf, PathBuf>,
    /// The volume that was there when its mount point was last looked for.
    volumes: HashMap<PathBuf, VolumeId>,
    homes: HashMap<PathBuf, Arc<Mutex<HomeState>>>,
    /// The top folders that this run has entered. It keeps their volumes' workers between jobs.
    tops: HashMap<PathBuf, Arc<Volume>>,
}

#[derive(Clone, Default)]
struct HomeState {
    /// What [`own_folder`] has said.
    own_folder: Option<Option<String>>,
    /// The staging id that this run has flushed.
    synced: Option<(StagingId, Arc<Probe>)>,
    /// Only for top folders, since a lock keeps its volume from being unmounted.
    lock: Option<Lock>,
}

/// Keeps a second receiver with this ledger out of its staging folder.
#[derive(Clone)]
struct Lock {
    /// The staging folder's device and inode.
    folder: (u64, u64),
    _file: Arc<dyn File>,
    /// Release 1 locks the folder that it stages in.
    _v1_folder: Option<Arc<dyn Folder>>,
}

/// The staging folder of an earlier run, which stays locked for as long as this lasts.
pub struct Visit {
    pub staging: Staging,
    _home: HomeState,
}

impl Root {
    /// Creates the folder if need be, and locks its staging folder. Each volume gets `threads` workers.
    pub fn take(state: Arc<State>, path: &Path, threads: Option<NonZeroUsize>) -> Result<(Self, Staging), Failure> {
        let path = state.disk.resolve(path).context("receive into", || path)?;
        let id = Hash::of_parts("eoj receiver", [path.as_os_str().as_encoded_bytes()]);
        let records = state.ledger.read(|tables| tables.places().volumes(id))?;
        let mount_points = records.into_iter().map(|record| (record.folder, record.mount_point)).collect();
        let root = Self {
            state,
            path,
            id,
            run: RunId::generate(),
            volumes: Volumes::new(threads),
            known: Mutex::new(Known { mount_points, ..Known::default() }),
            opened: AtomicU64::new(0),
        };
        let staging = root.enter(&Destination::at(&root.path))?;
        staging.folder.check_writable().context("write in", || &staging.path)?;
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

    pub fn run(&self) -> RunId {
        self.run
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
            let path = home.join(STAGING_FOLDER).join(own_folder(&self.state.ledger, &home)?.unwrap_or_default());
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
                folder.free = free.filter(|_| paused.is_none());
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
        let staging = self.open(&mut state, home)?;
        if self.known.lock().volumes.get(&staging.home) != Some(&staging.volume.id()) {
            self.record_volume(&staging.home, staging.volume.id())?;
        }
        if is_top {
            self.known.lock().tops.insert(staging.home.clone(), staging.volume.clone());
        }
        Ok(staging)
    }

    /// For where a receiver into another folder left off. It makes no folder there, and remembers nothing.
    pub fn visit(&self, destination: &Destination) -> Result<Visit, Error> {
        let home =
            Home::find(self.state.disk.open(&destination.top).context("open", || &destination.top)?, destination)?;
        home.folder.stat(STAGING_FOLDER.as_bytes()).context("open", || home.path.join(STAGING_FOLDER))?;
        let known = self.known.lock().homes.get(&home.path).cloned();
        let mut state = known.map(|state| state.lock().clone()).unwrap_or_default();
        Ok(Visit { staging: self.open(&mut state, home)?, _home: state })
    }

    fn record_volume(&self, home: &Path, volume: VolumeId) -> Result<(), Error> {
        let mount_point = self.state.disk.mount_point(home);
        if self.known.lock().mount_points.get(home) != Some(&mount_point) {
            self.state.ledger.commit(|tables| tables.places().set_volume(self.id, home, &mount_point))?;
        }
        let mut known = self.known.lock();
        known.mount_points.insert(home.into(), mount_point);
        known.volumes.insert(home.into(), volume);
        Ok(())
    }

    fn open(&self, state: &mut HomeState, home: Home) -> Result<Staging, Error> {
        let mut path = home.path.join(STAGING_FOLDER);
        let mut folder = open_private(&*home.folder, STAGING_FOLDER.as_bytes()).context("write in", || &home.path)?;
        let own = match &state.own_folder {
            Some(known) => known.clone(),
            None => state.own_folder.insert(own_folder(&self.state.ledger, &home.path)?).clone(),
        };
        if let Some(name) = &own {
            folder = open_private(&*folder, name.as_bytes()).context("write in", || &path)?;
            path.push(name);
        }
        let identity = (home.volume.device, folder.stat(b".").context("examine", || &path)?.inode);
        if home.is_top && state.lock.as_ref().is_none_or(|lock| lock.folder != identity) {
            // A share may give the same folder a new number, and our own lock must not stand in the way then.
            state.lock = None;
            let lock = Lock::take(&*folder, identity, own.is_none()).context("lock", || &path)?;
            let why = "another receiver is using it; stop that one, or pick another folder";
            state.lock = Some(lock.ok_or_else(|| Error::InUse { path: home.path.clone(), why: why.into() })?);
        }
        let synced = state.synced.as_ref().map(|(id, _)| *id);
        let staging_id = StagingId::read_or_create(&*folder, synced).context("write in", || &path)?;
        let probe = match &state.synced {
            Some((id, probe)) if *id == staging_id => probe.clone(),
            _ => {
                self.state.disk.sync_way_to(&path).context("flush the folders above", || &path)?;
                Arc::default()
            }
        };
        state.synced = Some((staging_id, probe.clone()));
        Ok(Staging {
            info: folder.volume().context("examine", || &path)?,
            opened: self.opened.fetch_add(1, Ordering::Relaxed),
            volume: self.volumes.get(home.volume).context("start threads for", || &home.path)?,
            home: home.path,
            tree: home.tree,
            folder,
            path,
            staging_id,
            probe,
        })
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

/// The name of this ledger's folder under `.eoj-staging`. `None` if it stages in that itself.
fn own_folder(ledger: &Ledger, home: &Path) -> Result<Option<String>, Error> {
    let is_from_v1 = ledger.read(|tables| tables.places().has_v1_staging(home))?;
    Ok((!is_from_v1).then(|| ledger.staging_id().to_string()))
}

/// Where a destination is staged. A rename cannot leave a volume, so that is the top of the last one on the way.
struct Home {
    folder: Arc<dyn Folder>,
    path: PathBuf,
    volume: VolumeId,
    is_top: bool,
    /// Starts at the destination.
    tree: Tree,
}

impl Home {
    fn find(top: Arc<dyn Folder>, destination: &Destination) -> Result<Self, Error> {
        let volume_of =
            |folder: &dyn Folder, path: &Path| folder.stat(b".").map(|stat| stat.volume).context("examine", || path);
        let tree = Tree::new(top.clone(), &destination.top, destination.base.names().chain(destination.rest.names()));
        let (mut volume, mut folder, mut path) = (volume_of(&*top, &destination.top)?, top, destination.top.clone());
        tree.visit(&RelativePath::default(), |next, next_path| {
            let here = volume_of(&**next, next_path)?;
            if here != volume {
                (volume, folder, path) = (here, next.clone(), next_path.into());
            }
            Ok(())
        })?;
        Ok(Self { is_top: path == destination.top, folder, path, volume, tree })
    }
}

impl Lock {
    /// `None` if someone else has it.
    fn take(staging: &dyn Folder, identity: (u64, u64), is_from_v1: bool) -> std::io::Result<Option<Self>> {
        let file = open_or_create(staging, LOCK)?;
        let v1_folder = is_from_v1.then(|| staging.open_folder(b".")).transpose()?;
        let is_ours = file.try_lock()? && v1_folder.as_ref().map_or(Ok(true), |folder| folder.try_lock())?;
        Ok(is_ours.then_some(Self { folder: identity, _file: file, _v1_folder: v1_folder }))
    }
}
