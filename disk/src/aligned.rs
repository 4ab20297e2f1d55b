use std::ops::{Deref, DerefMut};

const PAGE: usize = 4096;

/// Bytes that start on a page boundary, for the kernel to read files into.
///
/// A large `Vec` starts 16 bytes past one. AMD's Zen 3 copies from the page cache to such a place at a
/// quarter of its usual speed.
#[derive(Default)]
pub struct PageAligned {
    bytes: Vec<u8>,
    start: usize,
}

impl PageAligned {
    pub fn zeroed(length: usize) -> Self {
        let mut bytes = vec![0; length + PAGE];
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        bytes.truncate(start + length);
        Self { bytes, start }
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(self.start + length);
    }
}

impl Deref for PageAligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for PageAligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_starts_on_a_page() {
        for length in [0, 1, PAGE - 1, PAGE, 256 << 10, (1 << 20) + 8] {
            let mut bytes = PageAligned::zeroed(length);
            assert_eq!((bytes.as_ptr().addr() % PAGE, &bytes[..]), (0, &vec![0; length][..]));
            bytes.truncate(length / 2);
            assert_eq!((bytes.as_ptr().addr() % PAGE, bytes.len()), (0, length / 2));
        }
    }
}
