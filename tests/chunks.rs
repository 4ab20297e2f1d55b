//! Chunks that come shuffled, twice, corrupted or never, and jobs that come out of turn.

use eoj_protocol::chunk::{ChunkSet, ChunkSize};
use eoj_protocol::signed::{Outcome, Signed};
use eoj_protocol::types::QueueId;
use eoj_protocol::wire::*;

use crate::harness::*;

const CHUNK: usize = 64 * KIB;

async fn open_job(world: &World, content: &[u8]) -> PeerJob {
    let mut job = Peer::connect(world, "oslo").await.job(&[("a", content)]).await;
    job.open().await;
    job
}

#[tokio::test]
async fn slices_that_come_shuffled_and_twice_make_the_right_files() {
    let (world, a, b) = (World::new(), random(5 * MIB + 1), random(300 * KIB));
    let mut job = Peer::connect(&world, "oslo").await.job(&[("a", &a), ("empty", &[]), ("in/b", &b)]).await;
    job.offer.chunk_size = ChunkSize::DEFAULT;
    job.open().await;
    let mut slices: Vec<_> = (0..7).chain(0..7).flat_map(|number| job.slices(number)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut slices);
    for slice in slices {
        job.send_slice(slice).await;
    }
    job.close().await;
    assert_eq!(job.receipt().await.outcomes, vec![Outcome::Published; 3]);
    [("a", &a[..]), ("empty", &[]), ("in/b", &b)]
        .into_iter()
        .for_each(|(name, content)| world.assert_delivered(name, content));
}

#[tokio::test]
async fn a_corrupted_chunk_is_asked_for_at_once() {
    let (world, content) = (World::new(), random(3 * CHUNK));
    let mut job = open_job(&world, &content).await;
    let (slice, mut bytes) = job.slices(1).remove(0);
    bytes[7] ^= 1;
    job.send_slice((slice, bytes)).await;
    let missing = job.missing().await;
    assert_eq!((missing.chunks, missing.reason), (ChunkSet::from(1..2), MissingReason::Corrupt));
    job.send_all().await;
    job.receipt().await;
    world.assert_delivered("a", &content);
}

#[tokio::test]
async fn a_chunk_that_fits_its_own_hash_but_not_the_manifest_is_asked_for() {
    let (world, content) = (World::new(), random(3 * CHUNK));
    let mut job = open_job(&world, &random(3 * CHUNK)).await;
    job.send_chunks([1]).await;
    job.contents[0].clone_from(&content);
    job.send_chunks([0, 2]).await;
    job.close().await;
    assert_eq!(job.missing().await.chunks, ChunkSet::from(1..2));
    job.send_chunks([1]).await;
    // If the chunk was still being written when the manifest came, it is reported as corrupt and then as absent.
    while !matches!(job.hear().await, Message::Receipt(_)) {}
    world.assert_delivered("a", &content);
}

#[tokio::test]
async fn chunks_that_never_come_are_asked_for_five_times_and_nothing_is_published() {
    let (mut world, content) = (World::with_receiver(&["--recheck", "50ms"]), random(5 * CHUNK));
    let mut job = open_job(&world, &content).await;
    job.send_chunks([0, 2, 4]).await;
    job.close().await;
    // A recheck may come before the last batch has, on a busy machine.
    let mut requests = 0;
    let refusal = loop {
        match job.hear().await {
            Message::Missing(missing) => {
                requests += usize::from(missing.chunks == [1, 3].into_iter().collect() && missing.have == 3)
            }
            other => break other,
        }
    };
    assert!(matches!(&refusal, Message::Refuse(refusal) if refusal.to_string().contains("3 of 5")), "{refusal:?}");
    assert_eq!(requests, 5);
    assert_eq!(world.receiver().wait_for("missing")["total"], 5);
    assert_eq!(names_in(world.target("")), [""; 0]);
}

#[tokio::test]
async fn a_manifest_that_overtakes_its_chunks_asks_for_nothing() {
    let (world, content) = (World::with_receiver(&["--recheck", "1h"]), random(4 * CHUNK));
    let mut job = open_job(&world, &content).await;
    job.close_with(Signed::new(&job.manifest(), &job.peer.key), 4).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    job.send_chunks([3, 1, 0, 2]).await;
    job.receipt().await;
    world.assert_delivered("a", &content);
}

