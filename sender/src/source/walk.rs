use std::io::ErrorKind;
use std::sync::Arc;

use eoj_disk::source::{FolderCache, SourceFolder, SourcePath};
use eoj_disk::{Kind, Links, SETUID_AND_SETGID, Stat};
use eoj_protocol::limits::{REPLACED_FOLDER, STAGING_FOLDER};
use eoj_protocol::types::{Printable, RelativePath};

use super::item::{Examiner, Item, STATE_IS_NOT_SENT, Unsendable};
use super::mailbox::{Claim, Mailbox};
use super::names::{Names, is_own_name};
use super::roots::{Root, Roots};
use super::rules::WalkRules;
use super::version::{Source, unreadable};
use crate::Event;

/// A folder whose names are being gone through.
struct Level {
    folder: Item,
    /// For a link that was named, the way to them starts where the link led.
    names: Names,
    is_included: bool,
    has_content: bool,
    /// The device and inode of the folder.
    identity: (u64, u64),
}

/// Gives each item, by name, and reports what cannot be sent.
///
/// A folder comes after what is in it, so that it gets its time and mode last.
pub struct Walk<'a> {
    roots: Roots,
    rules: WalkRules<'a>,
    examiner: &'a Examiner,
    levels: Vec<Level>,
    folders: FolderCache,
    /// The folder whose contents are sent, if it is to come last.
    top: Option<SourcePath>,
}

impl Iterator for Walk<'_> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        loop {
            let item = match self.next_name() {
                Some(next) => self.visit(&next).unwrap_or_else(|why| {
                    self.rules.reporter.fail(next.at.path(), why);
                    None
                }),
                None => {
                    let Some(level) = self.levels.pop() else { return self.give_top() };
                    // A mailbox's folders stay where they are, so only their files are collected.
                    let is_wanted = (level.is_included || level.has_content || self.rules.is_survey)
                        && self.rules.mailbox.is_none();
                    is_wanted.then_some(level.folder)
                }
            };
            if item.is_some() {
                if let Some(level) = self.levels.last_mut() {
                    level.has_content = true;
                }
                return item;
            }
        }
    }
}

impl<'a> Walk<'a> {
    pub fn new(roots: Roots, rules: WalkRules<'a>, examiner: &'a Examiner) -> Self {
        let wants_top = rules.is_survey || (rules.tree.archive.is_some() && rules.filter.list().is_none());
        let top = roots.top().filter(|_| wants_top);
        Self { roots, rules, examiner, levels: Vec::new(), folders: FolderCache::default(), top }
    }

    fn give_top(&mut self) -> Option<Item> {
        let top = self.top.take()?;
        self.examiner.item_of_top(&top).inspect_err(|why| self.rules.reporter.fail(top.path(), why)).ok()
    }

    /// `None` at the end of a folder.
    fn next_name(&mut self) -> Option<Root> {
        match self.levels.last_mut() {
            Some(level) => self.rules.next_of(&mut level.names).map(Root::found),
            None => self.roots.next(self.rules),
        }
    }

