//! Decides how an entry's old file is to be used, before any of it is hashed.

use eoj_agent::State;
use eoj_disk::{Stat, Users, clock_tick, system};
use eoj_ledger::CacheKey;
use eoj_protocol::delta;
use eoj_protocol::types::Hash;

use super::conflict::may_overwrite;
use super::old_files::OldFiles;
use super::plan::JobPlan;
use super::target::Likeness;

/// Gives the old file's chunk hashes, if they are cached. None of this is needed, so what fails is only left out.
pub fn assess_old_file(plan: &JobPlan, state: &State, old_files: &mut OldFiles, index: usize) -> Option<Vec<Hash>> {
    let target = &plan.targets[index];
    target.basis_size().filter(|&size| size >= delta::SMALLEST_FILE && plan.offer.entries[index].has_data())?;
    let (_, old) = target.basis()?;
    let cached = look_up(plan, state, old_files, index, &old);

    // Samples and signatures are both ways to read it.
    let may_be_read = plan.policy.allows_sync() && target.site.obstacle.is_none() && !state.owns(&old);
    if may_be_read && may_overwrite(&plan.policy.rule, plan.offer.on_conflict) {
        if is_unrelated(plan, old_files, index, &old) == Some(true) {
            _ = target.likeness.set(Likeness::Unrelated);
        } else if plan.offer.hints.wants_delta && plan.offer.entries[index].size() >= delta::SMALLEST_FILE {
            _ = target.likeness.set(Likeness::Delta);
        }
    }
    cached
}

fn look_up(plan: &JobPlan, state: &State, old_files: &mut OldFiles, index: usize, old: &Stat) -> Option<Vec<Hash>> {
    let (entry, target) = (&plan.offer.entries[index], &plan.targets[index]);
    // Nothing is removed on the cache's word.
    if entry.source.is_some() || entry.size() != old.size || old.volume != plan.staging.volume.id() {
        return None;
    }
    let key = CacheKey::new(plan.staging.info, old, plan.offer.chunk_size)?;
    if !plan.offer.hints.skips_cache
        && let Some(hashes) = state.hash_cache.get(key)
    {
        return Some(hashes);
    }
    let (path, _) = target.basis()?;
    let writers = old_files.tree.open(&path.parent()).ok()??.use_of(path.name(), Users::Writers);
    if system::now().since(old.changed) >= clock_tick(old.changed) && CacheKey::shows_next_write(old, writers) {
        _ = target.cache_key.set(key);
    }
    None
}

fn is_unrelated(plan: &JobPlan, old_files: &mut OldFiles, index: usize, old: &Stat) -> Option<bool> {
    let samples = plan.offer.hints.samples.iter().find(|samples| samples.entry as usize == index)?;
    let file = old_files.get(index).ok()??;
    let size = plan.offer.entries[index].size();
    samples.occur_in(size, old.size, |offset, buffer| file.read(offset, buffer)).ok().map(|is_found| !is_found)
}
