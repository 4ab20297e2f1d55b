//! Examples of the messages with which a receiver dials, and with which ssh logs in.

use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::*;
use eoj_protocol::wire::*;

use super::{bytes, key};

const PROOF: &str = "8a445c6a6978e6697bdc0c7ce5a262f43540c1dec845ec3af4392bf4c186c8bf \
    29fdf8c2fcf8eecacc4e59f1790bde049cbfd195f6b259089415b54e3f598401";

pub fn messages_of_lines() -> Vec<(Message, u8, String)> {
    let calls = [(Call::Standby, "00"), (Call::Request(CallId([0xaa; 16])), "01 aa*16")];
    let call_back = CallBack { ticket: Ticket([0xbb; 8]), transport: Transport::Tcp };
    let mut all = Vec::from_iter(calls.map(|(call, body)| (Message::Call(call), 0x40, body)));
    all.extend(requests().map(|(request, body)| (Message::FileRequest(request.into()), 0x41, body)));
    all.push((Message::CallBack(call_back), 0x42, "bb*8 01"));
    all.extend(notes().map(|(note, body)| (Message::Note(note), 0x43, body)));
    all.push((
        Message::ListPage(page()),
        0x44,
        "04  01 'a 00 09 07 02 03  01 'a 01 07 02 03  01 'a 02 01 'b 07 02 03  01 'a 03 07 02 03",
    ));
    all.push((
        Message::Finished(finished()),
        0x45,
        "01 02 02 'no  01 01 02 03 04 05 06 07 08 01 02 09 0a 0b 0c 0d 0e 01 06",
    ));
    all.into_iter().map(|(message, kind, body)| (message, kind, body.into())).collect()
}

pub fn messages_of_logins() -> Vec<(Message, u8, String)> {
    let (client, server) = challenges();
    let login = |ports, operation| {
        Message::Login(Login { challenge: client, host_name: "oslo".parse().unwrap(), ports, operation })
    };
    let send = Operation::Send {
        folder: b"~/in".to_vec().into(),
        run: Hash([0xcc; 32]),
        is_dry_run: true,
        keep_replaced_seconds: Some(9),
    };
    let pair = Operation::Pair { name: Some("a".parse().unwrap()) };
    let proof = KeyProof::new(&key(), server, client);
    let ready = Ready {
        challenge: client,
        proof: proof.clone(),
        address: Some([10, 0, 0, 1].into()),
        port: Some(4365),
        target: Hash([0xdd; 32]),
    };
    let refusal = FarFailure::new(FailureKind::NotTrusted, "no");
    let challenge = "02*32 ee*16";
    vec![
        (login(Some((0, 300)), send), 0x50, format!("{challenge} 04 'oslo 01 00 fb2c01 00 04 '~/in cc*32 01 01 09")),
        (login(None, Operation::Request), 0x50, format!("{challenge} 04 'oslo 00 01")),
        (login(None, pair), 0x50, format!("{challenge} 04 'oslo 00 02 01 01 'a")),
        (
            Message::LoginAnswer(LoginAnswer::Ready(ready.into())),
            0x51,
            format!("00 {challenge} 40 {PROOF} 01 00 0a000001 01 fb0d11 dd*32"),
        ),
        (Message::LoginAnswer(LoginAnswer::Invite("eoj".into())), 0x51, "01 03 'eoj".into()),
        (Message::LoginAnswer(LoginAnswer::Refused(refusal)), 0x51, "02 03 02 'no".into()),
        (Message::KeyProof(proof), 0x52, format!("40 {PROOF}")),
    ]
}

/// The client's and the server's.
fn challenges() -> (Challenge, Challenge) {
    (Challenge { key: PublicKey([2; 32]), nonce: [0xee; 16] }, Challenge { key: key().public(), nonce: [0xff; 16] })
}

