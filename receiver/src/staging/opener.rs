//! Opens a home's staging folder: makes it, locks it, and flushes the way to it.

use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_disk::{Context, Error, File, Folder};
use eoj_ledger::{Epoch, Ledger};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::Hash;

use super::folder::{Probe, is_others, open_common, open_private, try_lock, try_lock_removable};
use super::home::Home;
use super::volume::Volumes;
use super::{CommandId, NodeFolder, Staging, StagingId, Trash};
use crate::tree::keeping_time;

pub struct Opener {
    state: Arc<State>,
    volumes: Volumes,
    opened: AtomicU64,
}

/// What need not be done again when a home is next opened.
#[derive(Clone, Default)]
pub struct HomeState {
    /// What [`own_folder`] has said.
    own_folder: Option<Option<String>>,
    /// The staging id that this run has flushed.
    synced: Option<(StagingId, Arc<Probe>)>,
    /// An agent has it only for top folders, since a lock keeps its volume from being unmounted.
    lock: Option<Lock>,
    /// In a group: whether this node has made a commit since it made its trash folder.
    is_trash_sound: bool,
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

impl Opener {
    /// Each volume gets `threads` workers.
    pub fn new(state: Arc<State>, threads: Option<NonZeroUsize>) -> Self {
        Self { state, volumes: Volumes::new(threads), opened: AtomicU64::new(0) }
    }

