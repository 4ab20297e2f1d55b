use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{PartnerName, Printable, RelativePath, random_bytes};
use eoj_protocol::wire::{Refusal, RefusalCode};
use eoj_store::fs::{Access, Attributes, Disk, Folder, VolumeId, VolumeInfo, if_present};
use eoj_store::ledger::Ledger;
use eoj_store::{Context, Error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::RunId;
use crate::error::Failure;
use crate::tree::Tree;

const MARKER: &[u8] = b"volume";

/// The folder that a receiver fills, and the volumes under it.
///
/// It is opened afresh for each job, so that a volume that was unmounted is noticed, and nothing is
/// written on the bare mount point.
pub struct Root {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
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
    /// The handle whose lock keeps a second receiver out, with its device and inode.
    lock: Option<((u64, u64), Arc<dyn Folder>)>,
}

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
        let known = ledger.read(|tables| tables.volumes())?.into_iter().filter(|(folder, _)| folder.starts_with(&path));
        let volumes = Volumes { mount_points: known.collect(), ..Volumes::default() }.into();
        let root = Self { disk, path, run: RunId::generate(), volumes, opened: AtomicU64::new(0) };
        let staging = root.enter_at(ledger, Vec::new())?;
        staging.folder.check_writable().doing("write in", || &staging.path)?;
        if group.is_some() {
            let tried = staging.folder.set_attributes(MARKER, Attributes { group, ..Attributes::default() });
            tried.doing("give that group to files in", || &root.path)?;
        }
        Ok(root)
    }

    pub fn enter(&self, ledger: &Ledger, partner: &PartnerName, folder: &RelativePath) -> Result<Staging, Failure> {
        self.enter_at(ledger, std::iter::once(partner.as_str().as_bytes()).chain(folder.names()).collect())
    }

    /// The staging folders that exist now, with their paths.
    pub fn stagings(&self) -> Vec<(PathBuf, Arc<dyn Folder>)> {
        let paths: Vec<_> = self.volumes.lock().mount_points.keys().map(|folder| folder.join(STAGING_FOLDER)).collect();
        paths.into_iter().filter_map(|path| self.disk.open(&path).ok().map(|folder| (path, folder))).collect()
    }

    fn enter_at(&self, ledger: &Ledger, names: Vec<&[u8]>) -> Result<Staging, Failure> {
        let volumes = &mut *self.volumes.lock();
        let destination = names.iter().fold(self.path.clone(), |path, name| path.join(crate::tree::as_path(name)));
        self.check_mounted(volumes, &destination)?;
        let top = match if_present(self.disk.open(&self.path)).doing("receive into", || &self.path)? {
            Some(top) => top,
            None => {
                self.disk.create(&self.path).and_then(|()| self.disk.open(&self.path)).doing("create", || &self.path)?
            }
        };
        let tree = Tree::new(top.clone(), &self.path, names);

        // A rename cannot leave a volume, so stage at the top of the last one on the way.
        let volume_of =
            |folder: &dyn Folder, path: &Path| folder.stat(b".").map(|stat| stat.volume).doing("examine", || path);
        let (mut volume, mut home, mut home_path) = (volume_of(&*top, &self.path)?, top.clone(), self.path.clone());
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
        if home_path == self.path && volumes.lock.as_ref().is_none_or(|(locked, _)| *locked != identity) {
            volumes.lock = Some((identity, self.lock(&*home, &path)?));
        }
        let flushed = volumes.markers.get(&path).copied();
        let marker = settle_marker(&*folder, flushed).doing("write in", || &path)?;
        if flushed != Some(marker) {
            self.disk.flush_way_to(&path).doing("flush the folders above", || &path)?;
        }
        volumes.markers.insert(path.clone(), marker);
        let mount_point = self.disk.mount_point(&home_path);
        if volumes.mount_points.get(&home_path) != Some(&mount_point) {
            ledger.commit(|tables| tables.set_volume(&home_path, &mount_point))?;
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

    fn lock(&self, home: &dyn Folder, path: &Path) -> Result<Arc<dyn Folder>, Failure> {
        let handle = home.open_folder(STAGING_FOLDER.as_bytes()).doing("open", || path)?;
        if handle.try_lock().doing("lock", || path)? {
            return Ok(handle);
        }
        let why = format!("another receiver is using {}; stop it, or pick another folder", Printable::path(&self.path));
        Err(Failure(Refusal::for_now(RefusalCode::STORAGE, why)))
    }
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
