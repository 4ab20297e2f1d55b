//! Feeds every decoder damaged copies of the examples. `EOJ_ROUNDS` makes the run longer, and `EOJ_SEED` another one.

use eoj_protocol::invite::Invite;
use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::InviteSecret;
use eoj_protocol::types::{Hash, PublicKey};
use eoj_protocol::wire::*;
use fastrand::Rng;

use super::{every_message, key, manifest, offer, offer_of_tree, parse, receipt};

/// Lengths and numbers at the edges of their encodings, and names with a meaning.
const TOKENS: [&[u8]; 12] = [
    &[0],
    &[0xfa],
    &[0xfb, 0xff, 0xff],
    &[0xfc, 0, 0, 0x10, 0],
    &[0xfc, 0xff, 0xff, 0xff, 0xff],
    &[0xfd, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xfd, 0, 0, 0, 0, 0, 0x10, 0, 0],
    &[0xfe],
    b"\x02..",
    b"\x04../a",
    b"/",
    b"\x0c.eoj-staging",
];

/// `read` says whether it took the input. What it takes is damaged further, which leads deeper than one change can.
fn fuzz(mut inputs: Vec<Vec<u8>>, read: impl Fn(&[u8]) -> bool) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (mut random, rounds) = (Rng::with_seed(setting("EOJ_SEED", 1)), setting("EOJ_ROUNDS", 20_000));
    assert!(inputs.iter().all(|input| read(input)));
    let (examples, mut taken) = (inputs.len(), 0);
    inputs.extend_from_within(..);
    for _ in 0..rounds {
        let from = random.usize(..inputs.len());
        let mut input = inputs[from].clone();
        (0..random.u8(1..4)).for_each(|_| damage(&mut input, &mut random));
        if read(&input) && input.len() < 4096 {
            (inputs[examples + from % examples], taken) = (input, taken + 1);
        }
    }
    assert!(0 < taken && taken < rounds, "{taken} of {rounds} were taken, so only one side was tried");
}

fn damage(input: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = (start + random.usize(..3)).min(input.len());
    let new = match random.u8(..6) {
        0 => return input.truncate(start),
        1 => Vec::new(),
        2 => input[random.usize(..=start)..start].into(),
        3 => random.choice(TOKENS).unwrap().into(),
        _ => input[start..end].iter().map(|byte| byte ^ (1 << random.u8(..8))).collect(),
    };
    input.splice(start..end, new);
}

#[test]
fn frames() {
    let messages = every_message().into_iter().map(|(message, ..)| message).chain([Message::Offer(offer_of_tree())]);
    fuzz(messages.map(|message| message.to_bytes(Version::LATEST).unwrap().into()).collect(), |bytes| {
        let Ok(Some(message)) = parse(bytes) else { return false };
        assert_eq!(parse(&message.to_bytes(Version::LATEST).unwrap()), Ok(Some(message)));
        true
    });
}

#[test]
fn offers_that_pass_their_checks_have_safe_paths_and_chunks() {
    let mut example = offer();
    example.entries.remove(1);
    fuzz(vec![encode(&example)], |bytes| {
        let Ok((layout, offer)) = decode::<Offer>(bytes).and_then(|offer| Ok((offer.layout()?, offer))) else {
            return false;
        };
        for entry in &offer.entries {
            let path = offer.folder.as_path().join(entry.path.as_path());
            assert!(path.components().all(|name| matches!(name, std::path::Component::Normal(_))), "{path:?}");
        }
        // The hash tree panics on a piece that is no subtree.
        let last = layout.chunk(layout.chunk_count().saturating_sub(1)).and_then(|chunk| chunk.extent.slices().last());
        last.filter(|extent| extent.size() < 4096).map(|extent| extent.hash(&vec![0; extent.size()]));
        true
    });
}

#[test]
fn batches() {
    let packed = zstd::bulk::compress(&[7; 1000], 1).unwrap();
    let slice = |encoding, length| Slice { chunk: 1, index: 0, hash: Hash::default(), encoding, length };
    let slices = vec![slice(Encoding::Zstd, packed.len() as u32), slice(Encoding::Zeros, 0)];
    let header =
        BatchIndex { attempt: AttemptId(1), stream_length: Some(9), slices }.to_header(Version::LATEST).unwrap();
    fuzz(vec![[header, packed].concat()], |bytes| {
        let decodes = |(slice, sent): (&Slice, &[u8])| {
            slice.encoding.decode(sent, 1000, &mut [0; 2000]).inspect(|bytes| assert_eq!(bytes.len(), 1000)).is_ok()
        };
        Batch::parse(bytes, Version::LATEST).is_ok_and(|batch| batch.slices().all(decodes))
    });
}

#[test]
fn invites() {
    let addresses = ["hq.example.com", "[::1]:9", "10.0.0.1:4365"].map(|text| text.parse().unwrap()).into();
    let invite =
        Invite { receiver: PublicKey([1; 32]), secret: InviteSecret([2; 16]), name: "hq".parse().unwrap(), addresses };
    // Under a fresh checksum, or none would get past that.
    fuzz(vec![encode(&invite)], |bytes| {
        let Ok(read) = text_encoding::encode("eojinvite1", bytes).parse::<Invite>() else { return false };
        assert_eq!(read.to_string().parse(), Ok(read));
        true
    });
    fuzz(vec![invite.to_string().into()], |text| {
        String::from_utf8_lossy(text).parse::<Invite>().inspect(|read| assert_eq!(*read, invite)).is_ok()
    });
}

#[test]
fn manifests_and_receipts() {
    fuzz(vec![encode(&manifest())], |bytes| {
        let Ok(read) = decode::<Manifest>(bytes) else { return false };
        if read.closes(&offer(), PublicKey([1; 32]), PublicKey([2; 32])).is_ok() {
            assert!(read.entries.iter().map(|entry| &entry.path).eq(offer().entries.iter().map(|entry| &entry.path)));
        }
        true
    });
    let path = eoj_protocol::types::RelativePath::new("in/a").unwrap();
    fuzz(vec![encode(&receipt())], |bytes| {
        let Ok(read) = decode::<Receipt>(bytes) else { return false };
        let mut paths = read.outcomes.iter().filter_map(|outcome| outcome.final_path(&path).ok());
        assert!(paths.all(|renamed| renamed.parent() == path.parent()));
        true
    });
    let signer = key().public();
    fuzz(vec![encode(&Signed::new(&receipt(), &key()))], |bytes| {
        let verified = decode::<Signed<Receipt>>(bytes).and_then(|signed| signed.verify(signer));
        verified.inspect(|read| assert_eq!(*read, receipt())).is_ok()
    });
}
