//! Pins the bytes of every message, as `docs/protocol.md` gives them. A change here breaks released peers.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod fuzz;
mod lines;

use data_encoding::HEXLOWER;
use eoj_protocol::chunk::{ChunkSet, ChunkSize};
use eoj_protocol::delta::{PieceSize, Samples, Signature};
use eoj_protocol::invite::Invite;
use eoj_protocol::signed::{Content, Manifest, Outcome, Receipt, Signed, Statement};
use eoj_protocol::types::InviteSecret;
use eoj_protocol::types::*;
use eoj_protocol::wire::*;

/// Hex, in which `ab*4` is that byte four times and `'text` is ASCII.
fn bytes(notation: &str) -> Vec<u8> {
    let word = |word: &str| match (word.strip_prefix('\''), word.split_once('*')) {
        (Some(text), _) => text.as_bytes().to_vec(),
        (_, Some((byte, times))) => bytes(byte).repeat(times.parse().unwrap()),
        _ => HEXLOWER.decode(word.as_bytes()).unwrap(),
    };
    notation.split_whitespace().flat_map(word).collect()
}

fn parse(frame: &[u8]) -> Result<Option<Message>, Invalid> {
    let (&header, body) = frame.split_first_chunk().ok_or_else(|| Invalid::new("no header"))?;
    Frame { header: FrameHeader::parse(header)?, body }.message(Version::LATEST)
}

fn key() -> KeyPair {
    KeyPair::from_seed([1; 32])
}

fn offer() -> Offer {
    let entry = |name: &str, kind, source| Entry {
        path: RelativePath::new(name).unwrap(),
        kind,
        mode: 0o644,
        modified: Timestamp::new(-2, 3),
        source,
        is_in_tree: false,
        archive: None,
        old_path: None,
    };
    Offer {
        job: JobId([0xaa; 16]),
        sequence: Some(Sequence { queue: QueueId([0xbb; 16]), number: 7 }),
        is_head: true,
        folder: RelativePath::new("in").unwrap(),
        chunk_size: ChunkSize::DEFAULT,
        on_conflict: OnConflict::Rename,
        all_or_none: false,
        hints: Default::default(),
        meta: Metadata::new(vec![("k".into(), "v".into())]).unwrap(),
        entries: vec![
            entry(
                "a",
                EntryKind::File { size: 5 << 30, stored: 70_000 },
                Some(SourceId { inode: 9, changed: Timestamp::new(1, 0) }),
            ),
            entry("b", EntryKind::Stream, None),
            entry("c", EntryKind::Folder, None),
            entry("d", EntryKind::Link(LinkTarget::new("a").unwrap()), None),
        ],
    }
}

fn manifest() -> Manifest {
    let file = Content::File { size: 300, hash: Hash([0xcc; 32]) };
    let contents = [file, Content::Withdrawn, Content::Folder, Content::Link(LinkTarget::new("a").unwrap())];
    Manifest::new(&offer(), PublicKey([1; 32]), PublicKey([2; 32]), contents.into_iter())
}

fn receipt() -> Receipt {
    let (renamed, refused) =
        (Outcome::Renamed(b"a-2".to_vec().into()), Outcome::Refused(Refusal::permanent(RefusalCode::CONFLICT, "no")));
    let outcomes = vec![Outcome::Published, renamed, Outcome::Unchanged, Outcome::Skipped, refused, Outcome::Withdrawn];
    Receipt {
        job: JobId([0xaa; 16]),
        manifest: Hash([0xdd; 32]),
        published: Timestamp::new(100, 0),
        outcomes,
        copies: [].into(),
    }
}

/// A zstd frame with one block, which holds one entry as it is.
const PACKED: &str = "28b52ffd 20 0c 610000  01 01 'c 02 fba401 03 03 00 00 00";

fn compare() -> Compare {
    Compare { folder: RelativePath::new("in").unwrap(), is_content_only: false, packed: bytes(PACKED).into() }
}

const MANIFEST: &str =
    "aa*16 01*32 02*32 01 bb*16 07 02 'in 01 01 'k 01 'v 04 01 'a 00 fb2c01 cc*32 01 'b 03 01 'c 01 01 'd 02 01 'a";
