//! What each format version left on disk must open in every later one.
//!
//! A folder under `tests/samples` holds two hosts as a crash left them. Never change one: for a new
//! format, add the next with `cargo test --test binary make_a_sample -- --ignored`. Its keys guard nothing.

use std::fs;
use std::path::{Path, PathBuf};

use eoj_agent::State;
use eoj_disk::simulated::Fault;
use eoj_disk::{Access, Disk, Kind};
use eoj_protocol::types::JobId;
use eoj_protocol::wire::{EntryKind, Message, RefusalCode};

use super::rig::Rig;
use crate::harness::*;

const STAGING: &str = "/in/.eoj-staging";
/// A sealed job holds its source's full path, which must be the same on every host.
const SOURCE: &str = "/tmp/eoj-sample/sealed";

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples")
}

fn stream_content() -> Vec<u8> {
    b"a line of a stream\n".repeat(4000)
}

async fn job(world: &World, id: u8) -> PeerJob {
    let (name, content) = if id == 1 { ("done", b"done".into()) } else { ("stream", stream_content()) };
    let mut job = Peer::connect(world, "oslo").await.job(&[(name, &content)]).await;
    job.offer.job = JobId([id; 16]);
    if id != 1 {
        job.offer.entries[0].kind = EntryKind::Stream;
    }
    job
}

async fn send_sealed(rig: &Rig) -> Ended {
    rig.send(&[SOURCE, "hq:", "--retry-for=0s"]).await
}

fn copy_files(from: &Path, to: &Path, names: &[&str]) {
    names.iter().for_each(|name| write(to.join(name), fs::read(from.join(name)).unwrap()));
}

const STATE_FILES: [&str; 4] = ["hq/key", "hq/ledger.db", "oslo/key", "oslo/ledger.db"];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes a new sample into the source tree"]
async fn make_a_sample() {
    let mut rig = Rig::new();
    rig.start().await.unwrap();
    let mut done = job(&rig.world, 1).await;
    done.open().await;
    done.send_all().await;
    done.receipt().await;
    let mut stream = job(&rig.world, 2).await;
    stream.open().await;
    stream.send_chunks([0]).await;
    stream.checkpoint().await.unwrap();
    write(SOURCE, "sealed");
    rig.disk.plan(|_, call| (call.what == "rename").then_some(Fault::Halt));
    send_sealed(&rig).await.failure(75, &[]);
    rig.stop().await;
    let receipt = rig.world.run("hq", &["receipt", &done.offer.job.to_string()]).success().stdout;
    // The last handle to close moves SQLite's log into the ledger.
    drop(State::open(&rig.world.path("hq")));
    assert!(!rig.world.path("hq/ledger.db-wal").exists());
    fs::remove_dir_all(Path::new(SOURCE).parent().unwrap()).unwrap();

    let sample = samples().join((names_in(samples()).len() + 1).to_string());
    copy_files(&rig.world.path(""), &sample, &STATE_FILES);
    write(sample.join("receipt.json"), receipt);
    for (path, found) in rig.disk.snapshot().iter().filter(|(_, found)| found.kind == Kind::File) {
        if let Ok(path) = path.strip_prefix(STAGING) {
            write(sample.join("staging").join(path), &found.bytes);
        }
    }
}

/// `change` gets the name and the bytes of each staged file.
fn load(sample: &Path, change: impl Fn(&str, &mut Vec<u8>)) -> Rig {
    let rig = Rig::around(World::strangers());
    copy_files(sample, &rig.world.path(""), &STATE_FILES);
    rig.world.send_to(rig.world.address);
    load_folder(&rig, &sample.join("staging"), STAGING.as_ref(), &change);
    rig
}

fn load_folder(rig: &Rig, from: &Path, to: &Path, change: &dyn Fn(&str, &mut Vec<u8>)) {
    rig.disk.create(to).unwrap();
    for name in names_in(from) {
        if from.join(&name).is_dir() {
            load_folder(rig, &from.join(&name), &to.join(&name), change);
            continue;
        }
        let mut bytes = fs::read(from.join(&name)).unwrap();
        change(&name, &mut bytes);
        let file = rig.disk.open(to).unwrap().open_file(name.as_bytes(), Access::Create).unwrap();
        file.write(0, &bytes).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_sample_opens_with_its_partners_receipt_intent_sealed_job_and_partial() {
    assert!(!names_in(samples()).is_empty());
    for sample in names_in(samples()) {
        let mut rig = load(&samples().join(&sample), |_, _| {});
        write(rig.world.source("done"), "done");
        let receipt = samples().join(sample).join("receipt.json");
        rig.world.run("oslo", &["verify", receipt.to_str().unwrap(), "done", "--signed-by=hq"]).success();
        rig.start().await.unwrap();
        let sent = send_sealed(&rig).await.success();
        assert_eq!((sent.summary("files"), sent.summary("bytes_sent")), (1, 0));

        let mut done = job(&rig.world, 1).await;
        done.say(Message::Offer(done.offer.clone())).await;
        done.receipt().await;

        let mut stream = job(&rig.world, 2).await;
        assert_eq!(stream.open().await.have, (0..1).into());
        stream.send_chunks([1]).await;
        stream.close().await;
        stream.receipt().await;

        let disk = rig.disk.snapshot();
        let content = |name: &str| disk.get(&Path::new("/in/oslo").join(name)).map(|found| found.bytes.clone());
        assert_eq!(["sealed", "stream", "done"].map(content), [Some(b"sealed".into()), Some(stream_content()), None]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_resume_record_is_refused_and_left_alone() {
    let mut rig = load(&samples().join("1"), |name, bytes| {
        if name.ends_with(".record") {
            bytes[6] = 99;
            let checksum = blake3::hash(&bytes[..16]);
            bytes[16..32].copy_from_slice(&checksum.as_bytes()[..16]);
        }
    });
    rig.start().await.unwrap();
    let before = rig.disk.snapshot();
    let mut stream = job(&rig.world, 2).await;
    stream.say(Message::Offer(stream.offer.clone())).await;
    stream.refused(RefusalCode::STORAGE, "a newer eoj wrote its resume record (format 99); upgrade eoj").await;
    assert!(rig.disk.snapshot() == before);
}

#[test]
fn a_newer_ledger_is_refused_by_every_command() {
    let world = World::strangers();
    drop(State::open(&world.path("hq")).unwrap());
    let mut ledger = fs::read(world.path("hq/ledger.db")).unwrap();
    // SQLite keeps `user_version` here.
    ledger[60..64].copy_from_slice(&99u32.to_be_bytes());
    write(world.path("hq/ledger.db"), &ledger);
    for command in [&["id"][..], &["receive", "in", "--listen", "127.0.0.1:0"], &["send", "a", "oslo:"]] {
        world.run("hq", command).failure(2, &["a newer eoj wrote this ledger (format 99", "upgrade eoj"]);
    }
    assert!(fs::read(world.path("hq/ledger.db")).unwrap() == ledger);
}
