use eoj_sender::{Bottleneck, Summary};
use serde_json::{Value, json};

use super::text::{count, size};

pub fn dry_run_text(summary: &Summary) -> String {
    let up_to_date =
        if summary.up_to_date > 0 { format!("; {} up to date", summary.up_to_date) } else { String::new() };
    let deleted = if summary.deleted > 0 { format!(", and delete {}", summary.deleted) } else { String::new() };
    format!("would offer {}{deleted}{up_to_date}; nothing was sent", things(summary))
}

pub fn check_text(summary: &Summary, differences: u64) -> String {
    format!("found {}; {} the same", count(differences, "difference"), summary.up_to_date)
}

pub fn text(summary: &Summary) -> String {
    let seconds = summary.elapsed.as_secs_f64();
    let megabits_per_second = summary.bytes_sent as f64 * 8e-6 / seconds.max(1e-3);
    let over = summary.transport.map(|transport| format!(" over {transport}")).unwrap_or_default();
    let mut text = format!(
        "delivered {} in {seconds:.1}s; sent {} at {megabits_per_second:.1} Mbit/s{over}",
        things(summary),
        size(summary.bytes_sent)
    );
    for (number, what) in [
        (summary.chunks_resent, format!("{} resent", count(summary.chunks_resent, "chunk"))),
        (summary.unchanged, format!("{} there already", summary.unchanged)),
        (summary.up_to_date, format!("{} up to date", summary.up_to_date)),
        (summary.deleted, format!("{} deleted", summary.deleted)),
        (summary.skipped, format!("{} skipped", summary.skipped)),
        (summary.failed, format!("{} failed", summary.failed)),
    ] {
        if number > 0 {
            text += &format!("; {what}");
        }
    }
    summary.bottleneck.iter().fold(text, |text, &bottleneck| format!("{text}\nlimited by {}", describe(bottleneck).1))
}

/// Its name in JSON, and in words with what would help.
pub(super) fn describe(bottleneck: Bottleneck) -> (&'static str, &'static str) {
    match bottleneck {
        Bottleneck::Link => ("link", "the link"),
        Bottleneck::Source => ("source", "reading the source; on network storage, more --threads may help"),
        Bottleneck::Cpu => ("cpu", "the CPU; with cores to spare at both ends, more --connections may help"),
        Bottleneck::BandwidthLimit => ("bwlimit", "--bwlimit"),
        Bottleneck::Memory => ("memory", "--memory; more would keep more in flight"),
        Bottleneck::Streams => ("streams", "--streams; leave it out to fill the link"),
        Bottleneck::ReceiverDisk => {
            ("receiver_disk", "the receiver's disk; on network storage, more --threads there may help")
        }
        Bottleneck::ReceiverBandwidthLimit => ("receiver_bwlimit", "the receiver's --bwlimit"),
        Bottleneck::ReceiverMemory => ("receiver_memory", "the receiver's --memory; more would keep more in flight"),
        Bottleneck::ReceiverSocketBuffer => (
            "socket_buffers",
            "the receiver's socket buffers; run `sysctl -w net.core.rmem_max=8388608` there, and restart it",
        ),
        _ => ("other", "something else"),
    }
}

fn things(summary: &Summary) -> String {
    let others = [(summary.folders, "folder"), (summary.links, "link")].into_iter().filter(|(number, _)| *number > 0);
    others.fold(format!("{} ({})", count(summary.files, "file"), size(summary.bytes)), |text, (number, thing)| {
        format!("{text}, {}", count(number, thing))
    })
}

pub fn event(summary: &Summary, is_dry_run: bool) -> Value {
    json!({
        "event": "summary",
        "files": summary.files,
        "folders": summary.folders,
        "links": summary.links,
        "unchanged": summary.unchanged,
        "bytes": summary.bytes,
        "bytes_sent": summary.bytes_sent,
        "bytes_sent_over_tcp": summary.bytes_sent_over_tcp,
        "bytes_sent_over_ssh": summary.bytes_sent_over_ssh,
        "transport": summary.transport,
        "chunks": summary.chunks,
        "chunks_resent": summary.chunks_resent,
        "seconds": summary.elapsed.as_millis() as f64 / 1000.0,
        "up_to_date": summary.up_to_date,
        "deleted": summary.deleted,
        "skipped": summary.skipped,
        "failed": summary.failed,
        "limited_by": summary.bottleneck.map(|bottleneck| describe(bottleneck).0),
        "dry_run": is_dry_run,
    })
}
