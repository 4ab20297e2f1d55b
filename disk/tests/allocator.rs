//! In a process of its own, since it measures that process's memory.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::hint::black_box;

const MIB: usize = 1 << 20;

fn memory_in_use() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1).unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn a_large_block_goes_back_to_the_system_even_after_a_larger_one_was_freed() {
    eoj_disk::system::release_large_blocks();
    let before = memory_in_use();
    for size in [24 * MIB, 16 * MIB] {
        drop(black_box(vec![1u8; size]));
    }
    assert!(memory_in_use() < before + 4 * MIB);
}
