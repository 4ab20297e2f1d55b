//! Lists for a sync what is in the folders whose names differ from its source's. It changes nothing.

use std::sync::Arc;

use eoj_disk::{Context, Error, Folder, Kind, Stat};
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{Finding, Findings, NamesDigest, Present, Scope, Survey};

use super::reach::{Reach, Way, version_tag};
use crate::error::Failure;
use crate::staging::Staging;

/// Each level of a tree that is being listed keeps two files open, and takes some of the thread's stack.
const MOST_DEPTH: usize = 100;

pub struct Surveyor<'a> {
    reach: Reach<'a>,
    staging: &'a Staging,
    /// It says whether anyone still listens.
    send: &'a dyn Fn(Findings) -> bool,
    page: Vec<Finding>,
    page_bytes: usize,
}

impl<'a> Surveyor<'a> {
    pub fn new(reach: Reach<'a>, staging: &'a Staging, send: &'a dyn Fn(Findings) -> bool) -> Self {
        Self { reach, staging, send, page: Vec::new(), page_bytes: 0 }
    }

    /// Gives the last page.
    pub fn run(mut self, survey: &Survey) -> Result<Findings, Failure> {
        for (path, scope) in &survey.queries {
            self.answer(path, *scope)?;
        }
        Ok(Findings { findings: self.page, is_last: true })
    }

    fn answer(&mut self, path: &RelativePath, scope: Scope) -> Result<(), Failure> {
        if scope == Scope::Itself {
            return self.reach.find(path)?.map_or(Ok(()), |(_, stat)| self.add_present(path, &stat));
        }
        match (self.reach.way_to(path), scope) {
            (Ok(Way::Open(folder)), Scope::Names(theirs)) if self.digest(&*folder, path)? == theirs => Ok(()),
            (Ok(Way::Open(folder)), _) => self.list(&folder, path, (scope == Scope::Tree).then_some(0)),
            (Ok(Way::Absent | Way::Closed), _) => Ok(()),
            (Err(error), _) if !error.is_permanent() => Err(error.into()),
            (Ok(Way::OtherVolume) | Err(_), _) => self.add(Finding::Unlisted(path.clone())),
        }
    }

    fn digest(&self, folder: &dyn Folder, path: &RelativePath) -> Result<NamesDigest, Error> {
        let mut digest = NamesDigest::default();
        let listed = folder.list_kinds(&mut |name, kind| {
            if path.join_bytes(name).is_ok_and(|path| self.reach.allows_name(&path, kind)) {
                digest.add(name, kind.into());
            }
        });
        listed.context("list", || self.staging.tree.full_path(path)).map(|()| digest)
    }

    /// `depth` is given for a tree.
    fn list(&mut self, folder: &Arc<dyn Folder>, path: &RelativePath, depth: Option<usize>) -> Result<(), Failure> {
        let (mut result, mut is_occupied) = (Ok(()), false);
        let listed = folder.list(&mut |name| {
            if result.is_ok() {
                result = self.visit(folder, path, name, depth).map(|is_listed| is_occupied |= !is_listed);
            }
        });
        result?;
        listed.context("list", || self.staging.tree.full_path(path))?;
        if is_occupied && depth.is_some() { self.add(Finding::Occupied(path.clone())) } else { Ok(()) }
    }

    /// `false` if it is out of reach.
    fn visit(
        &mut self,
        folder: &Arc<dyn Folder>,
        above: &RelativePath,
        name: &[u8],
        depth: Option<usize>,
    ) -> Result<bool, Failure> {
        let Ok(path) = above.join_bytes(name) else { return Ok(false) };
        let Some(stat) = self.reach.examine(folder, &path)? else { return Ok(false) };
        self.add_present(&path, &stat)?;
        if let Some(depth) = depth.filter(|_| stat.kind == Kind::Folder) {
            match folder.open_folder(name).context("list", || self.staging.tree.full_path(&path)) {
                Ok(inside) if depth < MOST_DEPTH => self.list(&inside, &path, Some(depth + 1))?,
                Err(error) if !error.is_permanent() => return Err(error.into()),
                _ => self.add(Finding::Unlisted(path))?,
            }
        }
        Ok(true)
    }

    fn add_present(&mut self, path: &RelativePath, stat: &Stat) -> Result<(), Failure> {
        self.add(Finding::Present(Present {
            path: path.clone(),
            shape: stat.kind.into(),
            size: (stat.kind == Kind::File).then_some(stat.size),
            modified: stat.modified,
            version: version_tag(self.staging, stat),
        }))
    }

    fn add(&mut self, finding: Finding) -> Result<(), Failure> {
        self.page_bytes += finding.path().as_bytes().len();
        self.page.push(finding);
        if self.page.len() < Survey::MOST_ITEMS && self.page_bytes < Survey::PATH_BYTES {
            return Ok(());
        }
        self.page_bytes = 0;
        let is_heard = (self.send)(Findings { findings: std::mem::take(&mut self.page), is_last: false });
        if is_heard { Ok(()) } else { Err(Failure::interrupted("the sender has gone")) }
    }
}
