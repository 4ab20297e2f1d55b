use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eoj_agent::live::LiveStatus;
use eoj_disk::{Context, Disk, Error, File, Folder, VolumeId, if_present};
use eoj_ledger::Ledger;
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, Printable, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode};
use parking_lot::Mutex;

use super::folder::{Probe, open_or_create, open_private};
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
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    /// Marks this folder's rows in the ledger, which receivers into other folders may share.
    pub id: Hash,
    pub run: RunId,
    volumes: Mutex<Volumes>,
    opened: AtomicU64,
}

/// All by *home*, which is a folder with `.eoj-staging` in it.
#[derive(Clone, Default)]
struct Volumes {
    mount_points: HashMap<PathBuf, PathBuf>,
    /// The markers that this run has flushed.
    markers: HashMap<PathBuf, (StagingId, Arc<Probe>)>,
    /// Only for top folders, since a lock keeps its volume from being unmounted.
    locks: HashMap<PathBuf, Lock>,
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
    _locks: Volumes,
}

impl Root {
    /// Creates the folder if need be, and locks its staging folder.
    pub fn take(disk: Arc<dyn Disk>, path: &Path, ledger: &Ledger) -> Result<(Self, Staging), Failure> {
        let path = disk.resolve(path).context("receive into", || path)?;
        let id = Hash::of_parts("eoj receiver", [path.as_os_str().as_encoded_bytes()]);
        let known = ledger.read(|tables| tables.places().volumes(id))?.into_iter();
        let mount_points = known.map(|volume| (volume.folder, volume.mount_point)).collect();
        let volumes = Volumes { mount_points, ..Volumes::default() }.into();
        let root = Self { disk, path, id, run: RunId::generate(), volumes, opened: AtomicU64::new(0) };
        let staging = root.enter(ledger, &Destination::at(&root.path))?;
        staging.folder.check_writable().context("write in", || &staging.path)?;
        Ok((root, staging))
    }

    /// This ledger's staging folders that exist now, with their paths.
    pub fn stagings(&self, ledger: &Ledger) -> Result<BTreeMap<PathBuf, Arc<dyn Folder>>, Error> {
        let volumes = self.volumes.lock().clone();
        let mut stagings = BTreeMap::new();
        for home in volumes.mount_points.keys().filter(|home| volumes.locks.keys().any(|top| home.starts_with(top))) {
            let path = home.join(STAGING_FOLDER).join(own_folder(ledger, home)?.unwrap_or_default());
            stagings.extend(self.disk.open(&path).ok().map(|folder| (path, folder)));
        }
        Ok(stagings)
    }

    pub fn show_volumes(&self, live: &LiveStatus) {
        // A volume that hangs must not keep jobs for the others from the lock.
        let volumes = Volumes { mount_points: self.volumes.lock().mount_points.clone(), ..Volumes::default() };
        for path in volumes.mount_points.keys() {
            let paused = self.check_mounted(&volumes, path).err().map(|failure| failure.0.to_string());
            let free = self.disk.open(path).and_then(|folder| folder.volume()).ok().and_then(|info| info.free);
            live.update_folder(self.id, path, |folder| {
                (folder.free, folder.paused) = (free.filter(|_| paused.is_none()), paused)
            });
        }
    }

    pub fn enter(&self, ledger: &Ledger, landing: &Destination) -> Result<Staging, Failure> {
        let (volumes, top_path) = (&mut *self.volumes.lock(), &landing.top);
        self.check_mounted(volumes, &landing.path_of(&RelativePath::default()))?;
        let top = match if_present(self.disk.open(top_path)).context("receive into", || top_path)? {
            Some(top) => top,
            None => {
                self.disk.create(top_path).and_then(|()| self.disk.open(top_path)).context("create", || top_path)?
            }
        };
        let staging = self.open(ledger, volumes, Home::find(top, landing)?)?;
        let mount_point = self.disk.mount_point(&staging.home);
        if volumes.mount_points.get(&staging.home) != Some(&mount_point) {
            ledger.commit(|tables| tables.places().set_volume(self.id, &staging.home, &mount_point))?;
            volumes.mount_points.insert(staging.home.clone(), mount_point);
        }
        Ok(staging)
    }

