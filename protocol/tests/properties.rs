//! Seeded property tests of the chunk arithmetic, the hash tree and the codec.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::collections::BTreeSet;

use eoj_protocol::chunk::{ChunkSet, ChunkSize, Layout, file_hash};
use eoj_protocol::limits::{MAX_BATCH_DATA, MAX_FILE, MAX_JOB_CHUNKS};
use eoj_protocol::types::{Hash, JobId, LinkTarget, Metadata, QueueId, RelativePath, Timestamp};
use eoj_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn chunk_size(most: u8) -> impl Strategy<Value = ChunkSize> {
    (16..=most).prop_map(|exponent| ChunkSize::try_from(exponent).unwrap())
}

/// Mostly at or beside a multiple of a power of two, where the faults are.
fn size(most_exponent: u32) -> impl Strategy<Value = u64> {
    (0..=most_exponent, 0..6u64, -2..=2i64)
        .prop_map(|(exponent, times, off)| (times << exponent).saturating_add_signed(off))
}

fn path() -> impl Strategy<Value = RelativePath> {
    vec(vec(1..=255u8, 1..20), 1..4).prop_filter_map("not a path", |names| RelativePath::new(names.join(&b'/')).ok())
}

fn offer() -> impl Strategy<Value = Offer> {
    let kind = prop_oneof![
        any::<(u64, u64)>().prop_map(|(size, stored)| EntryKind::File { size, stored }),
        Just(EntryKind::Stream),
        Just(EntryKind::Folder),
        path().prop_map(|path| EntryKind::Link(LinkTarget::new(path.as_bytes()).unwrap())),
    ];
    let entry = (path(), kind, any::<(u16, i64, u32, Option<u64>)>()).prop_map(
        |(path, kind, (mode, seconds, nanos, inode))| {
            let modified = Timestamp::new(seconds, nanos);
            Entry {
                path,
                kind,
                mode,
                modified,
                source: inode.map(|inode| SourceId { inode, changed: modified }),
                is_in_tree: false,
                archive: None,
                old_path: None,
            }
        },
    );
    (any::<([u8; 16], Option<u32>, bool, String)>(), path(), chunk_size(24), vec(entry, 0..8)).prop_map(
        |((id, number, flag, value), folder, chunk_size, entries)| Offer {
            job: JobId(id),
            sequence: number.map(|number| Sequence { queue: QueueId(id), number }),
            is_head: flag,
            folder,
            chunk_size,
            on_conflict: OnConflict::Rename,
            all_or_none: !flag,
            hints: Default::default(),
            meta: Metadata::new(vec![("key".into(), value)]).unwrap(),
            entries,
        },
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn slice_hashes_merge_into_the_hash_of_the_file(chunk_size in chunk_size(21), size in size(20), seed: u64) {
        let mut content = vec![0; size as usize];
        fastrand::Rng::with_seed(seed).fill(&mut content);
        let mut hashes = Vec::new();
        for chunk in Layout::new(chunk_size, vec![size]).unwrap().chunks(0..u32::MAX) {
            let hash = |extent: eoj_protocol::chunk::Extent| extent.hash(&content[extent.offset() as usize..extent.end() as usize]);
            hashes.push(chunk.extent.merge(&chunk.extent.slices().map(hash).collect::<Vec<_>>()));
            prop_assert_eq!(hashes.last(), Some(&hash(chunk.extent)));
        }
        prop_assert_eq!(file_hash(&hashes), Hash(blake3::hash(&content).into()));
    }

    #[test]
    fn chunks_and_slices_cover_every_file_exactly(chunk_size in chunk_size(24), sizes in vec(size(24), 0..8)) {
        let layout = Layout::new(chunk_size, sizes.clone()).unwrap();
        for (entry, &size) in sizes.iter().enumerate() {
            let mut end = 0;
            for chunk in layout.chunks(layout.chunks_of(entry)) {
                prop_assert_eq!((chunk.entry, chunk.extent.offset() % chunk_size.bytes()), (entry, 0));
                prop_assert_eq!(chunk.extent.slice(chunk.extent.slice_count()), None);
                for slice in chunk.extent.slices() {
                    prop_assert!(slice.offset() == end && (1..=MAX_BATCH_DATA).contains(&slice.size()));
                    prop_assert_eq!(slice.is_whole_file(), slice.size() as u64 == size);
                    end = slice.end();
                }
            }
            prop_assert_eq!(end, size);
        }
        prop_assert_eq!(layout.chunk(layout.chunk_count()), None);
    }

    #[test]
    fn every_file_within_the_limit_has_a_layout(size in size(44), wanted in prop::option::of(chunk_size(24))) {
        let layout = ChunkSize::for_file(size, wanted).and_then(|chunk_size| Layout::new(chunk_size, vec![size]));
        prop_assert_eq!(layout.is_ok_and(|layout| layout.chunk_count() <= MAX_JOB_CHUNKS), size <= MAX_FILE);
    }

    #[test]
    fn a_set_of_chunks_is_a_set(numbers in vec(0..200u32, 0..150)) {
        let (set, plain): (ChunkSet, BTreeSet<_>) = (numbers.iter().copied().collect(), numbers.into_iter().collect());
        prop_assert!(set.iter().eq(plain.iter().copied()) && set.len() as usize == plain.len());
        prop_assert_eq!(decode(&encode(&set)), Ok(set));
    }

    #[test]
    fn an_offer_survives_the_wire_and_fields_that_a_later_version_adds(offer in offer(), later in vec(any::<u8>(), 0..8)) {
        let bytes = encode(&offer);
        prop_assert_eq!(decode::<Offer>(&[&bytes[..], &later].concat()), Ok(offer));
        prop_assert!((0..bytes.len()).all(|length| decode::<Offer>(&bytes[..length]).is_err()));
    }

    #[test]
    fn an_offer_with_a_layout_has_no_more_chunks_than_the_limit(offer in offer()) {
        let chunks: u128 = offer.entries.iter().map(|entry| u128::from(offer.chunk_size.chunks_in(entry.size()))).sum();
        prop_assert!(offer.layout().is_err() || chunks <= MAX_JOB_CHUNKS.into());
    }
}