fn requests() -> [(FileRequest, &'static str); 2] {
    let list = PathList { paths: vec![RelativePath::new("c").unwrap()], is_recursive: true };
    let selection = Selection { include: vec!["a".into()], exclude: vec!["b".into()], list: Some(list) };
    let sending = SendSettings {
        transport: Some(Transport::Ssh),
        congestion: CongestionChoice::Cubic,
        compress: Some(false),
        chunk_size: Some(ChunkSize::DEFAULT),
        connections: 3,
        streams: Some(4),
        retry_seconds: Some(5),
    };
    let get = Get {
        target: Hash([0xcc; 32]),
        on_conflict: OnConflict::Skip,
        meta: Metadata::default(),
        remove_sources: true,
        is_dry_run: false,
        is_sync: true,
        tree: TreeOptions {
            checksum: true,
            one_file_system: false,
            follows_links: true,
            is_check: false,
            archive: Some(ArchiveOptions { numeric_ids: false, is_privileged: true }),
            delete: Some(DeleteOptions { most: Some(7), force: false }),
        },
        sending,
    };
    let request = |selection, action| FileRequest { paths: vec![b"*.csv".to_vec().into()], selection, action };
    [
        (request(Selection::default(), RequestAction::List { is_recursive: true }), "01 05 '*.csv 00 00 00 00 01"),
        (
            request(selection, RequestAction::Get(get)),
            "01 05 '*.csv 01 01 'a 01 01 'b 01 01 01 'c 01  01 cc*32 03 00 01 00 01 \
             01 00 01 00 01 00 01 01 01 07 00  01 02 01 01 00 01 14 03 01 04 01 05",
        ),
    ]
}

fn notes() -> [(Note, &'static str); 13] {
    let (job, source, text) = (JobId([0xaa; 16]), || b"a".to_vec().into(), || "no".to_owned());
    [
        (Note::Progress { bytes: 9 }, "00 09"),
        (
            Note::Listed { source: source(), path: RelativePath::new("b").unwrap(), size: Some(9) },
            "01 01 'a 01 'b 01 09",
        ),
        (Note::Skipped { source: source() }, "02 01 'a"),
        (Note::Failed { source: source(), reason: text() }, "03 01 'a 02 'no"),
        (Note::Removed { source: source() }, "04 01 'a"),
        (Note::Pending { source: source(), reason: text() }, "05 01 'a 02 'no"),
        (Note::Retrying { reason: text() }, "06 02 'no"),
        (Note::Warning { message: text() }, "07 02 'no"),
        (
            Note::Accepted { job, source: source(), entries: 1, bytes: 2, chunks: 3, held: 4 },
            "08 aa*16 01 'a 01 02 03 04",
        ),
        (Note::Waiting { job }, "09 aa*16"),
        (Note::EndOfJob { job, chunks: 1 }, "0a aa*16 01"),
        (Note::Missing { job, have: 1, total: 2, resending: 3, corrupt: true }, "0b aa*16 01 02 03 01"),
        (
            Note::Differs {
                source: source(),
                path: RelativePath::new("b").unwrap(),
                size: None,
                change: Change::Update,
            },
            "0c 01 'a 01 'b 00 01",
        ),
    ]
}

fn page() -> ListPage {
    let entry =
        |kind| ListEntry { path: RelativePath::new("a").unwrap(), kind, mode: 7, modified: Timestamp::new(1, 3) };
    let kinds = [
        ListKind::File { size: 9 },
        ListKind::Folder,
        ListKind::Link { target: b"b".to_vec().into() },
        ListKind::Other,
    ];
    ListPage { entries: kinds.map(entry).into() }
}

fn finished() -> Finished {
    let totals = Totals {
        files: 1,
        folders: 2,
        links: 3,
        unchanged: 4,
        bytes: 5,
        bytes_sent: 6,
        bytes_sent_over_tcp: 7,
        bytes_sent_over_ssh: 8,
        transport: Some(Transport::Ssh),
        chunks: 9,
        chunks_resent: 10,
        skipped: 11,
        failed: 12,
        up_to_date: 13,
        deleted: 14,
        bottleneck: Some(6),
    };
    Finished { failure: Some(FarFailure::new(FailureKind::Temporary, "no")), totals: Some(totals) }
}

#[test]
fn a_proof_of_a_key_holds_for_its_own_login_and_signer() {
    let (client, server) = challenges();
    let proof = KeyProof::new(&key(), server, client);
    assert!(proof.is_from(server, client) && !proof.is_from(client, server));
    assert!(!proof.is_from(server, Challenge { nonce: [0; 16], ..client }));
    assert!(!proof.is_from(server, Challenge { key: PublicKey([3; 32]), ..client }));
    assert_eq!(encode(&proof), bytes(&format!("40 {PROOF}")));
}
