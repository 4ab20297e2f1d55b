//! Lists what a caller's paths lead to, a page at a time. It holds only the names of the folders that it is in.

use std::io::ErrorKind as IoErrorKind;
use std::path::Path;

use eoj_disk::source::{FolderCache, SourceFolder, SourcePath};
use eoj_disk::{Filter, Kind, Links, NamePattern, Stat};
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{ListEntry, ListKind, ListPage, Message};

use crate::source::{Exported, Names, Start, is_own_name, unreadable};
use crate::{Error, ErrorKind};

/// Well within a frame, with the longest path and link on top.
const PAGE_BYTES: usize = 64 << 10;

pub struct Lister<'a> {
    exported: &'a Exported,
    filter: &'a Filter,
    is_recursive: bool,
    memory_for_names: usize,
    /// It says whether to go on.
    send: &'a dyn Fn(Message) -> bool,
    fail: &'a dyn Fn(&Path, String),
    folders: FolderCache,
    page: Vec<ListEntry>,
    page_bytes: usize,
    failures: u64,
    is_wanted: bool,
}

impl<'a> Lister<'a> {
    pub fn new(
        exported: &'a Exported,
        filter: &'a Filter,
        is_recursive: bool,
        memory_for_names: usize,
        send: &'a dyn Fn(Message) -> bool,
        fail: &'a dyn Fn(&Path, String),
    ) -> Self {
        let (folders, page) = Default::default();
        Self {
            exported,
            filter,
            is_recursive,
            memory_for_names,
            send,
            fail,
            folders,
            page,
            page_bytes: 0,
            failures: 0,
            is_wanted: true,
        }
    }

    /// It blocks.
    pub fn run(mut self) -> Result<(), Error> {
        for (path, starts) in self.exported.resolve() {
            if let Err(why) = starts.and_then(|starts| self.list_all(&starts)) {
                self.report(&path, why);
            }
        }
        self.send_page();
        match self.failures {
            0 => Ok(()),
            1 => Err(Error::new(ErrorKind::NotDelivered, "1 path could not be listed")),
            more => Err(Error::new(ErrorKind::NotDelivered, format!("{more} paths could not be listed"))),
        }
    }

    fn list_all(&mut self, starts: &[Start]) -> Result<(), String> {
        let mut has_match = false;
        for start in starts {
            let names = self.names_of(start)?;
            has_match |= start.pattern.is_none() || start.is_literal || !names.is_empty();
            self.list_tree(names);
        }
        if has_match { Ok(()) } else { Err("nothing matches it".into()) }
    }

    /// As with `ls`, a folder that is named stands for what is in it.
    fn names_of(&self, Start { folder, pattern, is_literal, .. }: &Start) -> Result<Names, String> {
        let opened = self.exported.open(folder)?;
        let Some(name) = pattern.as_ref().filter(|_| *is_literal).map(NamePattern::as_name) else {
            return self.names_in(folder, &opened, pattern.clone());
        };
        opened.stat(name, Links::Keep).map_err(|why| unreadable(&why))?;
        self.exported.check_name(&opened, name)?;
        match self.exported.step(folder, &opened, name) {
            Ok(inside) => self.names_in(&inside, &self.exported.open(&inside)?, None),
            Err(miss) if miss.is_fault => Err(miss.why),
            Err(_) => Ok(Names::given(folder.clone(), vec![name.into()])),
        }
    }

    fn names_in(&self, at: &SourcePath, opened: &SourceFolder, pattern: Option<NamePattern>) -> Result<Names, String> {
        Names::new(at.clone(), opened, pattern, self.memory_for_names).map_err(|why| unreadable(&why))
    }

    /// A folder comes before what is in it.
    fn list_tree(&mut self, top: Names) {
        let mut levels = vec![(RelativePath::default(), top)];
        while self.is_wanted
            && let Some((above, names)) = levels.last_mut()
        {
            match names.next_path() {
                Ok(Some(at)) => match self.visit(&at, above) {
                    Ok(below) => levels.extend(below),
                    Err(why) => self.report(at.path(), why),
                },
                Ok(None) => _ = levels.pop(),
                Err(why) => self.report(names.folder().path(), unreadable(&why)),
            }
        }
    }

    /// Gives the names in it, if it is a folder to go into.
    fn visit(&mut self, at: &SourcePath, above: &RelativePath) -> Result<Option<(RelativePath, Names)>, String> {
        if is_own_name(at.name()) {
            return Ok(None);
        }
        let folder = self.folders.folder_of(at).map_err(|why| unreadable(&why))?;
        let stat = match folder.stat(at.name(), Links::Keep) {
            Err(why) if why.kind() == IoErrorKind::NotFound => return Ok(None),
            stat => stat.map_err(|why| unreadable(&why))?,
        };
        let path = above.join_bytes(at.name().as_encoded_bytes()).map_err(|why| why.0)?;
        let is_folder = stat.kind == Kind::Folder;
        if self.filter.excludes(&path, is_folder) || !(is_folder || self.filter.allows_file(&path)) {
            return Ok(None);
        }
        let inside = is_folder.then(|| folder.enter(at.name()));
        if matches!(&inside, Some(Ok(inside)) if inside.is_state()) {
            return Ok(None);
        }
        let kind = kind_of(&folder, at, stat)?;
        self.add(ListEntry { path: path.clone(), kind, mode: stat.mode & 0o777, modified: stat.modified });
        match inside.filter(|_| self.is_recursive) {
            Some(inside) => Ok(Some((path, self.names_in(at, &inside.map_err(|why| unreadable(&why))?, None)?))),
            None => Ok(None),
        }
    }

    fn add(&mut self, entry: ListEntry) {
        let link = if let ListKind::Link { target } = &entry.kind { target.len() } else { 0 };
        self.page_bytes += entry.path.as_bytes().len() + link;
        self.page.push(entry);
        if self.page.len() == ListPage::MOST_ENTRIES || self.page_bytes >= PAGE_BYTES {
            self.send_page();
        }
    }

    fn send_page(&mut self) {
        self.page_bytes = 0;
        if !self.page.is_empty() {
            self.is_wanted = (self.send)(Message::ListPage(ListPage { entries: std::mem::take(&mut self.page) }));
        }
    }

    fn report(&mut self, path: &Path, why: String) {
        self.failures += 1;
        (self.fail)(path, why);
    }
}

fn kind_of(folder: &SourceFolder, at: &SourcePath, stat: Stat) -> Result<ListKind, String> {
    Ok(match stat.kind {
        Kind::File => ListKind::File { size: stat.size },
        Kind::Folder => ListKind::Folder,
        Kind::Link => ListKind::Link { target: folder.read_link(at.name()).map_err(|why| unreadable(&why))?.into() },
        _ => ListKind::Other,
    })
}
