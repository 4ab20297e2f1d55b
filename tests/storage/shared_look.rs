//! Small jobs that are offered together share one look at their destination.

use std::sync::mpsc;

use eoj_disk::simulated::Fault;
use eoj_protocol::wire::{Message, RefusalCode, SpeedTest};

use super::rig::Rig;
use crate::harness::*;

/// So many are flushed with the whole volume.
const FILES: usize = 9;

async fn offer(peer: &Peer, name: &str) -> PeerJob {
    let names: Vec<_> = (0..FILES).map(|number| format!("{name}{number}")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), &b"content"[..])).collect();
    let mut job = peer.job(&files).await;
    job.say(Message::Offer(job.offer.clone())).await;
    job
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_them_hears_of_a_flush_that_has_lost_its_files() {
    let mut rig = Rig::new();
    rig.start().await.unwrap();
    let (go_on, held) = mpsc::channel::<()>();
    rig.disk.plan(move |earlier, call| {
        if call.what == "check_writable" {
            _ = held.recv();
        }
        let is_first_flush = call.what == "flush_volume" && earlier.iter().all(|call| call.fault.is_none());
        is_first_flush.then_some(Fault::Io)
    });
    let count = |what| rig.disk.calls().iter().filter(|call| call.what == what).count();

    // All that come while the first look is held share the second. A speed test is answered once they have been admitted.
    let peer = Peer::connect(&rig.world, "oslo").await;
    let mut jobs = Vec::new();
    for name in ["a", "b", "c", "d"] {
        jobs.push(offer(&peer, name).await);
    }
    let mut speed_test = peer.job(&[]).await;
    speed_test.say(Message::SpeedTest(SpeedTest)).await;
    speed_test.receiver.receive().await.unwrap();
    drop(go_on);
    for job in &mut jobs {
        let Message::Accept(accept) = job.hear().await else { panic!("it was not accepted") };
        job.attempt = accept.attempt;
        job.send_chunks(0..FILES as u32).await;
    }
    assert!(count("volume") < jobs.len(), "they have shared no look");
    wait_until("all is written", || count("write") >= jobs.len() * FILES);

    for job in &mut jobs {
        job.close().await;
        job.refused(RefusalCode::STORAGE, "flush the volume").await;
    }
    assert_eq!(rig.files_in("/in/oslo"), [""; 0]);
}
