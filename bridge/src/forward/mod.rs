//! Hands a published job on to a server.
//!
//! All of its files go up under temporary names, and then get their own in order. A try keeps no record:
//! the next one knows what the last one left by its content.

mod content;
mod memory;
mod names;
#[cfg(feature = "network")]
mod servers;
mod upload;

use std::collections::HashSet;

use content::Content;
pub use content::Item;
use eoj_disk::names::free_number;
pub use memory::Plan;
use tokio_util::sync::CancellationToken;
pub use upload::Job;
use upload::{Occupant, Server, Upload};

use crate::stream::go_on;
use crate::{Error, Remote};

/// Returns the address that each file, or their zip, has there.
///
/// It must be called on one of tokio's blocking threads.
#[cfg(feature = "network")]
pub fn send(remote: &Remote, job: &Job, plan: Plan, stop: &CancellationToken) -> Result<Vec<String>, Error> {
    let mut server = servers::connect(remote, job, plan, stop)?;
    let mut uploads = uploads(remote, job, stop);
    let occupants = settle(&mut *server, &mut uploads)?;
    // The same content with new metadata has to go again.
    let has_news = server.keeps_metadata() && !job.meta.pairs().is_empty();
    let wanted = uploads.iter().zip(occupants).filter(|(_, occupant)| has_news || *occupant != Occupant::Same);
    let wanted: Vec<_> = wanted.map(|(upload, _)| upload).collect();

    let mut unnamed = 0..0;
    let mut deliver = || {
        for upload in &wanted {
            unnamed.end += 1;
            go_on(stop).and_then(|()| server.stage(upload))?;
        }
        wanted
            .iter()
            .try_for_each(|upload| go_on(stop).and_then(|()| server.publish(upload)).map(|()| unnamed.start += 1))
    };
    deliver().inspect_err(|_| _ = wanted[unnamed].iter().all(|upload| server.discard(upload)))?;
    Ok(uploads.into_iter().map(|upload| remote.show(&upload.path)).collect())
}

#[cfg(not(feature = "network"))]
pub fn send(_: &Remote, _: &Job, _: Plan, _: &CancellationToken) -> Result<Vec<String>, Error> {
    Err(Error::config("this eoj was built without the feature `network`"))
}

fn uploads<'a>(remote: &Remote, job: &'a Job, stop: &'a CancellationToken) -> Vec<Upload<'a>> {
    let rules = names::Rules::from(remote.protocol);
    let wanted =
        |name: &[u8]| if job.folder.is_empty() { name.into() } else { [job.folder.as_bytes(), name].join(&b'/') };
    let files: Vec<(Vec<u8>, _, _)> = match job.as_zip {
        true => vec![(wanted(format!("{}.zip", job.id).as_bytes()), Content::zip(&job.items, stop), true)],
        false => job
            .items
            .iter()
            .map(|item| (wanted(item.path.as_bytes()), Content::file(item, stop), item.may_replace))
            .collect(),
    };
    let paths = rules.legal_paths(files.iter().map(|(path, ..)| &**path));
    let upload = |(index, ((wanted, content, may_replace), path)): (usize, ((Vec<u8>, _, bool), String))| Upload {
        content,
        temporary: rules.temporary_beside(&path, &format!("{}-{}-{index}", job.sender, job.id)),
        // A name that had to be changed may be that of another file.
        may_replace: may_replace && path.as_bytes() == wanted,
        path,
    };
    files.into_iter().zip(paths).enumerate().map(upload).collect()
}

/// If any name is taken by other content, all the files that may not replace get one suffix, so that a set stays a set.
fn settle(server: &mut dyn Server, uploads: &mut [Upload]) -> Result<Vec<Occupant>, Error> {
    let own: HashSet<_> = uploads.iter().map(|upload| upload.path.to_lowercase()).collect();
    let mut look = |number: u32| {
        let mut occupants = Vec::new();
        for upload in uploads.iter() {
            let path = names::numbered(&upload.path, number);
            occupants.push(match upload.may_replace {
                true => Occupant::Nothing,
                false if number > 1 && own.contains(&path.to_lowercase()) => return Ok(None),
                false => server.occupant(&path, &upload.content)?,
            });
            if occupants.last() == Some(&Occupant::Other) {
                return Ok::<_, Error>(None);
            }
        }
        Ok(Some(occupants))
    };
    let mut found = look(1)?.map(|occupants| (1, occupants));
    if found.is_none() {
        // The last number that it finds free is the one that it gives.
        free_number(|number| {
            look(number).map(|free| free.map(|occupants| found = Some((number, occupants))).is_some())
        })?;
    }
    let (number, occupants) = found.ok_or_else(|| Error::refused("the server says that every name is taken"))?;
    for (upload, occupant) in uploads.iter_mut().zip(&occupants).filter(|(upload, _)| !upload.may_replace) {
        upload.path = names::numbered(&upload.path, number);
        upload.may_replace = *occupant == Occupant::Same;
    }
    Ok(occupants)
}