const RECEIPT: &str = "aa*16 dd*32 c8 00 06 00 01 03 'a-2 02 03 04 03 00 02 'no 05";
const MANIFEST_SIGNATURE: &str = "6aabaa53e77ea1059dd3d249b0fe2a6cd1cd002bd69229c3c6ed57a4c4faec89 \
    3abf973a9bf520689ff46753560d877158d30c378341cc86efc3a37c5d01270f";
const RECEIPT_SIGNATURE: &str = "5eae670cdafb80d6871bb1bb14f0902114985ffc765395a3ba0022de622b7727 \
    5f1c01c7a3e3b8b39aa14c38552724cca076a58e72b6aebb9510ec8945223306";

/// From the key of the seed 01*32 to that of 02*32, as OpenSSL signs it.
const NEW_KEY: &str = "8139770ea87d175f56a35466c34c7ecccb8d8a91b4ee37a25df60f5b8fc9b394 01 \
    8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c \
    40 74626aa80ab6663f2f21d31f3b1725c7751a1f896a12d774cdaf4fc6842d6f3d \
    ed3949d47a24ac823b7207a8c2e96665111ac9fc79db89c02b126ff06a1dbb00 \
    40 0c3940b6964ce454754f4b9e623686973c896533598c07490395cf0cf196e46f \
    498f08e545f365b2414c767e6a74160b33176f26b685900ad713724743040804";

/// Each with its kind and its body.
fn every_message() -> Vec<(Message, u8, String)> {
    [messages_of_jobs(), lines::messages_of_lines(), lines::messages_of_logins()].concat()
}

fn messages_of_jobs() -> Vec<(Message, u8, String)> {
    let chunks: ChunkSet = [0, 1, 2, 300].into_iter().collect();
    let ranges = "02 00 03 fb2c01 fb2d01";
    let join = Join { secret: InviteSecret([0xee; 16]), host_name: "oslo".parse().unwrap() };
    let welcome = Welcome {
        node: None,
        is_crowded: false,
        capabilities: Capabilities(0),
        ledger: LedgerId([0xff; 16]),
        your_name: "oslo".parse().unwrap(),
        socket_buffer: 1 << 22,
    };
    let keyring = Keyring::new(KeyPair::from_seed([1; 32])).with_new_key(KeyPair::from_seed([2; 32]), false);
    let full = Refusal::retryable(RefusalCode::NO_SPACE, "full");
    let entries = "04  01 'a 00 fd0000004001000000 fc70110100 fba401 03 03 01 09 02 00  01 'b 01 fba401 03 03 00 \
                   01 'c 02 fba401 03 03 00  01 'd 03 01 'a fba401 03 03 00";
    let end = EndOfJob { manifest: Signed::new(&manifest(), &key()), batches: 4 };
    let missing = Missing { chunks: chunks.clone(), reason: MissingReason::Corrupt, have: 1, total: 2, batches: 3 };
    vec![
        (
            Message::Hello(Hello { capabilities: Capabilities(5), join: Some(join), ..Hello::default() }),
            0x01,
            "05 01 ee*16 04 'oslo".into(),
        ),
        (Message::Welcome(welcome), 0x02, "00 ff*16 04 'oslo fc00004000".into()),
        (Message::NewKey(NewKey::of(&keyring).unwrap()), 0x03, NEW_KEY.into()),
        (Message::Offer(offer()), 0x10, format!("aa*16 01 bb*16 07 01 02 'in 14 02 00 01 01 'k 01 'v {entries}")),
        (
            Message::ChunkHashes(ChunkHashes { first: 4096, hashes: vec![Hash([0xcc; 32])] }),
            0x11,
            "fb0010 01 cc*32".into(),
        ),
        (Message::EndOfJob(end), 0x12, format!("9c {MANIFEST} 40 {MANIFEST_SIGNATURE} 04")),
        (Message::Sent(Sent { batches: 250 }), 0x13, "fa".into()),
        (Message::Head, 0x14, String::new()),
        (Message::Cancel(Cancel { keep_partials: true }), 0x15, "01".into()),
        (Message::SpeedTest(SpeedTest), 0x16, String::new()),
        (Message::Compare(compare()), 0x17, format!("02 'in 00 15 {PACKED}")),
        (
            Message::Survey(survey()),
            0x18,
            "02 'in 01 03  01 'a 00  00 01 1f4e961eb632c6e63468f15a70af6fa9  01 'b 02".into(),
        ),
        (
            Message::Accept(Accept { attempt: AttemptId(251), have: chunks.clone(), refused: vec![(6, full.clone())] }),
            0x20,
            format!("fbfb00 {ranges} 01 06 04 01 04 'full"),
        ),
        (Message::Refuse(full), 0x21, "04 01 04 'full".into()),
        (Message::Missing(missing), 0x22, format!("{ranges} 01 01 02 03")),
        (Message::Durable(Durable { chunks }), 0x23, ranges.into()),
        (Message::Receipt(Signed::new(&receipt(), &key())), 0x24, format!("42 {RECEIPT} 40 {RECEIPT_SIGNATURE}")),
        (Message::Cancelled, 0x25, String::new()),
        (Message::Backpressure(Backpressure { cause: BackpressureCause::DISK }), 0x26, "01".into()),
        (
            Message::Verdicts(Verdicts {
                verdicts: vec![Verdict::Same, Verdict::Absent, Verdict::Different, Verdict::Blocked],
                drops_owners: true,
            }),
            0x27,
            "04 00 01 02 03 01".into(),
        ),
        (Message::Signature(signature()), 0x28, "03 09 00 01 01 1f4e961eb632".into()),
        (Message::Findings(findings()), 0x29, "03 00 01 'a 00 01 09 02 00 ee*16  01 01 'b  02 01 'c  01".into()),
        (Message::Waiting(Waiting { reason: WaitReason::DURABLE }), 0x30, "04".into()),
    ]
}