#[tokio::test]
async fn a_job_is_published_once_even_after_its_file_is_taken() {
    let (mut world, content) = (World::new(), random(100));
    let mut job = open_job(&world, &content).await;
    job.send_all().await;
    let receipt = job.receipt().await;
    std::fs::remove_file(world.target("a")).unwrap();
    world.start_receiver(&[]);

    let mut again = Peer::connect(&world, "oslo").await.job(&[("a", &content)]).await;
    again.offer = job.offer;
    again.say(Message::Offer(again.offer.clone())).await;
    assert_eq!(again.receipt().await, receipt);
    assert!(!world.target("a").exists());
}

#[tokio::test]
async fn a_queue_is_published_in_order_and_moves_past_a_cancelled_job() {
    let (mut world, queue) = (World::new(), QueueId::generate());
    let peer = Peer::connect(&world, "oslo").await;
    let mut jobs = Vec::new();
    for number in 1..=4 {
        let mut job = peer.job(&[(&number.to_string(), b"content")]).await;
        job.offer.sequence = Some(Sequence { queue, number });
        job.open().await;
        jobs.push(job);
    }
    for index in [3, 1, 0] {
        jobs[index].send_all().await;
    }
    jobs[1].receipt().await;
    jobs[2].say(Message::Cancel(Cancel { keep_partials: false })).await;
    assert_eq!(jobs[2].hear().await, Message::Cancelled);
    assert_eq!(names_in(world.target("")), ["1", "2"]);
    jobs[3].say(Message::Head).await;
    jobs[3].receipt().await;
    for name in ["1", "2", "4"] {
        assert_eq!(world.receiver().wait_for("delivered")["path"], world.target(name).to_str().unwrap());
    }

    let mut late = peer.job(&[("3", b"content")]).await;
    late.say(Message::Offer(jobs[2].offer.clone())).await;
    late.refused(RefusalCode::OUT_OF_ORDER, "later job").await;
}

#[tokio::test]
async fn a_stream_of_unknown_length_survives_a_restart_with_what_was_durable() {
    let (mut world, content) = (World::new(), random(4 * CHUNK + 5));
    let mut job = Peer::connect(&world, "oslo").await.job(&[("a", &content)]).await;
    job.offer.entries[0].kind = EntryKind::Stream;
    job.open().await;
    job.send_chunks([0, 2]).await;
    let mut durable = ChunkSet::default();
    while durable.len() < 2 {
        job.checkpoint().await.unwrap().iter().for_each(|number| durable.insert(number));
    }

    world.start_receiver(&[]);
    let mut again = Peer::connect(&world, "oslo").await.job(&[("a", &content)]).await;
    again.offer = job.offer;
    assert_eq!(again.open().await.have, durable);
    again.send_chunks([4, 1, 3]).await;
    again.close().await;
    again.receipt().await;
    world.assert_delivered("a", &content);
}

#[tokio::test]
async fn slices_may_come_compressed_or_as_zeros() {
    let (world, content) = (World::new(), [vec![7; CHUNK], vec![0; CHUNK]].concat());
    let mut job = open_job(&world, &content).await;
    let packed = zstd::bulk::compress(&content[..CHUNK], 1).unwrap();
    job.send_slice((Slice { encoding: Encoding::Zstd, length: packed.len() as u32, ..job.slices(0)[0].0 }, packed))
        .await;
    job.send_slice((Slice { encoding: Encoding::Zeros, length: 0, ..job.slices(1)[0].0 }, Vec::new())).await;
    job.close().await;
    job.receipt().await;
    world.assert_delivered("a", &content);
}

#[tokio::test]
async fn a_file_that_changes_at_the_receiver_after_it_was_compared_is_not_called_unchanged() {
    let (world, queue) = (World::new(), QueueId::generate());
    write(world.target("a"), "the same");
    let mut job = Peer::connect(&world, "oslo").await.job(&[("a", b"the same")]).await;
    job.offer.sequence = Some(Sequence { queue, number: 2 });
    job.open().await;
    job.close().await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    write(world.target("a"), "not same");
    job.say(Message::Head).await;
    match job.hear().await {
        Message::Refuse(refusal) => assert!(refusal.retry),
        // On a busy machine the comparison comes after the change.
        Message::Receipt(receipt) => {
            assert!(!receipt.verify(job.peer.connection.peer()).unwrap().outcomes[0].is_delivered())
        }
        other => panic!("{other:?}"),
    }
}
