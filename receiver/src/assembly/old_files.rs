use std::sync::Arc;

use eoj_disk::{Access, Context, Error, File, if_present};

use super::plan::JobPlan;
use super::target::is_same_version;
use crate::tree::Tree;

/// The old files of a job, opened one at a time.
pub struct OldFiles<'a> {
    plan: &'a JobPlan,
    pub tree: Tree,
    open: Option<(usize, Option<Arc<dyn File>>)>,
}

impl<'a> OldFiles<'a> {
    pub fn new(plan: &'a JobPlan) -> Self {
        Self { plan, tree: plan.staging.tree.clone(), open: None }
    }

    /// `None` if it is gone, has changed, or is not ours to read.
    pub fn get(&mut self, entry: usize) -> Result<Option<Arc<dyn File>>, Error> {
        if self.open.as_ref().is_none_or(|(open, _)| *open != entry) {
            let file = match self.open_anew(entry) {
                Err(error) if error.is_permanent() => None,
                opened => opened?,
            };
            self.open = Some((entry, file));
        }
        Ok(self.open.as_ref().and_then(|(_, file)| file.clone()))
    }

    fn open_anew(&mut self, entry: usize) -> Result<Option<Arc<dyn File>>, Error> {
        let Some((path, basis)) = self.plan.targets[entry].basis() else { return Ok(None) };
        let found = self.tree.find(&path)?.filter(|(_, stat)| is_same_version(&basis, stat));
        let Some((folder, _)) = found else { return Ok(None) };
        if_present(folder.open_file(path.name(), Access::Read)).context("read", || self.plan.path_of(entry))
    }
}
