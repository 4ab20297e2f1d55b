//! Makes an entry's link in the staging folder, from where it is published like a file.

use std::io;

use eoj_disk::{Attributes, Context, Error, Subject, if_supported};
use eoj_protocol::types::LinkTarget;

use super::plan::JobPlan;
use super::target::is_same_version;

pub fn stage_link(plan: &JobPlan, entry: usize, link: &LinkTarget) -> Result<(), Error> {
    let (target, staging, path) = (&plan.targets[entry], &*plan.staging.folder, || plan.path_of(entry));
    let name = target.partial.name.file();
    let make = || {
        if target.site.passes_on_more {
            plan.staging.create_link_as_in(&name, link.as_bytes(), &target.named.parent())
        } else {
            staging.create_link(&name, link.as_bytes())
        }
    };
    target.partial.name.remove(staging).and_then(|()| make()).context("make the link", path)?;
    give_attributes(plan, entry, &name).context("finish", path)
}

/// It is checked once it is in the staging folder, where nobody can swap it.
pub fn stage_hard_link(plan: &JobPlan, entry: usize) -> Result<(), Error> {
    let (target, staging, path) = (&plan.targets[entry], &*plan.staging.folder, || plan.path_of(entry));
    let changed = || Error::Unusable {
        path: path(),
        why: "the file that it is a hard link to has changed; run the sync again".into(),
    };
    let (first, as_found) = target.other_file.get().ok_or_else(changed)?;
    let (folder, _) = plan.staging.tree.clone().find(first)?.ok_or_else(changed)?;
    let name = target.partial.name.file();
    let link = || {
        target.partial.name.remove(staging)?;
        folder.hard_link(first.name(), staging, &name)?;
        staging.stat(&name)
    };
    if is_same_version(as_found, &link().context("make the hard link", path)?) { Ok(()) } else { Err(changed()) }
}

fn give_attributes(plan: &JobPlan, entry: usize, name: &[u8]) -> io::Result<()> {
    let (staging, Attributes { modified, group, .. }) = (&*plan.staging.folder, plan.attributes(entry));
    if let Some(exact) = &plan.targets[entry].exact {
        return exact.give_to(Subject::Named(staging, name));
    }
    if group.is_some() {
        staging.set_attributes(name, Attributes { group, ..Attributes::default() })?;
    }
    // Some volumes keep no time for a link.
    if_supported(staging.set_attributes(name, Attributes { modified, ..Attributes::default() }))
}
