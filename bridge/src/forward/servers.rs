//! The steps of a forward, for each kind of server.

use std::collections::HashMap;

use tokio_util::sync::CancellationToken;

use super::{Content, Job, Occupant, Plan, Server, Upload};
use crate::remote::Protocol;
use crate::remote::ftp::{self, Ftp};
use crate::remote::s3::{Headers, S3};
use crate::remote::webdav::{Property, WebDav};
use crate::stream::{Source, go_on, hashed};
use crate::{Error, ErrorKind, Remote};

pub(super) fn connect<'a>(
    remote: &'a Remote,
    job: &'a Job<'a>,
    plan: Plan,
    stop: &'a CancellationToken,
) -> Result<Box<dyn Server + 'a>, Error> {
    Ok(match remote.protocol {
        Protocol::Ftp => Box::new(ToFtp { ftp: Ftp::connect(remote)?, staged: HashMap::new(), stop }),
        Protocol::WebDav => Box::new(ToWebDav { dav: WebDav::new(remote, stop)?, job, stop }),
        Protocol::S3 => Box::new(ToS3 { s3: S3::new(remote, stop)?, job, plan, has_written_metadata: false }),
    })
}

/// For a file of the size that `content` has. One that we may not read counts as another.
fn compare(content: &Content, stop: &CancellationToken, read: Source) -> Result<Occupant, Error> {
    match hashed(read, &mut |_| go_on(stop)) {
        Ok(hash) if content.item().is_some_and(|item| item.hash == hash) => Ok(Occupant::Same),
        Err(error) if error.kind != ErrorKind::Refused => Err(error),
        _ => Ok(Occupant::Other),
    }
}

struct ToFtp<'a> {
    ftp: Ftp,
    /// Where each upload is, by the temporary name that it asked for.
    staged: HashMap<String, String>,
    stop: &'a CancellationToken,
}

impl ToFtp<'_> {
    fn path(&self, path: &str) -> String {
        ftp::join(&self.ftp.home, path)
    }

    fn temporary(&self, upload: &Upload) -> String {
        self.staged.get(&upload.temporary).cloned().unwrap_or_else(|| self.path(&upload.temporary))
    }
}

impl Server for ToFtp<'_> {
    fn occupant(&mut self, path: &str, content: &Content) -> Result<Occupant, Error> {
        let path = self.path(path);
        match self.ftp.size(&path)? {
            None if self.ftp.is_folder(&path)? => Ok(Occupant::Other),
            None => Ok(Occupant::Nothing),
            Some(size) if size == content.measure()? => {
                compare(content, self.stop, &mut |sink| self.ftp.read(&path, sink))
            }
            Some(_) => Ok(Occupant::Other),
        }
    }

    fn keeps_metadata(&self) -> bool {
        false
    }

    fn stage(&mut self, upload: &Upload) -> Result<(), Error> {
        let temporary = self.path(&upload.temporary);
        self.ftp.make_way_to(&temporary)?;
        let staged = self.ftp.write_temporary(&temporary, &mut |sink| upload.content.copy_to(sink))?;
        self.staged.insert(upload.temporary.clone(), staged);
        Ok(())
    }

    fn publish(&mut self, upload: &Upload) -> Result<(), Error> {
        let (temporary, path) = (self.temporary(upload), self.path(&upload.path));
        if upload.may_replace { self.ftp.replace(&temporary, &path) } else { self.ftp.rename_new(&temporary, &path) }
    }

    fn discard(&mut self, upload: &Upload) -> bool {
        !self.ftp.remove(&self.temporary(upload)).is_err_and(|error| error.kind == ErrorKind::Temporary)
    }
}

struct ToWebDav<'a> {
    dav: WebDav<'a>,
    job: &'a Job<'a>,
    stop: &'a CancellationToken,
}

impl Server for ToWebDav<'_> {
    fn occupant(&mut self, path: &str, content: &Content) -> Result<Occupant, Error> {
        // First, since a server says most about a wrong address or password when it is asked for a folder.
        self.dav.make_way_to(path)?;
        match self.dav.size(path)? {
            None => Ok(Occupant::Nothing),
            Some(size) if size == Some(content.measure()?) => {
                compare(content, self.stop, &mut |sink| self.dav.read(path, sink))
            }
            Some(_) => Ok(Occupant::Other),
        }
    }

    fn keeps_metadata(&self) -> bool {
        true
    }

    fn stage(&mut self, Upload { content, temporary, .. }: &Upload) -> Result<(), Error> {
        self.dav.make_way_to(temporary)?;
        self.dav.write(temporary, content.measure()?, &mut |sink| content.copy_to(sink))?;
        // A server with no properties can still take jobs with no metadata.
        if self.job.meta.pairs().is_empty() {
            return Ok(());
        }
        let ours = labels(self.job, content);
        let ours = ours.iter().map(|(name, value)| ("urn:eoj:job", *name, &**value));
        let theirs = self.job.meta.pairs().iter().map(|(key, value)| ("urn:eoj:meta", &**key, &**value));
        self.dav.set_properties(temporary, &ours.chain(theirs).collect::<Vec<Property>>())
    }

    fn publish(&mut self, upload: &Upload) -> Result<(), Error> {
        self.dav.rename(&upload.temporary, &upload.path, upload.may_replace)
    }

    fn discard(&mut self, upload: &Upload) -> bool {
        self.dav.try_to_remove(&upload.temporary)
    }
}

struct ToS3<'a> {
    s3: S3<'a>,
    job: &'a Job<'a>,
    plan: Plan,
    has_written_metadata: bool,
}

/// An object appears whole, so nothing is staged.
impl Server for ToS3<'_> {
    fn occupant(&mut self, path: &str, content: &Content) -> Result<Occupant, Error> {
        Ok(match self.s3.metadata(path, "eoj-blake3")? {
            None => Occupant::Nothing,
            Some(hash) if content.item().is_some_and(|item| item.hash.to_string() == hash) => Occupant::Same,
            Some(_) => Occupant::Other,
        })
    }

    fn keeps_metadata(&self) -> bool {
        true
    }

    fn stage(&mut self, _: &Upload) -> Result<(), Error> {
        Ok(())
    }

    fn publish(&mut self, upload: &Upload) -> Result<(), Error> {
        let (mut headers, pairs) = (Headers::default(), self.job.meta.pairs());
        labels(self.job, &upload.content)
            .iter()
            .for_each(|(name, value)| _ = headers.add(&format!("eoj-{name}"), value));
        let left_out =
            pairs.iter().filter(|(key, value)| key.to_lowercase().starts_with("eoj-") || !headers.add(key, value));
        if left_out.count() > 0 && !self.has_written_metadata {
            let folder = upload.path.rfind('/').map_or("", |slash| &upload.path[..=slash]);
            let all = format!("{:#}\n", pairs.iter().cloned().collect::<serde_json::Value>());
            let path = format!("{folder}{}.meta.json", self.job.id);
            self.s3.write(&path, Headers::default(), self.plan.parts, true, &mut |sink| sink(all.as_bytes()))?;
            self.has_written_metadata = true;
        }
        self.s3
            .write(&upload.path, headers, self.plan.parts, upload.may_replace, &mut |sink| upload.content.copy_to(sink))
    }

    fn discard(&mut self, _: &Upload) -> bool {
        true
    }
}

fn labels(job: &Job, content: &Content) -> Vec<(&'static str, String)> {
    let hash = content.item().map(|item| ("blake3", item.hash.to_string()));
    [("job", job.id.to_string()), ("sender", job.sender.to_string())].into_iter().chain(hash).collect()
}
