//! Tries a server out with the steps of a forward, on a small file that it then removes.

use eoj_protocol::types::{JobId, Metadata, RelativePath};
use tokio_util::sync::CancellationToken;

use super::content::Content;
use super::memory::Plan;
use super::names::Rules;
use super::servers;
use super::upload::{Job, Probe, Upload};
use crate::remote::Protocol;
use crate::{Checkpoints, Error, Remote};

/// It blocks, and needs a tokio runtime, so call it through `eoj_agent::blocking`.
pub fn probe(remote: &Remote, stop: &CancellationToken) -> Probe {
    let mut probe = Probe::default();
    probe.failure = take_steps(remote, stop, &mut probe).err();
    probe
}

fn take_steps(remote: &Remote, stop: &CancellationToken, probe: &mut Probe) -> Result<(), Error> {
    let (id, sender, meta, checkpoints) =
        (JobId::generate(), "probe".parse()?, Metadata::default(), Checkpoints::unkept());
    let job =
        Job { id, sender: &sender, meta: &meta, folder: RelativePath::default(), items: Vec::new(), as_zip: true };
    // Its second name is a temporary one too, so that no consumer takes it.
    let path = format!("eoj-probe-{id}.tmp");
    let temporary = Rules::from(remote.protocol).temporary_beside(&path, &[path.as_bytes()]);
    let upload = Upload { content: Content::zip(&job.items, stop)?, path, temporary, may_replace: false };

    let mut server = servers::connect(remote, &job, Plan::smallest(), &checkpoints, stop)?;
    server.occupant(&upload.path, &upload)?;
    // S3 has no session and no rename, and only a write shows whether its key is good.
    let (logged_in, staged, published): (&[_], &[_], &[_]) = match remote.protocol {
        Protocol::S3 => (&[], &[], &["log in", "write"]),
        _ => (&["log in"], &["write"], &["rename"]),
    };
    probe.works.extend(logged_in);
    server.stage(&upload)?;
    probe.works.extend(staged);
    let path = server.publish(&upload).inspect_err(|_| {
        if !server.discard(&upload) {
            _ = server.remove(&upload.temporary);
        }
    })?;
    probe.works.extend(published);

    let remarks = server.remarks(&path);
    match server.remove(&path) {
        Ok(()) => probe.works.push("remove"),
        // Forwarding works without that right.
        Err(why) => probe.remarks.push(format!("the probe is still there: {why}")),
    }
    probe.remarks.extend(remarks?);
    Ok(())
}