    /// For where a receiver into another folder left off. It makes no folder there, and remembers nothing.
    pub fn visit(&self, ledger: &Ledger, landing: &Destination) -> Result<Visit, Error> {
        let home = Home::find(self.disk.open(&landing.top).context("open", || &landing.top)?, landing)?;
        home.folder.stat(STAGING_FOLDER.as_bytes()).context("open", || home.path.join(STAGING_FOLDER))?;
        let mut volumes = self.volumes.lock().clone();
        Ok(Visit { staging: self.open(ledger, &mut volumes, home)?, _locks: volumes })
    }

    fn open(&self, ledger: &Ledger, volumes: &mut Volumes, home: Home) -> Result<Staging, Error> {
        let mut path = home.path.join(STAGING_FOLDER);
        let mut folder = open_private(&*home.folder, STAGING_FOLDER.as_bytes()).context("write in", || &home.path)?;
        let own = own_folder(ledger, &home.path)?;
        if let Some(name) = &own {
            folder = open_private(&*folder, name.as_bytes()).context("write in", || &path)?;
            path.push(name);
        }
        let identity = (home.volume.device, folder.stat(b".").context("examine", || &path)?.inode);
        if home.is_top && volumes.locks.get(&home.path).is_none_or(|lock| lock.folder != identity) {
            // A share may give the same folder a new number, and our own lock must not stand in the way then.
            volumes.locks.remove(&home.path);
            let lock = Lock::take(&*folder, identity, own.is_none()).context("lock", || &path)?;
            let why = "another receiver is using it; stop that one, or pick another folder";
            let lock = lock.ok_or_else(|| Error::InUse { path: home.path.clone(), why: why.into() })?;
            volumes.locks.insert(home.path.clone(), lock);
        }
        let known = volumes.markers.get(&home.path).cloned();
        let marker = StagingId::settle(&*folder, known.as_ref().map(|known| known.0)).context("write in", || &path)?;
        let probe = match known {
            Some((synced, probe)) if synced == marker => probe,
            _ => {
                self.disk.sync_way_to(&path).context("flush the folders above", || &path)?;
                Arc::default()
            }
        };
        volumes.markers.insert(home.path.clone(), (marker, probe.clone()));
        Ok(Staging {
            info: folder.volume().context("examine", || &path)?,
            opened: self.opened.fetch_add(1, Ordering::Relaxed),
            home: home.path,
            volume: home.volume,
            tree: home.tree,
            folder,
            path,
            marker,
            probe,
        })
    }

    fn check_mounted(&self, volumes: &Volumes, destination: &Path) -> Result<(), Failure> {
        for (folder, mount_point) in volumes.mount_points.iter().filter(|(folder, _)| destination.starts_with(folder)) {
            let staging = folder.join(STAGING_FOLDER);
            if !self.disk.mount_point(folder).starts_with(mount_point) && self.disk.open(&staging).is_err() {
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
    fn find(top: Arc<dyn Folder>, landing: &Destination) -> Result<Self, Error> {
        let volume_of =
            |folder: &dyn Folder, path: &Path| folder.stat(b".").map(|stat| stat.volume).context("examine", || path);
        let tree = Tree::new(top.clone(), &landing.top, landing.base.names().chain(landing.rest.names()));
        let (mut volume, mut folder, mut path) = (volume_of(&*top, &landing.top)?, top, landing.top.clone());
        tree.visit(&RelativePath::default(), |next, next_path| {
            let here = volume_of(&**next, next_path)?;
            if here != volume {
                (volume, folder, path) = (here, next.clone(), next_path.into());
            }
            Ok(())
        })?;
        Ok(Self { is_top: path == landing.top, folder, path, volume, tree })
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