    /// Another one-off receiver may hold this one's folder for a moment, or remove that or the one above it. An earlier
    /// run whose caller has vanished holds it until its pipe has been silent for a minute.
    pub fn open_as_one_off(&self, state: &mut HomeState, home: &Home, command: CommandId) -> Result<Staging, Error> {
        let (began, mut removals) = (Instant::now(), 0);
        loop {
            match self.open(state, home, Some(command), None) {
                Err(Error::InUse { .. }) if began.elapsed() < Duration::from_secs(75) => {}
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound && removals < 50 => {
                    removals += 1;
                    state.lock = None;
                }
                opened => return opened,
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn open(
        &self,
        state: &mut HomeState,
        home: &Home,
        command: Option<CommandId>,
        node: Option<Epoch>,
    ) -> Result<Staging, Error> {
        let own_name = match &state.own_folder {
            Some(known) => known.clone(),
            None => state.own_folder.insert(own_folder(&self.state.ledger, &home.path, command)?).clone(),
        };
        let (shared, mut path) = open_folder(state, home, own_name.as_deref(), command.is_some())?;
        if node.is_none() && shared.uploads().is_none() && (home.is_top || command.is_some()) {
            let identity = (home.volume.device, shared.stat(b".").context("examine", || &path)?.inode);
            let is_ours = state.hold_lock(&*shared, identity, own_name.is_none(), command.is_some());
            if !is_ours.context("lock", || &path)? {
                let why = match command {
                    Some(_) => "the same command is running already; wait for it to end",
                    None => "another receiver is using it; stop that one, or pick another folder",
                };
                return Err(Error::InUse { path: home.path.clone(), why: why.into() });
            }
        }
        let (staging_id, probe) = self.identify(state, &*shared, &path, node.is_some())?;
        let (folder, trash) = match node {
            None => (shared.clone(), None),
            Some(epoch) => {
                path.push(NodeFolder::name(epoch));
                let (own, trash) = self.open_node_folder(state, &*shared, epoch, &path)?;
                (own.folder, Some(trash))
            }
        };
        Ok(Staging {
            shared,
            trash,
            info: folder.volume().context("examine", || &path)?,
            opened: self.opened.fetch_add(1, Ordering::Relaxed),
            volume: self.volumes.get(home.volume).context("start threads for", || &home.path)?,
            home: home.path.clone(),
            tree: home.tree.clone(),
            command,
            folder,
            path,
            staging_id,
            probe,
        })
    }

    /// For another job. A volume reports a lost write once to each handle, so no two jobs may flush through the same one.
    pub fn reopen(&self, staging: &Staging) -> Result<Staging, Error> {
        let folder = staging.folder.open_folder(b".").context("open", || &staging.path)?;
        Ok(Staging { folder, opened: self.opened.fetch_add(1, Ordering::Relaxed), ..staging.clone() })
    }

    /// Reads the folder's id, or gives it one. The way to a folder that is new to this run is flushed.
    fn identify(
        &self,
        state: &mut HomeState,
        shared: &dyn Folder,
        path: &Path,
        is_node: bool,
    ) -> Result<(StagingId, Arc<Probe>), Error> {
        let synced = state.synced.as_ref().map(|(id, _)| *id);
        let claim = if is_node { self.wait_to_make_marker(shared, path)? } else { None };
        let staging_id = StagingId::read_or_create(shared, synced).context("write in", || path)?;
        drop(claim);
        match &state.synced {
            Some((id, probe)) if *id == staging_id => Ok((staging_id, probe.clone())),
            _ => {
                self.state.disk.sync_way_to(path).context("flush the folders above", || path)?;
                Ok(state.synced.insert((staging_id, Arc::default())).clone())
            }
        }
    }

    /// Two nodes that start together must not each give a new staging folder an id.
    fn wait_to_make_marker(&self, shared: &dyn Folder, path: &Path) -> Result<Option<eoj_ledger::Claim>, Error> {
        while !StagingId::exists_in(shared).context("examine", || path)? {
            if let Some(claim) = self.state.ledger.try_claim(Hash::of(b"eoj staging id"))? {
                return Ok(Some(claim));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(None)
    }

    fn open_node_folder(
        &self,
        state: &mut HomeState,
        shared: &dyn Folder,
        epoch: Epoch,
        path: &Path,
    ) -> Result<(NodeFolder, Trash), Error> {
        let mut open = || {
            let own = NodeFolder { epoch, folder: open_private(shared, NodeFolder::name(epoch).as_bytes())? };
            let trash = match own.open_trash()? {
                Some(trash) => trash,
                None => {
                    state.is_trash_sound = false;
                    own.create_trash()?
                }
            };
            if !state.is_trash_sound {
                shared.sync()?;
            }
            Ok((own, trash))
        };
        let opened = open().context("write in", || path)?;
        // Whoever fences this node after a commit will find the folder. One that did so before has removed an earlier one.
        if !state.is_trash_sound {
            self.state.ledger.commit(|_| Ok(()))?;
            state.is_trash_sound = true;
        }
        Ok(opened)
    }
}

impl HomeState {
    /// Locks the staging folder with that device and inode, unless it has already. `false` if someone else has.
    fn hold_lock(
        &mut self,
        staging: &dyn Folder,
        identity: (u64, u64),
        is_from_v1: bool,
        is_removable: bool,
    ) -> std::io::Result<bool> {
        if self.lock.as_ref().is_some_and(|lock| lock.folder == identity) {
            return Ok(true);
        }
        // A share may give the same folder a new number, and our own lock must not stand in the way then.
        self.lock = None;
        let file = if is_removable { try_lock_removable(staging) } else { try_lock(staging) };
        let Some(file) = file? else { return Ok(false) };
        let v1_folder = is_from_v1.then(|| staging.open_folder(b".")).transpose()?;
        let is_ours = v1_folder.as_ref().map_or(Ok(true), |folder| folder.try_lock())?;
        self.lock = is_ours.then_some(Lock { folder: identity, _file: file, _v1_folder: v1_folder });
        Ok(is_ours)
    }
}

/// Opens or makes `.eoj-staging`, or the folder of that name in it, and gives its path too.
fn open_folder(
    state: &HomeState,
    home: &Home,
    own_name: Option<&str>,
    is_one_off: bool,
) -> Result<(Arc<dyn Folder>, PathBuf), Error> {
    let mut path = home.path.join(STAGING_FOLDER);
    let Some(name) = own_name else {
        let folder = open_private(&*home.folder, STAGING_FOLDER.as_bytes()).context("write in", || &home.path)?;
        return Ok((folder, path));
    };
    // A command's comes and goes, and a sync would find the folder changed by that each time.
    let is_new = is_one_off && state.lock.is_none() && home.folder.stat(STAGING_FOLDER.as_bytes()).is_err();
    let open = || open_common(&*home.folder);
    let common = if is_new { keeping_time(&*home.folder, open) } else { open() };
    let common = common.context("write in", || &home.path)?;
    let folder = open_private(&*common, name.as_bytes()).context("write in", || &path)?;
    path.push(name);
    check_owner(&*common, &*folder, &path, is_one_off)?;
    Ok((folder, path))
}

/// The name of this ledger's folder under `.eoj-staging`. `None` if it stages in that itself.
pub fn own_folder(ledger: &Ledger, home: &Path, command: Option<CommandId>) -> Result<Option<String>, Error> {
    if let Some(command) = command {
        return Ok(Some(command.folder_name(ledger.staging_id())));
    }
    let is_from_v1 = ledger.read(|tables| tables.places().has_v1_staging(home))?;
    Ok((!is_from_v1).then(|| ledger.staging_id().to_string()))
}

/// Where any user may write, as in /tmp, another could have made a folder of that name, to change what is staged in it.
/// So could the owner of a folder that a one-off receiver has been pointed at.
fn check_owner(common: &dyn Folder, own: &dyn Folder, path: &Path, is_one_off: bool) -> Result<(), Error> {
    let is_foreign = || {
        let is_open_to_all = common.stat(b".")?.mode & 0o002 != 0;

        std::io::Result::Ok((is_open_to_all || is_one_off) && is_others(own)?)
    };
    match is_foreign().context("examine", || path)? {
        true => Err(Error::Unusable { path: path.into(), why: "it belongs to another user; remove it".into() }),
        false => Ok(()),
    }
}
