//! The receiver follows links on the way to the folders in its settings, since those are the operator's. So no partner
//! may store a link at any name on such a way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use eoj_disk::names::before_suffix;
use eoj_disk::{Disk, Folding, RealDisk};

use super::Policy;

/// Each name, after the resolved path of its folder, as a volume that folds names would know it.
pub struct FollowedNames(BTreeSet<Vec<u8>>);

impl FollowedNames {
    pub fn new<'a>(policies: impl Iterator<Item = &'a Policy>) -> Self {
        let mut settings = BTreeSet::new();
        for policy in policies {
            // A relative place or export is reached through no link.
            settings.extend(
                [&policy.into, &policy.export].into_iter().flatten().filter(|path| path.is_absolute()).cloned(),
            );
            settings.extend(policy.notice_folder.iter().filter_map(|folder| std::path::absolute(folder).ok()));
        }
        let mut names = BTreeSet::new();
        for way in settings.iter().flat_map(|path| path.ancestors()) {
            let (Some(folder), Some(name)) = (way.parent(), way.file_name()) else { continue };
            names.extend(RealDisk.resolve(folder).map(|folder| folder.join(name)));
            names.extend(RealDisk.resolve(way).iter().flat_map(|resolved| resolved.ancestors()).map(PathBuf::from));
        }
        Self(names.iter().map(|name| key(name)).collect())
    }

    /// With `may_get_suffix`, a link that is offered as `path` may be published under another name.
    pub fn include(&self, path: &Path, may_get_suffix: bool) -> bool {
        let (whole, name) = (key(path), key(path.file_name().unwrap_or_default().as_ref()));
        let stem = [&whole[..whole.len() - name.len()], before_suffix(&name), b"-"].concat();
        self.0.contains(&whole)
            || (may_get_suffix && self.0.range(stem.clone()..).next().is_some_and(|name| name.starts_with(&stem)))
    }
}

fn key(path: &Path) -> Vec<u8> {
    Folding::ALL.key(path.as_os_str().as_encoded_bytes())
}
