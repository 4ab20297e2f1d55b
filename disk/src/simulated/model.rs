//! What the simulated disk holds, and what of it would survive a power cut.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Attributes, Kind};

pub type Inode = usize;
/// A folder, and a name in it.
pub type Name = (Inode, Vec<u8>);

pub const ROOT: Inode = 0;
const SECTOR: usize = 4096;

pub struct Model {
    pub nodes: Vec<Node>,
    pub names: BTreeMap<Name, Inode>,
    /// The names after the last power cut, and every change since.
    old_names: BTreeMap<Name, Inode>,
    moves: Vec<Move>,
}

pub struct Node {
    pub kind: Kind,
    pub live: Content,
    durable: Content,
    unflushed: Vec<Change>,
}

/// A link's bytes are its target.
#[derive(Clone, Default)]
pub struct Content {
    pub bytes: Vec<u8>,
    pub attributes: Attributes,
}

pub enum Change {
    Write(usize, Vec<u8>),
    Length(usize),
    Attributes(Attributes),
}

/// A name made, removed, or both at once.
struct Move {
    inode: Inode,
    from: Option<Name>,
    to: Option<Name>,
    unflushed_folders: Vec<Inode>,
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => {
                self.bytes.resize(self.bytes.len().max(offset + bytes.len()), 0);
                self.bytes[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Length(length) => self.bytes.resize(*length, 0),
            Change::Attributes(new) => {
                let old = self.attributes;
                self.attributes = Attributes {
                    mode: new.mode.or(old.mode),
                    modified: new.modified.or(old.modified),
                    group: new.group.or(old.group),
                    owner: new.owner.or(old.owner),
                };
            }
        }
    }
}

impl Model {
    pub fn new() -> Self {
        let mut model =
            Self { nodes: Vec::new(), names: BTreeMap::new(), old_names: BTreeMap::new(), moves: Vec::new() };
        model.add_node(Kind::Folder, 0o755, &[]);
        model
    }

    pub fn add_node(&mut self, kind: Kind, mode: u16, bytes: &[u8]) -> Inode {
        let live =
            Content { bytes: bytes.into(), attributes: Attributes { mode: Some(mode), ..Attributes::default() } };
        self.nodes.push(Node { kind, durable: live.clone(), live, unflushed: Vec::new() });
        self.nodes.len() - 1
    }

    pub fn change(&mut self, inode: Inode, change: Change) {
        self.nodes[inode].live.apply(&change);
        self.nodes[inode].unflushed.push(change);
    }

    pub fn move_name(&mut self, inode: Inode, from: Option<Name>, to: Option<Name>) {
        if let Some(from) = &from {
            self.names.remove(from);
        }
        self.names.extend(to.clone().map(|to| (to, inode)));
        let unflushed_folders = from.iter().chain(&to).map(|name| name.0).collect();
        self.moves.push(Move { inode, from, to, unflushed_folders });
    }

    pub fn sync(&mut self, inode: Inode) {
        let node = &mut self.nodes[inode];
        node.unflushed.drain(..).for_each(|change| node.durable.apply(&change));
        self.moves.iter_mut().for_each(|step| step.unflushed_folders.retain(|&folder| folder != inode));
    }

    /// As on Linux: the written bytes still read back, but no later flush will save them.
    pub fn fail_flush(&mut self, inode: Inode) {
        self.nodes[inode].unflushed.retain(|change| !matches!(change, Change::Write(..)));
    }

    /// Keeps each unflushed sector, attribute and name with the chance `luck`.
    pub fn cut_power(&mut self, random: &mut fastrand::Rng, luck: f64) {
        let mut survives = || random.f64() < luck;
        for node in &mut self.nodes {
            for change in node.unflushed.drain(..) {
                match change {
                    Change::Write(offset, bytes) => {
                        for (index, sector) in bytes.chunks(SECTOR).enumerate().filter(|_| survives()) {
                            node.durable.apply(&Change::Write(offset + index * SECTOR, sector.into()));
                        }
                    }
                    change if survives() => node.durable.apply(&change),
                    _ => {}
                }
            }
            node.live = node.durable.clone();
        }
        let mut lost = BTreeSet::new();
        for Move { inode, from, to, unflushed_folders } in self.moves.drain(..) {
            let is_flushed =
                |name: &Option<Name>| name.as_ref().is_some_and(|name| !unflushed_folders.contains(&name.0));
            let arrives = to.is_none() || is_flushed(&to) || survives();
            let is_out_of_reach = !arrives || to.as_ref().is_some_and(|to| lost.contains(&to.0));
            if is_out_of_reach && from.is_none() {
                lost.insert(inode);
            }
            // As with any journal, a rename never loses its file. But the old name may linger beside the new one.
            let leaves = !is_out_of_reach && (is_flushed(&from) || survives());
            if let Some(from) = from.filter(|from| leaves && self.old_names.get(from) == Some(&inode)) {
                self.old_names.remove(&from);
            }
            self.old_names.extend(to.filter(|_| arrives).map(|to| (to, inode)));
        }
        self.names = self.old_names.clone();
    }
}