#[test]
fn every_message_has_its_bytes() {
    for (message, kind, body) in every_message() {
        let frame = [&[kind][..], &(bytes(&body).len() as u32).to_le_bytes(), &bytes(&body)].concat();
        assert_eq!(
            HEXLOWER.encode(&message.to_bytes(Version::LATEST).unwrap()),
            HEXLOWER.encode(&frame),
            "{}",
            message.name()
        );
        match kind {
            0x03 | 0x16..=0x18 => assert!(message.to_bytes(Version::V1).is_err()),
            // No line or login is ever begun with version 1.
            0x40.. => {}
            _ => assert_eq!(message.to_bytes(Version::V1), Ok(frame.clone().into()), "{}", message.name()),
        }
        assert_eq!(parse(&frame), Ok(Some(message)));
    }
}

#[test]
fn the_entries_to_compare_are_packed_within_their_limits() {
    let folder = offer().entries[2].clone();
    assert_eq!(compare().questions(), Ok(vec![(folder.clone(), None)]));
    let unpacked = |entries: Vec<Entry>| {
        let compare = Compare::new(compare().folder, false, entries.into_iter().map(|entry| (entry, None)).collect());
        compare.unwrap().questions().map(|questions| questions.into_iter().map(|(entry, _)| entry).collect::<Vec<_>>())
    };
    assert_eq!(unpacked(offer().entries), Ok(offer().entries));
    assert!(unpacked(vec![folder.clone(); Compare::MOST_ENTRIES + 1]).is_err());
    let named = |name: &str| Entry { path: RelativePath::new(name).unwrap(), ..folder.clone() };
    assert!(unpacked(vec![named("")]).is_err());
    assert!(unpacked(vec![named(&["a"; 200].join("/")); Compare::MOST_ENTRIES]).is_err());
}

fn survey() -> Survey {
    let (path, mut digest) = (|name| RelativePath::new(name).unwrap(), NamesDigest::default());
    digest.add(b"a", Shape::FileOrLink);
    let queries = vec![(path("a"), Scope::Itself), (path(""), Scope::Names(digest)), (path("b"), Scope::Tree)];
    Survey { folder: path("in"), is_for_deletion: true, queries }
}

fn findings() -> Findings {
    let (path, version) = (|name| RelativePath::new(name).unwrap(), VersionTag([0xee; 16]));
    let present =
        Present { path: path("a"), shape: Shape::FileOrLink, size: Some(9), modified: Timestamp::new(1, 0), version };
    let findings = vec![Finding::Present(present), Finding::Occupied(path("b")), Finding::Unlisted(path("c"))];
    Findings { findings, is_last: true }
}

/// Of a file that holds `a`.
fn signature() -> Signature {
    let piece_size = PieceSize::for_file(1, 0);
    let pieces = piece_size
        .cut(0..1, 1, |_, buffer| {
            buffer.fill(b'a');
            Ok::<_, ()>(())
        })
        .unwrap();
    Signature::all_of(3, piece_size, &pieces).next().unwrap()
}

