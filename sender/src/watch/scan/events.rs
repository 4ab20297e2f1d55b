//! The kernel's file events.

use std::sync::Arc;

use eoj_disk::{Links, VolumeId};
use eoj_protocol::types::Printable;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::report::Reporter;
use crate::watch::changes::Changes;
use crate::watch::rules::Rules;

#[derive(Default)]
pub struct Events {
    _watcher: Option<RecommendedWatcher>,
    /// They follow a folder, and not its name.
    roots: Vec<Option<(VolumeId, u64)>>,
}

impl Events {
    /// Listens afresh if another folder has taken a root's name, and says whether it did.
    pub fn keep_up(&mut self, rules: &Rules, changes: &Arc<Changes>, reporter: &Reporter) -> bool {
        let identify = |root| rules.disk.stat(root, Links::Follow).ok().map(|stat| (stat.volume, stat.inode));
        let roots: Vec<_> = rules.roots().map(identify).collect();
        if roots == self.roots {
            return false;
        }
        let warn = |why| {
            reporter.warn(format!(
                "{} has no file events, so only scans will find its files: {why}",
                Printable::path(&rules.settings.path)
            ))
        };
        *self = Self { _watcher: listen(changes.clone(), rules).map_err(warn).ok(), roots };
        true
    }
}

fn listen(changes: Arc<Changes>, rules: &Rules) -> notify::Result<RecommendedWatcher> {
    let config = notify::Config::default().with_follow_symlinks(false).with_event_kinds(EventKindMask::CORE);
    let on_event = move |event: notify::Result<notify::Event>| match event {
        Ok(event) if !event.need_rescan() => changes.touch(event.paths),
        _ => changes.rescan(),
    };
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    rules.roots().try_for_each(|root| watcher.watch(root, RecursiveMode::Recursive))?;
    Ok(watcher)
}
