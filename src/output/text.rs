//! How times, sizes and counts are written.

use std::time::SystemTime;

use bytesize::ByteSize;
use indicatif::ProgressStyle;

pub fn bar_style(has_total: bool) -> ProgressStyle {
    let template = if has_total {
        "{msg:24!} {wide_bar} {binary_bytes:>10} of {binary_total_bytes}  {binary_bytes_per_sec:>12}  {eta:>3} left"
    } else {
        "{msg:24!} {binary_bytes:>10}  {binary_bytes_per_sec:>12}"
    };
    ProgressStyle::with_template(template).expect("the templates are fixed, and valid")
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// `1 file`, `2 files`.
pub fn count(number: impl TryInto<u64>, thing: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