#[test]
fn what_a_sync_adds_to_an_offer_has_its_bytes_and_version_1_is_told_of_none() {
    let (path, xattr) =
        (|name| RelativePath::new(name).unwrap(), Xattr { name: b"n".to_vec().into(), value: b"v".to_vec().into() });
    let archived = Archived {
        owner: 1,
        group: 2,
        xattrs: vec![xattr],
        names: vec![(Account::Group(2), "g".into())],
        is_privileged: true,
    };
    let kinds = [
        EntryKind::HardLink { to: path("a"), size: 9 },
        EntryKind::Deletion { is_folder: true, version: VersionTag([0xee; 16]) },
    ];
    assert_eq!(encode(&kinds), bytes("04 01 'a 09  05 01 ee*16"));
    assert_eq!(encode(&[Content::HardLink(path("a")), Content::Deleted]), bytes("04 01 'a 05"));

    let mut offer = offer();
    let samples = Samples::take(0, 1 << 20, |_, sample| {
        sample.fill(0xcc);
        Ok::<_, ()>(())
    })
    .unwrap();
    offer.hints = Hints { skips_cache: true, samples: vec![samples], wants_delta: true };
    offer.entries[0].old_path = Some(path("z"));
    assert_eq!(offer.to_version(Version::V1), Ok(encode(&offer)));
    offer.entries[2].archive = Some(archived.into());
    let extensions = "03 12 04 00 00 01 01 02 01 01 'n 01 'v 01 01 02 01 'g 01 00  04 00  06 23 01 00 01 cc*32  08 00  0a 07 04 01 01 'z 00 00 00";
    assert_eq!(offer.to_latest(), [encode(&offer), bytes(extensions)].concat());
    assert_eq!(Offer::from_version(&offer.to_latest(), Version::V2), Ok(offer.clone()));
    assert!(offer.to_version(Version::V1).is_err());
}

fn offer_of_tree() -> Offer {
    let mut offer = offer();
    offer.entries[0].is_in_tree = true;
    offer.entries[3].is_in_tree = true;
    offer
}

#[test]
fn an_offer_says_which_entries_are_in_a_tree_only_to_version_2() {
    let (body, extended) = (encode(&offer()), offer_of_tree().to_latest());
    assert_eq!(extended, [body.clone(), bytes("02 01 09")].concat());
    assert_eq!(Offer::from_version(&extended, Version::V2), Ok(offer_of_tree()));
    assert_eq!(offer_of_tree().to_version(Version::V1), Ok(body.clone()));
    assert!(Offer::from_version(&[body, bytes("02 02 0900")].concat(), Version::V2).is_err());
}

#[test]
fn a_greeting_speaks_of_groups_only_to_version_2() {
    for (placement, tail) in
        [(Placement::Fixed, ""), (Placement::Free { redirects: 3 }, "02 02 01 03"), (Placement::Further, "02 01 02")]
    {
        let hello = Hello { placement, ..Hello::default() };
        assert_eq!(hello.to_latest(), bytes(&format!("00 00 {tail}")));
        assert_eq!(Hello::from_version(&hello.to_latest(), Version::V2), Ok(hello.clone()));
        assert_eq!(hello.to_version(Version::V1), Ok(bytes("00 00")));
    }
    let Message::Welcome(mut welcome) = every_message().remove(1).0 else { panic!("the second is no welcome") };
    welcome.node = Some(7);
    welcome.is_crowded = true;
    assert_eq!(welcome.to_latest(), [encode(&welcome), bytes("02 01 07  04 00")].concat());
    assert_eq!(Welcome::from_version(&welcome.to_latest(), Version::V2), Ok(welcome.clone()));
    assert_eq!(welcome.to_version(Version::V1), Ok(encode(&welcome)));
}

#[test]
fn every_message_skips_an_unknown_extension_unless_it_must_be_obeyed() {
    for (message, kind, body) in every_message() {
        let read = |tail: &str, version| {
            let body = bytes(&format!("{body} {tail}"));
            Frame { header: FrameHeader::parse([kind, 0, 0, 0, 0]).unwrap(), body: &body }.message(version)
        };
        assert_eq!(read("64 02 abcd", Version::V2), Ok(Some(message.clone())));
        assert!(read("65 02 abcd", Version::V2).unwrap_err().0.contains("needs extension 101"));
        assert_eq!(read("65 ff", Version::V1), Ok(Some(message)));
    }
}

