//! A disk in memory, for tests. It fails any call on request, and loses what was not flushed.

mod handle;
mod machine;
mod model;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_protocol::types::native_name;
use handle::Handle;
use machine::Machine;
pub use machine::{Call, Fault, Plan, Quirks};
use model::{Inode, Model, ROOT};
use parking_lot::Mutex;

use super::{Disk, Folder, Kind, Links, Stat, if_present};

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

/// What is found under a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub kind: Kind,
    /// A file's content, or a link's target.
    pub bytes: Vec<u8>,
    pub attributes: super::Attributes,
}

impl SimulatedDisk {
    pub fn new(quirks: Quirks) -> Self {
        Self(Arc::new(Mutex::new(Machine { model: Model::new(), boot: 0, plan: None, quirks, volume_errors: 0 })))
    }

    pub fn set_plan(&self, plan: Option<Plan>) {
        self.0.lock().plan = plan;
    }

    /// Puts a call from elsewhere, such as the ledger, through the same plan.
    pub fn outside_call(&self, what: &'static str) -> io::Result<()> {
        self.0.lock().outcome(what, Path::new("")).map_or(Ok(()), Fault::fail)
    }

    /// By seed, loses all that was not flushed, none of it, or a part.
    pub fn cut_power(&self, seed: u64) {
        let mut machine = self.0.lock();
        machine.boot += 1;
        machine.model.cut_power(&mut fastrand::Rng::with_seed(seed), [0.0, 0.5, 0.9, 1.0][seed as usize % 4]);
    }

    /// Everything on the disk, by absolute path.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Found> {
        let model = &self.0.lock().model;
        let mut found = BTreeMap::new();
        let mut folders: Vec<(Inode, PathBuf)> = vec![(ROOT, "/".into())];
        while let Some((folder, path)) = folders.pop() {
            for ((_, name), &inode) in model.names.range((folder, vec![])..(folder + 1, vec![])) {
                let (node, path) = (&model.nodes[inode], path.join(native_name(name)));
                folders.push((inode, path.clone()));
                found.insert(
                    path,
                    Found { kind: node.kind, bytes: node.live.bytes.clone(), attributes: node.live.attributes },
                );
            }
        }
        found
    }

    fn walk(&self, path: &Path, create: bool) -> io::Result<Arc<dyn Folder>> {
        let mut folder: Arc<dyn Folder> = Arc::new(Handle::root(&self.0));
        for name in path.iter().skip(1).map(OsStr::as_encoded_bytes) {
            if create && if_present(folder.stat(name))?.is_none() {
                folder.create_folder(name, 0o755)?;
            }
            folder = folder.open_folder(name)?;
        }
        Ok(folder)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Folder>> {
        self.walk(path, false)
    }

    fn enter(&self, path: &Path) -> io::Result<Arc<dyn Folder>> {
        self.open(path)
    }

    fn stat(&self, path: &Path, links: Links) -> io::Result<Stat> {
        let folder = self.open(path.parent().unwrap_or(path))?;
        let name = path.file_name().map_or(&b"."[..], OsStr::as_encoded_bytes);
        if links == Links::Follow { folder.stat_through_link(name) } else { folder.stat(name) }
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        self.walk(path, true).map(drop)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        if_present(self.open(path))?.map_or(Ok(()), |folder| folder.sync())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(Path::new("/").join(path))
    }

    fn mount_point(&self, _path: &Path) -> PathBuf {
        "/".into()
    }
}
