use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, Printable, RelativePath, random_bytes};
use eoj_protocol::wire::{Refusal, RefusalCode};
use eoj_store::fs::{Access, Attributes, Disk, Folder, VolumeId, VolumeInfo, if_present};
use eoj_store::ledger::Ledger;
use eoj_store::live::Board;
use eoj_store::{Context, Error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::RunId;
use crate::error::Failure;
use crate::policy::Landing;
use crate::tree::Tree;

const MARKER: &[u8] = b"volume";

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

#[derive(Default)]
struct Volumes {
    /// Each folder with a staging folder in it, and where its volume is mounted.
    mount_points: HashMap<PathBuf, PathBuf>,
    /// The markers that this run has flushed, by staging folder.
    markers: HashMap<PathBuf, Marker>,
    /// For each top folder, the handle whose lock keeps a second receiver out.
    locks: HashMap<PathBuf, (FolderId, Arc<dyn Folder>)>,
}

/// Its device and inode.
type FolderId = (u64, u64);

/// A job's own handles on the staging folder and on its destination, which share a volume.
pub struct Staging {
    pub folder: Arc<dyn Folder>,
    pub path: PathBuf,
    pub marker: Marker,
    pub volume: VolumeId,
    pub info: VolumeInfo,
    /// Starts at the job's destination.
    pub tree: Tree,
    /// Handles that were opened earlier have lower numbers.
    pub opened: u64,
}

/// Tells this staging folder from another made at the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker([u8; 16]);

impl Root {
    /// Creates the folder if need be, and locks it.
    pub fn take(disk: Arc<dyn Disk>, path: &Path, ledger: &Ledger, group: Option<u32>) -> Result<Self, Failure> {
        let path = disk.resolve(path).doing("receive into", || path)?;
        let id = Hash::of_parts("eoj receiver", [path.as_os_str().as_encoded_bytes()]);
        let known = ledger.read(|tables| tables.volumes(id))?.into_iter();
        let volumes = Volumes { mount_points: known.collect(), ..Volumes::default() }.into();
        let root = Self { disk, path, id, run: RunId::generate(), volumes, opened: AtomicU64::new(0) };
        let staging = root.enter(ledger, &Landing::at(&root.path))?;
        staging.folder.check_writable().doing("write in", || &staging.path)?;
        if group.is_some() {
            let tried = staging.folder.set_attributes(MARKER, Attributes { group, ..Attributes::default() });
            tried.doing("give that group to files in", || &root.path)?;
        }
        Ok(root)
    }

    /// The staging folders that exist now, with their paths.
    pub fn stagings(&self) -> Vec<(PathBuf, Arc<dyn Folder>)> {
        let volumes = self.volumes.lock();
        let is_ours = |folder: &&PathBuf| volumes.locks.keys().any(|top| folder.starts_with(top));
        let paths: Vec<_> =
            volumes.mount_points.keys().filter(is_ours).map(|folder| folder.join(STAGING_FOLDER)).collect();
        drop(volumes);
        paths.into_iter().filter_map(|path| self.disk.open(&path).ok().map(|folder| (path, folder))).collect()
    }

    pub fn show_volumes(&self, board: &Board) {
        // A volume that hangs must not keep jobs for the others from the lock.
        let volumes = Volumes { mount_points: self.volumes.lock().mount_points.clone(), ..Volumes::default() };
        for path in volumes.mount_points.keys() {
            let paused = self.check_mounted(&volumes, path).err().map(|failure| failure.0.to_string());
            let free = self.disk.open(path).and_then(|folder| folder.volume()).ok().and_then(|info| info.free);
            board.update_folder(self.id, path, |folder| {
                (folder.free, folder.paused) = (free.filter(|_| paused.is_none()), paused)
            });
        }
    }

    pub fn enter(&self, ledger: &Ledger, landing: &Landing) -> Result<Staging, Failure> {
        let (volumes, top_path) = (&mut *self.volumes.lock(), &landing.top);
        self.check_mounted(volumes, &landing.path_of(&RelativePath::default()))?;
        let top = match if_present(self.disk.open(top_path)).doing("receive into", || top_path)? {
            Some(top) => top,
            None => self.disk.create(top_path).and_then(|()| self.disk.open(top_path)).doing("create", || top_path)?,
        };
        let tree = Tree::new(top.clone(), top_path, landing.base.names().chain(landing.rest.names()));

        // A rename cannot leave a volume, so stage at the top of the last one on the way.
        let volume_of =
            |folder: &dyn Folder, path: &Path| folder.stat(b".").map(|stat| stat.volume).doing("examine", || path);
        let (mut volume, mut home, mut home_path) = (volume_of(&*top, top_path)?, top.clone(), top_path.clone());
        tree.visit(&RelativePath::default(), |folder, path| {
            let here = volume_of(&**folder, path)?;
            if here != volume {
                (volume, home, home_path) = (here, folder.clone(), path.into());
            }
            Ok(())
        })?;

        let path = home_path.join(STAGING_FOLDER);
        let folder = open_staging(&*home).doing("write in", || &home_path)?;
        let inode = folder.stat(b".").doing("examine", || &path)?.inode;
        let identity = (volume.device, inode);
        if home_path == *top_path && volumes.locks.get(top_path).is_none_or(|(locked, _)| *locked != identity) {
            volumes.locks.insert(top_path.clone(), (identity, lock(&*home, top_path)?));
        }
        let flushed = volumes.markers.get(&path).copied();
        let marker = settle_marker(&*folder, flushed).doing("write in", || &path)?;
        if flushed != Some(marker) {
            self.disk.flush_way_to(&path).doing("flush the folders above", || &path)?;
        }
        volumes.markers.insert(path.clone(), marker);
        let mount_point = self.disk.mount_point(&home_path);
        if volumes.mount_points.get(&home_path) != Some(&mount_point) {
            ledger.commit(|tables| tables.set_volume(self.id, &home_path, &mount_point))?;
            volumes.mount_points.insert(home_path, mount_point);
        }
        let info = folder.volume().doing("examine", || &path)?;
        Ok(Staging { folder, path, marker, volume, info, tree, opened: self.opened.fetch_add(1, Ordering::Relaxed) })
    }

    fn check_mounted(&self, volumes: &Volumes, destination: &Path) -> Result<(), Failure> {
        for (folder, mount_point) in volumes.mount_points.iter().filter(|(folder, _)| destination.starts_with(folder)) {
            let staging = folder.join(STAGING_FOLDER);
            if !self.disk.mount_point(folder).starts_with(mount_point) && self.disk.open(&staging).is_err() {
                let (mount_point, staging) = (Printable::path(mount_point), Printable::path(&staging));
                let why = format!(
                    "paused: nothing is mounted on {mount_point}; mount it or, if it is gone for good, create {staging}"
                );
                return Err(Failure(Refusal::for_now(RefusalCode::STORAGE, why)));
            }
        }
        Ok(())
    }
}

fn lock(top: &dyn Folder, path: &Path) -> Result<Arc<dyn Folder>, Failure> {
    let handle = top.open_folder(STAGING_FOLDER.as_bytes()).doing("open", || path.join(STAGING_FOLDER))?;
    if handle.try_lock().doing("lock", || path.join(STAGING_FOLDER))? {
        return Ok(handle);
    }
    let why = format!("another receiver is using {}; stop it, or pick another folder", Printable::path(path));
    Err(Failure(Refusal::for_now(RefusalCode::STORAGE, why)))
}

impl Staging {
    pub fn flush_names(&self) -> Result<(), Error> {
        self.folder.flush().doing("flush", || &self.path)
    }

    pub fn flush_volume(&self) -> Result<(), Error> {
        self.folder.flush_volume().doing("flush the volume of", || &self.path)
    }
}

fn open_staging(home: &dyn Folder) -> io::Result<Arc<dyn Folder>> {
    let name = STAGING_FOLDER.as_bytes();
    match home.open_folder(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            home.create_folder(name, 0o700).and_then(|()| home.open_folder(name))
        }
        opened => opened,
    }
}

/// Reads the marker, or makes one. Unless it is `flushed`, whoever made it may have died before flushing it.
fn settle_marker(staging: &dyn Folder, flushed: Option<Marker>) -> io::Result<Marker> {
    let file = match if_present(staging.open_file(MARKER, Access::Write))? {
        Some(file) => file,
        None => staging.open_file(MARKER, Access::Create)?,
    };
    let mut marker = Marker([0; 16]);
    file.read(0, &mut marker.0)?;
    if marker.0 == [0; 16] {
        marker.0 = random_bytes();
    }
    if flushed != Some(marker) {
        file.write(0, &marker.0)?;
        // Its name is flushed with the partials', before any intent refers to it.
        file.flush()?;
    }
    Ok(marker)
}
