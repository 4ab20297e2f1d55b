//! A thousand partners, driven from this process, each send a file at once to one real receiver on loopback.
//!
//! Run it with `cargo bench --bench partners`. The ledgers and the target are under `TMPDIR`.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_ledger::Partner;
use eoj_sender::{Config, Request, Sender};
use futures_util::future::try_join_all;

const PARTNERS: usize = 1000;
const FILE_MIB: usize = 4;

type Fallible<T> = Result<T, Box<dyn Error>>;

fn main() -> Fallible<()> {
    eoj_disk::system::raise_open_file_limit();
    let temp = tempfile::tempdir()?;
    let (file, target) = (temp.path().join("file"), temp.path().join("target"));
    let content: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(FILE_MIB << 20).collect();
    std::fs::write(&file, &content)?;

    let hq = State::open(&temp.path().join("hq"))?;
    let address = std::net::UdpSocket::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut partners = Vec::new();
    for number in 0..PARTNERS {
        let name = format!("branch{number}");
        let state = State::open(&temp.path().join(&name))?;
        trust(&hq, &Partner { name: name.parse()?, key: state.key().public(), addresses: Vec::new(), accepts: true })?;
        let addresses = vec![address.parse()?];
        trust(&state, &Partner { name: "hq".parse()?, key: hq.key().public(), addresses, accepts: false })?;
        partners.push(state);
    }

    let mut receive = Command::new(env!("CARGO_BIN_EXE_eoj"));
    receive.args(["receive", "--json", "--listen", &address, "--state"]).arg(&hq.folder).arg(&target);
    let mut receiver = receive.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(receiver.stdout.take().ok_or("it has no output")?).lines();
    lines.next().ok_or("the receiver did not start")??;
    std::thread::spawn(move || lines.count());

    let sends = try_join_all(partners.into_iter().map(|state| send(state, &file)));
    let times = tokio::runtime::Runtime::new()?.block_on(sends);
    let status = std::fs::read_to_string(format!("/proc/{}/status", receiver.id()))?;
    receiver.kill()?;
    receiver.wait()?;

    let mut times = times?;
    times.sort();
    for number in 0..PARTNERS {
        if std::fs::read(target.join(format!("branch{number}/file")))? != content {
            return Err(format!("the file of branch{number} differs").into());
        }
    }
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    let [fastest, median, slowest] = [0, PARTNERS / 2, PARTNERS - 1].map(|rank| times[rank]);
    println!(
        "{PARTNERS} partners of {FILE_MIB} MiB: fastest {fastest:.1?}, median {median:.1?}, slowest {slowest:.1?}; \
         the receiver's peak is {peak}"
    );
    Ok(())
}

fn trust(state: &State, partner: &Partner) -> Fallible<()> {
    Ok(state.ledger.commit(|tables| tables.partners().trust(partner))??)
}

async fn send(state: State, file: &Path) -> Fallible<Duration> {
    let mut config = Config::new(&state.folder);
    config.threads = Some(NonZeroUsize::MIN);
    let (sender, request) = (Sender::with_state(state, config, |_| {})?, Request::new([file], "hq"));
    let began = Instant::now();
    tokio::spawn(async move { sender.send(request, std::future::pending()).await }).await??;
    Ok(began.elapsed())
}
