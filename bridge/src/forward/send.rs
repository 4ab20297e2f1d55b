//! One try at a job: which names its files get, and in what order they go.

use std::collections::{HashMap, HashSet};

use eoj_disk::names::free_number;
use tokio_util::sync::CancellationToken;

use super::content::Content;
use super::memory::Plan;
use super::names::{self, Rules};
use super::servers;
use super::upload::{Job, Occupant, Sent, Server, Upload};
use crate::stream::go_on;
use crate::{Checkpoints, Error, Remote};

/// The checkpoints with the paths that files have got, by their temporary names.
const NAMED: &str = "named";
/// The checkpoint with the suffix that the job's files get, if they get one.
const SUFFIX: &str = "suffix";

/// It blocks, and needs a tokio runtime, so call it through `eoj_agent::blocking`.
pub fn send(
    remote: &Remote,
    job: &Job,
    plan: Plan,
    checkpoints: &Checkpoints,
    stop: &CancellationToken,
) -> Result<Sent, Error> {
    let uploads = uploads(remote, job, stop)?;
    let order: Vec<_> = uploads.iter().map(|upload| upload.temporary.clone()).collect();
    let mut named: HashMap<String, String> = checkpoints.all(NAMED)?.into_iter().collect();
    let mut uploads: Vec<_> = uploads.into_iter().filter(|upload| !named.contains_key(&upload.temporary)).collect();

    let mut server = servers::connect(remote, job, plan, checkpoints, stop)?;
    let occupants = settle(&mut *server, &mut uploads, checkpoints)?;
    // The same content with new metadata has to go again.
    let has_news = server.keeps_metadata() && !job.meta.pairs().is_empty();
    let mut wanted = Vec::new();
    for (upload, occupant) in uploads.iter().zip(occupants) {
        if occupant == Occupant::Own || (occupant == Occupant::Same && !has_news) {
            named.insert(upload.temporary.clone(), upload.path.clone());
        } else {
            wanted.push(upload);
        }
    }

    let mut unnamed = 0..0;
    let mut deliver = || {
        for upload in &wanted {
            unnamed.end += 1;
            go_on(stop).and_then(|()| server.stage(upload))?;
        }
        for upload in &wanted {
            let path = go_on(stop).and_then(|()| server.publish(upload))?;
            unnamed.start += 1;
            // After the last one, the end of the step is recorded.
            if !unnamed.is_empty() {
                checkpoints.set(NAMED, &upload.temporary, &path)?;
            }
            named.insert(upload.temporary.clone(), path);
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = deliver() {
        // A server that has asked to be left alone gets no more requests. The next try uses the same names.
        if error.wait.is_none() {
            _ = wanted[unnamed].iter().all(|upload| server.discard(upload));
        }
        return Err(error);
    }
    // An earlier try may have begun an upload under a name that has been taken since.
    _ = server.abandon();
    let addresses = order.iter().filter_map(|temporary| named.get(temporary)).map(|path| remote.show(path)).collect();
    Ok(Sent { addresses, warnings: server.warnings() })
}

/// Removes what earlier tries have kept on the server for the next one. It must be called as [`send`] is.
pub fn abandon(remote: &Remote, job: &Job, checkpoints: &Checkpoints) -> Result<(), Error> {
    if checkpoints.is_empty()? {
        return Ok(());
    }
    servers::connect(remote, job, Plan::smallest(), checkpoints, &CancellationToken::new())?.abandon()
}

fn uploads<'a>(remote: &Remote, job: &'a Job, stop: &'a CancellationToken) -> Result<Vec<Upload<'a>>, Error> {
    let rules = Rules::from(remote.protocol);
    let wanted =
        |name: &[u8]| if job.folder.is_empty() { name.into() } else { [job.folder.as_bytes(), name].join(&b'/') };
    let files: Vec<(Vec<u8>, _, _)> = match job.as_zip {
        true => vec![(wanted(format!("{}.zip", job.id).as_bytes()), Content::zip(&job.items, stop)?, true)],
        false => job
            .items
            .iter()
            .map(|item| (wanted(item.path.as_bytes()), Content::file(item, stop), item.may_replace))
            .collect(),
    };
    let paths = rules.legal_paths(files.iter().map(|(path, ..)| &**path));
    let id = format!("{}-{}", job.sender, job.id);
    let upload = |((wanted, content, may_replace), path): ((Vec<u8>, _, bool), String)| Upload {
        content,
        temporary: rules.temporary_beside(&path, &[id.as_bytes(), &wanted]),
        // A name that had to be changed may be that of another file.
        may_replace: may_replace && path.as_bytes() == wanted,
        path,
    };
    Ok(files.into_iter().zip(paths).map(upload).collect())
}

/// If any name is taken by other content, all the files that may not replace get one suffix, so that a set stays a set.
fn settle(server: &mut dyn Server, uploads: &mut [Upload], checkpoints: &Checkpoints) -> Result<Vec<Occupant>, Error> {
    let own: HashSet<_> = uploads.iter().map(|upload| upload.path.to_lowercase()).collect();
    let mut look = |number: u32| {
        let mut occupants = Vec::new();
        for upload in uploads.iter() {
            let path = names::numbered(&upload.path, number);
            occupants.push(match upload.may_replace {
                true => Occupant::Nothing,
                false if number > 1 && own.contains(&path.to_lowercase()) => return Ok(None),
                false => server.occupant(&path, upload)?,
            });
            if occupants.last() == Some(&Occupant::Other) {
                return Ok::<_, Error>(None);
            }
        }
        Ok(Some(occupants))
    };
    let first = checkpoints.get(SUFFIX, "")?.unwrap_or(1);
    let mut found = look(first)?.map(|occupants| (first, occupants));
    if found.is_none() {
        // The last number that it finds free is the one that it gives.
        free_number(|number| {
            look(number).map(|free| free.map(|occupants| found = Some((number, occupants))).is_some())
        })?;
    }
    let (number, occupants) = found.ok_or_else(|| Error::refused("the server says that every name is taken"))?;
    if number != first {
        checkpoints.set(SUFFIX, "", &number)?;
    }
    for (upload, occupant) in uploads.iter_mut().zip(&occupants).filter(|(upload, _)| !upload.may_replace) {
        upload.path = names::numbered(&upload.path, number);
        upload.may_replace = *occupant == Occupant::Same;
    }
    Ok(occupants)
}
