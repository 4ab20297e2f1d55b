//! `cargo bench`: hashing, the codec, and a whole transfer on loopback.

#![allow(clippy::unwrap_used, reason = "a benchmark that fails should stop")]

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use eoj_agent::State;
use eoj_ledger::Partner;
use eoj_protocol::chunk::{ChunkSize, Layout, file_hash};
use eoj_protocol::types::{JobId, Metadata, RelativePath, Timestamp};
use eoj_protocol::wire::{Entry, EntryKind, Offer, OnConflict, decode, encode};
use eoj_receiver::Receiver;
use eoj_sender::{Request, Sender};

fn random(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn hashing(criterion: &mut Criterion) {
    let content = random(16 << 20);
    let layout = Layout::new(ChunkSize::DEFAULT, vec![content.len() as u64]).unwrap();
    let hash_slice =
        |slice: eoj_protocol::chunk::Extent| slice.hash(&content[slice.offset() as usize..slice.end() as usize]);
    let hash_chunk = |chunk: eoj_protocol::chunk::Chunk| {
        chunk.extent.merge(&chunk.extent.slices().map(hash_slice).collect::<Vec<_>>())
    };
    let mut group = criterion.benchmark_group("hashing");
    group.throughput(Throughput::Bytes(content.len() as u64));
    group.bench_function("by slices", |bench| {
        bench.iter(|| file_hash(&layout.chunks(0..u32::MAX).map(hash_chunk).collect::<Vec<_>>()))
    });
    group.bench_function("plain BLAKE3", |bench| bench.iter(|| blake3::hash(black_box(&content))));
}

fn codec(criterion: &mut Criterion) {
    let entry = |n: u64| Entry {
        path: RelativePath::new(format!("photos/{:03}/{n}.jpg", n / 100)).unwrap(),
        kind: EntryKind::File { size: n << 10, stored: n << 10 },
        mode: 0o644,
        modified: Timestamp::new(1_800_000_000, 5),
        source: None,
        is_in_tree: false,
        archive: None,
        old_path: None,
    };
    let offer = Offer {
        job: JobId::generate(),
        sequence: None,
        is_head: true,
        folder: RelativePath::default(),
        chunk_size: ChunkSize::DEFAULT,
        on_conflict: OnConflict::Fail,
        all_or_none: false,
        hints: Default::default(),
        meta: Metadata::default(),
        entries: (0..1000).map(entry).collect(),
    };
    let bytes = encode(&offer);
    let mut group = criterion.benchmark_group("offer of 1000 files");
    group.bench_function("encode", |bench| bench.iter(|| encode(black_box(&offer))));
    group.bench_function("decode and check", |bench| {
        bench.iter(|| decode::<Offer>(black_box(&bytes)).unwrap().layout().unwrap())
    });
}

fn loopback(criterion: &mut Criterion) {
    const SIZE: usize = 256 << 20;
    // In memory, so that it measures eoj and not the disk.
    let temp = tempfile::tempdir_in("/dev/shm").unwrap();
    let (state, source, folder) = (temp.path().join("state"), temp.path().join("file"), temp.path().join("in"));
    std::fs::write(&source, random(SIZE)).unwrap();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut config = eoj_receiver::Config::new(&state, &folder);
    config.listen = Some((Ipv4Addr::LOCALHOST, 0).into());
    let receiver = runtime.block_on(Receiver::bind(config, |_| {})).unwrap();
    let host = State::open(&state).unwrap();
    let itself = Partner {
        name: "me".parse().unwrap(),
        key: host.key().public(),
        addresses: vec![receiver.address().into()],
        accepts: true,
    };
    host.ledger.commit(|tables| tables.partners().trust(&itself)).unwrap().unwrap();
    runtime.spawn(receiver.run(std::future::pending()));
    let sender = runtime.block_on(Sender::new(eoj_sender::Config::new(&state), |_| {})).unwrap();

    let send = |_| {
        let began = Instant::now();
        runtime.block_on(sender.send(Request::new([&source], "me"), std::future::pending())).unwrap();
        let elapsed = began.elapsed();
        std::fs::remove_file(folder.join("me/file")).unwrap();
        elapsed
    };
    let mut group = criterion.benchmark_group("loopback");
    group.sample_size(10).throughput(Throughput::Bytes(SIZE as u64));
    group.bench_function("256 MiB to a receipt", |bench| bench.iter_custom(|count| (0..count).map(send).sum()));
}

criterion_group!(benches, hashing, codec, loopback);
criterion_main!(benches);
