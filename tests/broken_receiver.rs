//! A receiver that breaks the rules. The sender gives up, says why, and keeps its source.

use eoj_agent::State;
use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::delta::{PieceSize, Signature};
use eoj_protocol::signed::{Outcome, Receipt, Signed};
use eoj_protocol::types::{Hash, JobId, KeyPair, LedgerId, Timestamp};
use eoj_protocol::wire::*;
use eoj_transport::{Connection, ControlReceiver, ControlSender, Listener};

use crate::harness::*;

/// The receiver's end of one attempt at a job of two chunks.
struct Attempt {
    key: KeyPair,
    sender: ControlSender,
    receiver: ControlReceiver,
    connection: Connection,
}

impl Attempt {
    async fn accept(world: &World, listener: &Listener) -> Self {
        // On a slow host the sender also tries TCP, and drops the handshake that loses.
        let connection = loop {
            if let Ok(connection) = listener.accept(transport()).await.unwrap().finish(|| {}).await {
                break connection.unwrap();
            }
        };
        let (mut greeting, _) = connection.accept_control().await.unwrap();
        let (ledger, your_name) = (LedgerId([1; 16]), "oslo".parse().unwrap());
        let welcome = Welcome {
            node: None,
            is_crowded: false,
            capabilities: Capabilities(0),
            ledger,
            your_name,
            socket_buffer: 0,
        };
        greeting.send(&Message::Welcome(welcome)).await.unwrap();
        // Room for every batch of the test, none of which is read.
        connection.admit();
        connection.allow_jobs(8);
        connection.allow_batches(1000);
        let (sender, mut receiver) = connection.accept_control().await.unwrap();
        assert!(matches!(receiver.receive().await, Ok(Message::Offer(_))));
        let key = KeyPair::clone(&State::open(&world.path("hq")).unwrap().key());
        Self { key, sender, receiver, connection }
    }

    /// `false` once the sender has left.
    async fn say(&mut self, message: Message) -> bool {
        self.sender.send(&message).await.is_ok()
    }

    /// Accepts the job, and returns the receipt that would be true of its manifest.
    async fn until_manifest(&mut self) -> Receipt {
        self.say(Message::Accept(Accept { attempt: AttemptId(1), have: ChunkSet::default(), refused: vec![] })).await;
        loop {
            if let Message::EndOfJob(EndOfJob { manifest, .. }) = self.receiver.receive().await.unwrap() {
                let (job, outcomes) = (manifest.verify(self.connection.peer()).unwrap().job, vec![Outcome::Published]);
                return Receipt {
                    job,
                    manifest: manifest.digest(),
                    published: Timestamp::default(),
                    outcomes,
                    copies: [].into(),
                };
            }
        }
    }
}

/// Runs a send that would remove its source, against a receiver that does as `script` says on each attempt.
async fn send_to(script: impl AsyncFn(&mut Attempt)) -> (Ended, bool) {
    let world = World::paired();
    world.make("a", 128 * KIB);
    let mut listener = Listener::new(&State::open(&world.path("hq")).unwrap().key());
    listener.bind(world.address, transport()).unwrap();
    let mut send = world.start_send(&[
        "a",
        "hq:",
        "--remove-source-files",
        "--chunk-size=64KiB",
        "--retry-for=1s",
        "--on-conflict=overwrite",
    ]);
    let serve = async {
        let mut attempts = Vec::new();
        loop {
            attempts.push(Attempt::accept(&world, &listener).await);
            script(attempts.last_mut().unwrap()).await;
        }
    };
    tokio::select! {
        ended = tokio::task::spawn_blocking(move || send.wait()) => (ended.unwrap(), world.source("a").exists()),
        never = serve => never,
    }
}

async fn assert_gives_up(code: i32, words: &str, script: impl AsyncFn(&mut Attempt)) {
    let (ended, has_source) = send_to(script).await;
    assert_eq!((ended.failure(code, &[words]).summary("files"), has_source), (0, true));
}

#[tokio::test]
async fn only_a_true_receipt_removes_the_source() {
    let (ended, has_source) = send_to(async |attempt| {
        let receipt = attempt.until_manifest().await;
        attempt.say(Message::Receipt(Signed::new(&receipt, &attempt.key))).await;
    })
    .await;
    assert_eq!((ended.success().summary("files"), has_source), (1, false));

    type Lie = fn(&mut Receipt, &mut KeyPair);
    let lies: [(Lie, &str); 6] = [
        (|_, key| *key = KeyPair::generate(), "receipt is false: the signature"),
        (|receipt, _| receipt.job = JobId([1; 16]), "for another manifest"),
        (|receipt, _| receipt.manifest = Hash::default(), "for another manifest"),
        (|receipt, _| receipt.outcomes.push(Outcome::Published), "for another manifest"),
        (|receipt, _| receipt.outcomes[0] = Outcome::Renamed(b"../a".to_vec().into()), "receipt is false"),
        (|receipt, _| receipt.outcomes[0] = Outcome::Withdrawn, "leaves it out"),
    ];
    for (lie, words) in lies {
        assert_gives_up(1, words, async |attempt| {
            let mut receipt = attempt.until_manifest().await;
            lie(&mut receipt, &mut attempt.key);
            attempt.say(Message::Receipt(Signed::new(&receipt, &attempt.key))).await;
        })
        .await;
    }
    assert_gives_up(1, "before it had the manifest", async |attempt| {
        let (job, manifest, published) = (JobId([1; 16]), Hash::default(), Timestamp::default());
        let receipt = Receipt { job, manifest, published, outcomes: vec![Outcome::Unchanged], copies: [].into() };
        attempt.say(Message::Receipt(Signed::new(&receipt, &attempt.key))).await;
    })
    .await;
}

