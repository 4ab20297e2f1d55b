//! For `#[serde(with)]`: serde's own form of a path fails on one that is not UTF-8.

use std::path::{Path, PathBuf};

use eoj_protocol::types::native_name;
use serde::{Deserialize, Deserializer, Serializer};
use serde_bytes::ByteBuf;

pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(path.as_os_str().as_encoded_bytes())
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    ByteBuf::deserialize(from).map(|bytes| native_name(&bytes).into())
}
