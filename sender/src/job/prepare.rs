//! A first look at a job's large files, for what may spare reading or sending them.

use std::io;

use eoj_disk::Users;
use eoj_disk::source::{FolderCache, SourceFolder, Version};
use eoj_ledger::{CacheKey, HashCache};
use eoj_protocol::delta::Samples;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::OnConflict;

use super::plan::Plan;
use super::state::Job;

enum Lookup {
    Hit(Vec<Hash>),
    /// With the key to put its hashes under, once they are known.
    Miss(Option<CacheKey>),
}

/// It blocks. A source that cannot be read is left for the attempt to report.
pub fn prepare(mut plan: Plan, cache: &HashCache) -> Job {
    let (mut folders, mut known, mut to_cache) = (FolderCache::default(), Vec::new(), Vec::new());
    for entry in 0..plan.sources.len() {
        if plan.offer.entries[entry].size() < CacheKey::SMALLEST_FILE {
            continue;
        }
        let Ok(folder) = folders.folder_of(&plan.sources[entry].at) else { continue };
        match look_up(&plan, entry, &folder, cache) {
            Ok(Lookup::Hit(hashes)) => known.push((entry, hashes)),
            Ok(Lookup::Miss(key)) => {
                to_cache.extend(key.map(|key| (entry, key)));
                let samples = sample(&plan, entry, &folder);
                plan.offer.hints.samples.extend(samples);
            }
            Err(_) => {}
        }
    }
    Job::with_cache(plan, known, to_cache)
}

fn look_up(plan: &Plan, entry: usize, folder: &SourceFolder, cache: &HashCache) -> io::Result<Lookup> {
    let (offer, source) = (&plan.offer, &plan.sources[entry]);
    // Nothing is removed on the cache's word.
    if offer.entries[entry].source.is_some() {
        return Ok(Lookup::Miss(None));
    }
    let stat = source.stat_in(folder)?;
    let key = CacheKey::new(folder.volume()?, &stat, offer.chunk_size);
    let Some(key) = key.filter(|_| source.version == Version::from(stat)) else { return Ok(Lookup::Miss(None)) };
    // A file that was not what its hashes said comes here again, as one that has changed.
    if !offer.hints.skips_cache
        && source.changes == 0
        && let Some(hashes) = cache.get(key)
    {
        return Ok(Lookup::Hit(hashes));
    }
    let writers = folder.use_of(source.at.name(), Users::Writers);
    Ok(Lookup::Miss(CacheKey::shows_next_write(&stat, writers).then_some(key)))
}

fn sample(plan: &Plan, entry: usize, folder: &SourceFolder) -> Option<Samples> {
    let (source, size) = (&plan.sources[entry], plan.offer.entries[entry].size());
    if plan.offer.on_conflict != OnConflict::Overwrite || source.is_new_there || size < Samples::SMALLEST_FILE {
        return None;
    }
    let file = source.open_in(folder).ok()?;
    Samples::take(entry as u32, size, |offset, buffer| file.read_exact_at(offset, buffer)).ok()
}