#[tokio::test]
async fn requests_without_end_or_for_what_is_not_there() {
    for (chunks, reason, batches, words) in [
        (0..1, MissingReason::Absent, u64::MAX, "without end"),
        (0..1, MissingReason::Corrupt, 0, "without end"),
        // These two ask for nothing that the sender would send.
        (0..1, MissingReason::Absent, 0, "without end"),
        (0..0, MissingReason::Absent, u64::MAX, "without end"),
        (0..3, MissingReason::Absent, u64::MAX, "does not have"),
    ] {
        assert_gives_up(1, words, async |attempt| {
            attempt.until_manifest().await;
            let missing = Missing { chunks: chunks.clone().into(), reason, have: 0, total: 2, batches };
            while attempt.say(Message::Missing(missing.clone())).await {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_receiver_that_takes_the_same_chunks_again_and_again_is_making_no_progress() {
    assert_gives_up(75, "gave up", async |attempt| {
        attempt.until_manifest().await;
        attempt.say(Message::Durable(Durable { chunks: (0..1).into() })).await;
        attempt.say(Message::Refuse(Refusal::retryable(RefusalCode::STORAGE, "once more"))).await;
    })
    .await;
}

#[tokio::test]
async fn answers_that_are_malformed_or_out_of_turn() {
    let accept = |held: std::ops::Range<u32>, refused| Accept { attempt: AttemptId(1), have: held.into(), refused };
    let refusal = Refusal::permanent(RefusalCode::POLICY, "no\n\x1b[2J");
    for (bytes, words) in [
        (Message::Accept(accept(0..3, vec![])).to_bytes(Version::LATEST).unwrap(), "does not have"),
        (Message::Accept(accept(0..0, vec![(1, refusal.clone())])).to_bytes(Version::LATEST).unwrap(), "does not have"),
        (Message::Head.to_bytes(Version::LATEST).unwrap(), "out of turn"),
        (vec![0x24, 0xff, 0xff, 0xff, 0xff].into(), "over its limit"),
        (vec![0x20, 1, 0, 0, 0, 0].into(), "malformed Accept"),
        (Message::Refuse(refusal).to_bytes(Version::LATEST).unwrap(), r"no\n\u{1b}[2J"),
    ] {
        assert_gives_up(1, words, async |attempt| attempt.sender.send_bytes(bytes.clone()).await.unwrap()).await;
    }
}

#[tokio::test]
async fn a_job_that_is_accepted_late_does_not_wait_for_all_of_the_next_one() {
    let world = World::paired();
    // With their folder, these fill a job.
    for number in 0..999 {
        write(world.source(format!("tree/{number}")), "small");
    }
    let large = world.make("z", 64 * MIB).len();
    let mut listener = Listener::new(&State::open(&world.path("hq")).unwrap().key());
    listener.bind(world.address, transport()).unwrap();
    let _send = world.start_send(&["tree", "z", "hq:", "--bwlimit=5MB/s"]);
    let mut first = Attempt::accept(&world, &listener).await;
    let connection = first.connection.clone();
    let (mut second, mut offered) = connection.accept_control().await.unwrap();
    assert!(matches!(offered.receive().await, Ok(Message::Offer(offer)) if offer.entries.len() == 1));

    let accept = |id| Message::Accept(Accept { attempt: AttemptId(id), have: ChunkSet::default(), refused: vec![] });
    let next_batch = async || {
        let (buffer, length) = connection.accept_batch().await.unwrap().read(|| {}).await.unwrap();
        (Batch::parse(&buffer[..length], Version::LATEST).unwrap().into_parts().0.attempt, length)
    };
    second.send(&accept(2)).await.unwrap();
    assert_eq!(next_batch().await.0, AttemptId(2));
    first.say(accept(1)).await;
    let mut ahead = 0;
    while let (AttemptId(2), length) = next_batch().await {
        ahead += length;
        assert!(ahead < large / 2, "the later job kept the link");
    }
}

/// The signatures of a file of these bytes.
fn signatures_of(file: &[u8]) -> Vec<Signature> {
    let piece_size = PieceSize::for_file(file.len() as u64, 0);
    let pieces = piece_size.cut(0..file.len() as u64, file.len() as u64, |offset, buffer| {
        buffer.copy_from_slice(&file[offset as usize..][..buffer.len()]);
        Ok::<_, ()>(())
    });
    Signature::all_of(0, piece_size, &pieces.unwrap()).collect()
}

#[tokio::test]
async fn signatures_that_lie_cost_one_more_sending_and_those_without_end_are_refused() {
    // Each test's first random bytes are the same.
    let signatures = signatures_of(&std::thread::spawn(|| random(128 * KIB)).join().unwrap());
    let (ended, _) = send_to(async |attempt| {
        let receipt = attempt.until_manifest().await;
        attempt.say(Message::Signature(signatures[0].clone())).await;
        let mut batches = 1;
        for _ in 0..2 {
            let missing = Missing { chunks: (0..2).into(), reason: MissingReason::Absent, have: 0, total: 2, batches };
            attempt.say(Message::Missing(missing)).await;
            let Ok(Message::Sent(sent)) = attempt.receiver.receive().await else { panic!() };
            batches = sent.batches;
        }
        attempt.say(Message::Receipt(Signed::new(&receipt, &attempt.key))).await;
    })
    .await;
    assert_eq!(ended.success().summary("bytes_sent") / KIB, 2 * 128);

    assert_gives_up(1, "its signatures have over", async |attempt| {
        attempt.until_manifest().await;
        for _ in 0..2000 {
            attempt.say(Message::Signature(signatures[0].clone())).await;
        }
    })
    .await;
}