#[test]
fn a_statement_with_an_extension_cannot_pass_for_one_of_version_1() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Later(Receipt, #[serde(skip)] u32);
    impl Extensible for Later {
        fn extensions(&self) -> Vec<Extension> {
            vec![Extension { tag: Tag(self.1), feature: "more", value: vec![1] }]
        }
    }
    impl Statement for Later {
        const LABEL: &'static str = Receipt::LABEL;
    }
    let as_read = |tag| decode::<Signed<Receipt>>(&encode(&Signed::new(&Later(receipt(), tag), &key()))).unwrap();
    assert_eq!(as_read(4).verify(key().public()), Ok(receipt()));
    assert_eq!(as_read(2).verify(key().public()), Ok(Receipt { copies: [0].into(), ..receipt() }));
    // Under version 1's label, its tail would mean nothing.
    assert!(as_read(3).verify(key().public()).unwrap_err().0.contains("needs extension 3"));
}

#[test]
fn no_kind_is_left_unpinned_and_unknown_kinds_follow_the_rule() {
    let mut pinned: Vec<_> = every_message().iter().map(|(_, kind, _)| *kind).collect();
    pinned.dedup();
    let known: Vec<_> = (0..0x80).filter(|&kind| FrameHeader::parse([kind, 0, 0, 0, 0]).is_ok()).collect();
    assert_eq!(known, pinned);
    assert_eq!(parse(&bytes("80 02000000 abcd")), Ok(None));
    assert!(parse(&bytes("01 01400000")).unwrap_err().0.contains("over its limit"));
}

#[test]
fn a_batch_has_its_bytes() {
    let slice = |encoding, length| Slice { chunk: 300, index: 2, hash: Hash([0xcc; 32]), encoding, length };
    let slices = vec![slice(Encoding::Raw, 2), slice(Encoding::Zstd, 1), slice(Encoding::Zeros, 0)];
    let index = BatchIndex { attempt: AttemptId(1), stream_length: Some(9), slices };
    let whole =
        bytes("76000000 03000000 01 01 09 03 fb2c01 02 cc*32 00 02 fb2c01 02 cc*32 01 01 fb2c01 02 cc*32 02 00 'abc");
    assert_eq!([index.to_header(Version::LATEST).unwrap(), b"abc".into()].concat(), whole);
    let batch = Batch::parse(&whole, Version::LATEST).unwrap();
    assert_eq!((&batch.index, batch.slices().map(|(_, sent)| sent).collect()), (&index, vec![&b"ab"[..], b"c", b""]));
}

#[test]
fn keys_and_invites_have_their_words() {
    let addresses = vec!["hq.example.com".parse().unwrap()];
    let invite = Invite {
        receiver: PublicKey([2; 32]),
        secret: InviteSecret([0xee; 16]),
        name: "hq".parse().unwrap(),
        addresses,
    };
    assert_eq!(encode(&invite), bytes("02*32 ee*16 02 'hq 01 13 'hq.example.com:4365"));
    assert_eq!(invite.to_string().parse(), Ok(invite.clone()));
    assert_eq!(
        invite.to_string(),
        "eojinvite1081040g2081040g2081040g2081040g2081040g2081040g2081etrnetrnetrnetrnetrnetrnes0j8e40h6q3h5pingobde1m6abj3dtmjkd1j6oqrv4iv"
    );
    assert_eq!(key().public().to_string(), "eoj1ha4e7nbk17opbvaircmjpeiteb56e2dv3ma146vjei403d0fdte741rj");
}

#[test]
fn a_signature_holds_for_its_own_bytes_signer_and_purpose() {
    let signed = encode(&Signed::new(&receipt(), &key()));
    let verify = |bytes: &[u8], signer| decode::<Signed<Receipt>>(bytes).and_then(|signed| signed.verify(signer));
    assert_eq!(verify(&signed, key().public()), Ok(receipt()));
    assert!(verify(&signed, KeyPair::from_seed([2; 32]).public()).is_err());
    assert!(decode::<Signed<Manifest>>(&signed).unwrap().verify(key().public()).unwrap_err().0.contains("signature"));
    for at in 0..signed.len() {
        let mut changed = signed.clone();
        changed[at] ^= 1;
        assert!(verify(&changed, key().public()).is_err(), "byte {at}");
    }
}
