/// The version of the protocol on one connection. TLS settles it, so it is known before the first message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// Values have no extensions, and bytes after their fields mean nothing.
    V1,
    V2,
}

impl Version {
    pub const LATEST: Self = Self::V2;
    /// The most wanted first.
    pub const ALL: [Self; 2] = [Self::V2, Self::V1];

    /// Its name in TLS's ALPN, and the start of what is signed under it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "eoj/1",
            Self::V2 => "eoj/2",
        }
    }
}