    /// Returns the item there, or enters it if it is a folder.
    fn visit(&mut self, &Root { ref at, mut links, is_named }: &Root) -> Result<Option<Item>, String> {
        let above = self.levels.last();
        let look = |links| move |folder: Arc<SourceFolder>| Ok((folder.stat(at.name(), links)?, folder));
        let mut found = self.folders.folder_of(at).and_then(look(links));
        let is_followed =
            self.rules.tree.follows_links && found.as_ref().is_ok_and(|(stat, _)| stat.kind == Kind::Link);
        if is_followed {
            links = Links::Follow;
            found = self.folders.folder_of(at).and_then(look(links));
        }
        let is_folder = found.as_ref().is_ok_and(|(stat, _)| stat.kind == Kind::Folder);
        // A receiver's work in progress, and what it has kept, are no part of a tree that is being passed on.
        let is_receivers = is_folder && (at.name() == STAGING_FOLDER || at.name() == REPLACED_FOLDER);
        if !is_named && (is_receivers || (self.rules.is_sync && is_own_name(at.name()))) {
            return Ok(None);
        }
        let name = above
            .map_or(&RelativePath::default(), |level| &level.folder.entry.path)
            .join_bytes(at.name().as_encoded_bytes());
        let is_listed =
            name.as_ref().is_ok_and(|name| self.rules.filter.list().is_some_and(|list| list.spells_out(name)));
        if self.rules.exported.is_some_and(|exported| exported.hides(at.name(), is_named)) {
            return unless_asked_for(is_listed, unreadable(&ErrorKind::NotFound.into()));
        }
        let name = name.map_err(|why| why.0)?;
        let is_included = above.is_some_and(|level| level.is_included) || self.rules.filter.includes(&name, is_folder);
        if self.rules.filter.excludes(&name, is_folder) || !(is_included || is_folder) {
            return Ok(None);
        }
        let is_asked_for = is_named || is_listed;
        let (stat, folder) = match (found, self.rules.mailbox) {
            (Err(why), Some(mailbox)) if why.kind() == ErrorKind::NotFound => {
                return unless_asked_for(is_asked_for && !mailbox.has_inherited(at), unreadable(&why));
            }
            (Ok((stat, _)), Some(_)) if Mailbox::passes_over(at.name(), stat.kind) => {
                return unless_asked_for(
                    is_asked_for,
                    "a mailbox gives no hidden or temporary file, and no link".into(),
                );
            }
            (Err(why), _) if is_followed && why.kind() == ErrorKind::NotFound => {
                return Err("it is a link that leads to nothing".into());
            }
            (found, _) => found.map_err(|why| unreadable(&why))?,
        };
        if is_listed {
            self.check_listed(&name, &folder, at, stat)?;
        }
        if is_followed && !is_folder && at.is_in_state_folder() {
            self.leave_out(at, STATE_IS_NOT_SENT);
            return Ok(None);
        }
        let mut item = match self.examiner.item(&folder, Source::new(at.clone(), links, stat), name, stat) {
            Err(Unsendable { why, is_special: true }) if self.rules.is_sync && !is_asked_for => {
                self.leave_out(at, &why);
                return Ok(None);
            }
            item => item.map_err(|unsendable| unsendable.why)?,
        };
        if item.entry.archive.is_some() && stat.mode & !item.entry.mode & SETUID_AND_SETGID != 0 {
            self.rules.reporter.warn(format!(
                "{} goes without its setuid or setgid bit, which takes --privileged",
                Printable::path(at.path())
            ));
        }
        item.entry.is_in_tree = !is_named;
        if !is_folder {
            return self.claim(item, &folder, stat, is_asked_for);
        }
        let identity = stat.identity();
        let needs_volume = self.rules.tree.one_file_system || self.rules.is_survey;
        let above = needs_volume
            .then(|| folder.own_stat())
            .transpose()
            .map_err(|why| unreadable(&why))?
            .map_or(stat.volume, |above| above.volume);
        item.source.is_mount_point = above != stat.volume;
        if self.rules.tree.one_file_system && !is_named && above.device != stat.volume.device {
            return Ok((is_included && !self.rules.is_survey).then_some(item));
        }
        if self.rules.tree.follows_links && self.is_on_way(identity) {
            return Err("links lead from it back to itself".into());
        }
        let entered = match links {
            Links::Keep => folder.enter(at.name()).map(|folder| (folder, at.clone())),
            Links::Follow => SourcePath::pin(at.disk(), at.path()).and_then(|inside| Ok((inside.enter()?, inside))),
        };
        let (folder, inside) = entered.map_err(|why| unreadable(&why))?;
        if folder.is_state() {
            if is_named {
                return Err(STATE_IS_NOT_SENT.into());
            }
            self.leave_out(at, STATE_IS_NOT_SENT);
            return Ok(None);
        }
        let names = self.rules.names_in(inside, &folder, &item.entry.path, None).map_err(|why| unreadable(&why))?;
        self.levels.push(Level { folder: item, names, is_included, has_content: false, identity });
        Ok(None)
    }

    fn is_on_way(&self, identity: (u64, u64)) -> bool {
        let top = self.roots.top().and_then(|top| top.enter().and_then(|top| top.own_stat()).ok());
        top.is_some_and(|top| top.identity() == identity) || self.levels.iter().any(|level| level.identity == identity)
    }

    fn leave_out(&self, at: &SourcePath, why: &str) {
        self.rules.reporter.warn(format!("left out {}: {why}", Printable::path(at.path())));
    }

    /// Its name is as a person has spelled it, and not as its folder does.
    fn check_listed(
        &self,
        path: &RelativePath,
        folder: &SourceFolder,
        at: &SourcePath,
        stat: Stat,
    ) -> Result<(), String> {
        if stat.kind != Kind::Folder && self.rules.filter.list().is_some_and(|list| list.leads_through(path)) {
            return Err(format!("it is {}, and the list has paths under it", stat.kind));
        }
        // The check may read the whole folder, and only a short name can stand for a file of eoj's own.
        let may_be_alias = stat.kind == Kind::Folder || path.name().contains(&b'~');
        self.rules
            .exported
            .filter(|_| may_be_alias)
            .map_or(Ok(()), |exported| Ok(exported.check_name(folder, at.name())?))
    }

    /// Outside a mailbox there is nothing to claim.
    fn claim(
        &self,
        mut item: Item,
        folder: &SourceFolder,
        stat: Stat,
        is_asked_for: bool,
    ) -> Result<Option<Item>, String> {
        let Some(mailbox) = self.rules.mailbox else { return Ok(Some(item)) };
        let claim = mailbox.claim(&item.source.at, folder, stat);
        match claim.map_err(|why| format!("cannot claim it: {}", eoj_disk::explain(&why)))? {
            Claim::Made(at) => {
                item.source.at = at;
                self.examiner.item_again(&item).map(Some)
            }
            Claim::NotReady(reason) if is_asked_for => Err(format!("it is not ready: {reason}")),
            Claim::NotReady(reason) => {
                self.rules.reporter.emit(Event::Pending { source: item.source.path().into(), reason });
                Ok(None)
            }
            Claim::Gone => unless_asked_for(is_asked_for, "another collector has taken it".into()),
            Claim::TakenBack => Ok(None),
        }
    }
}

/// What an export does not give is a failure only if it was asked for by name.
fn unless_asked_for(is_asked_for: bool, why: String) -> Result<Option<Item>, String> {
    if is_asked_for { Err(why) } else { Ok(None) }
}
