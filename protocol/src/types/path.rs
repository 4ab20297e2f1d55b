use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::path::{MAIN_SEPARATOR, MAIN_SEPARATOR_STR, Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Invalid, Printable};
use crate::limits::{MAX_NAME, MAX_PATH, STAGING_FOLDER};

/// Plain names joined by `/`, which cannot lead out of the folder they start from. Empty means that folder.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct RelativePath(#[serde(with = "serde_bytes")] Vec<u8>);

impl RelativePath {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self, Invalid> {
        let bytes = bytes.into();
        if bytes.len() > MAX_PATH {
            return Err(Invalid(format!("a path of {} bytes is over the limit of {MAX_PATH}", bytes.len())));
        }
        if bytes.starts_with(b"/") {
            return Err(Invalid::new("the path must be relative, with no leading '/'"));
        }
        if !bytes.is_empty() {
            bytes.split(|&b| b == b'/').try_for_each(check_name)?;
        }
        Ok(Self(bytes))
    }

    /// Also takes the spellings that people type: `.`, `./in`, `in/` and `a//b`.
    pub fn from_typed(bytes: &[u8]) -> Result<Self, Invalid> {
        if bytes.starts_with(b"/") {
            return Self::new(bytes);
        }
        Self::new(meaningful_names(bytes).collect::<Vec<_>>().join(&b'/'))
    }

    /// The same, with this system's separators.
    pub fn from_native(path: impl AsRef<Path>) -> Result<Self, Invalid> {
        Self::from_typed(&with_slashes(path.as_ref()))
    }

    pub fn join(&self, rest: &Self) -> Result<Self, Invalid> {
        if rest.is_empty() { Ok(self.clone()) } else { self.join_bytes(&rest.0) }
    }

    pub fn join_bytes(&self, rest: &[u8]) -> Result<Self, Invalid> {
        if self.is_empty() { Self::new(rest) } else { Self::new([&self.0, rest].join(&b'/')) }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        meaningful_names(&self.0)
    }

    /// The last name; empty for the empty path.
    pub fn name(&self) -> &[u8] {
        self.0.rsplit(|&b| b == b'/').next().unwrap_or_default()
    }

    /// All but the last name.
    pub fn parent(&self) -> Self {
        Self(self.0[..(self.0.len() - self.name().len()).saturating_sub(1)].to_vec())
    }

    /// The folders above it, from its own up to the empty path.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let above = |path: &Self| (!path.is_empty()).then(|| path.parent());
        std::iter::successors(above(self), above)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// For showing and matching. To find it on this host, use [`under`](Self::under).
    pub fn as_path(&self) -> &Path {
        Path::new(native_name(&self.0))
    }

    /// The same, for this path in `folder`. The two may be longer together than a path may be.
    pub fn as_path_in(&self, folder: &Self) -> PathBuf {
        native_name(&folder.names().chain(self.names()).collect::<Vec<_>>().join(&b'/')).into()
    }

    /// Where it is on this host, if it starts from `top`. `Path::join` would let a name like `C:` replace `top`.
    pub fn under(&self, top: &Path) -> PathBuf {
        Self::all_under(&[self], top)
    }

    /// The same, for paths of which each starts from the one before.
    pub fn all_under(paths: &[&Self], top: &Path) -> PathBuf {
        let below: usize = paths.iter().map(|path| 1 + path.0.len()).sum();
        let mut path = PathBuf::with_capacity(top.as_os_str().len() + below);
        let separator = match top.to_str().filter(|_| is_in_bucket(top)) {
            Some(url) => {
                path.push(url.trim_end_matches('/'));
                "/"
            }
            None => {
                path.extend(top.components());
                MAIN_SEPARATOR_STR
            }
        };
        let mut path = path.into_os_string();
        for name in paths.iter().flat_map(|path| path.names()) {
            if !path.is_empty() && !path.as_encoded_bytes().ends_with(separator.as_bytes()) {
                path.push(separator);
            }
            path.push(native_name(name));
        }
        path.into()
    }

    /// What is left of it under `folder`, if it is that folder or lies in it.
    pub fn strip_prefix(&self, folder: &Self) -> Option<Self> {
        match self.0.strip_prefix(&folder.0[..])? {
            rest if folder.is_empty() || rest.is_empty() => Some(Self(rest.into())),
            rest => Some(Self(rest.strip_prefix(b"/")?.into())),
        }
    }
}

/// Whether a user's path is `s3://BUCKET/...`.
pub fn is_in_bucket(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}

fn meaningful_names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&b| b == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

fn check_name(name: &[u8]) -> Result<(), Invalid> {
    match name {
        b"" => Err(Invalid::new("the path has an empty name in it")),
        b"." | b".." => Err(Invalid::new("the path must not hold '.' or '..'")),
        _ if name.contains(&0) => Err(Invalid::new("the path has a zero byte in it")),
        _ if name.len() > MAX_NAME => {
            Err(Invalid(format!("a name of {} bytes is over the limit of {MAX_NAME}", name.len())))
        }
        // Some file systems ignore case.
        _ if name.eq_ignore_ascii_case(STAGING_FOLDER.as_bytes()) => {
            Err(Invalid(format!("the name '{STAGING_FOLDER}' is reserved for the receiver")))
        }
        _ => Ok(()),
    }
}

impl TryFrom<ByteBuf> for RelativePath {
    type Error = Invalid;

    fn try_from(bytes: ByteBuf) -> Result<Self, Invalid> {
        Self::new(bytes.into_vec())
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}

impl fmt::Debug for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// The target of a symbolic link, which may be anywhere.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct LinkTarget(#[serde(with = "serde_bytes")] Vec<u8>);

impl LinkTarget {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self, Invalid> {
        let bytes = bytes.into();
        if bytes.is_empty() || bytes.len() >= MAX_PATH || bytes.contains(&0) {
            return Err(Invalid::new("a link's target is empty, is too long, or has a zero byte in it"));
        }
        Ok(Self(bytes))
    }

    /// Whether a link at `path` points within the folder that `path` starts from.
    pub fn stays_within(&self, path: &RelativePath) -> bool {
        self.check_within(path).is_ok()
    }

    /// The same, with the reason. A `..` after a name does not, because that name may itself be a link.
    pub fn check_within(&self, path: &RelativePath) -> Result<(), Invalid> {
        let (shown, ups) = (Printable(&self.0), meaningful_names(&self.0).take_while(|name| name == b"..").count());
        if self.0.starts_with(b"/") {
            Err(Invalid(format!("it is a link to the absolute path {shown}")))
        } else if meaningful_names(&self.0).skip(ups).any(|name| check_name(name).is_err()) {
            Err(Invalid(format!("it is a link to {shown}, which could lead anywhere")))
        } else if ups >= path.names().count() {
            Err(Invalid(format!("it is a link to {shown}, outside the folder at the receiver")))
        } else {
            Ok(())
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl TryFrom<ByteBuf> for LinkTarget {
    type Error = Invalid;

    fn try_from(bytes: ByteBuf) -> Result<Self, Invalid> {
        Self::new(bytes.into_vec())
    }
}

/// A name or path as the system takes it. `OsStr::as_encoded_bytes` is the way back.
///
/// On Unix any bytes are one. On Windows, what is not UTF-8 becomes a name that no file can have.
pub fn native_name(bytes: &[u8]) -> &OsStr {
    bytes.to_os_str().unwrap_or(OsStr::new("<not Unicode>"))
}

/// A path of this system, with the separators that all hosts use between them.
pub fn with_slashes(path: &Path) -> Cow<'_, [u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if MAIN_SEPARATOR == '/' { bytes.into() } else { bytes.replace(MAIN_SEPARATOR_STR, "/").into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelativePath {
        RelativePath::new(text).unwrap()
    }

    #[test]
    fn paths_that_could_escape_are_refused() {
        for bad in ["/a", "..", "a/../b", "a/./b", "a//b", "a/", "a\0", ".eoj-staging", "a/.EOJ-Staging/b"] {
            assert!(RelativePath::new(bad).is_err(), "{bad}");
        }
        assert!(RelativePath::from_typed(b"/in").is_err());
        assert!(RelativePath::from_typed(b"in/../..").is_err());
    }

    #[test]
    fn limits_are_exact() {
        assert!(RelativePath::new("a".repeat(255)).is_ok());
        assert!(RelativePath::new("a".repeat(256)).is_err());
        assert!(RelativePath::new("a/".repeat(2047) + "ab").is_ok());
        assert!(RelativePath::new("a/".repeat(2047) + "abc").is_err());
    }

    #[test]
    fn typed_spellings_are_tidied() {
        for (typed, tidy) in [("", ""), (".", ""), ("./in/", "in"), ("a//b", "a/b")] {
            assert_eq!(RelativePath::from_typed(typed.as_bytes()), Ok(path(tidy)));
        }
    }

    #[test]
    fn splits_into_parent_and_name() {
        for (whole, parent, name) in [("a/b/c", "a/b", "c"), ("a", "", "a"), ("", "", "")] {
            assert_eq!((path(whole).parent(), path(whole).name()), (path(parent), name.as_bytes()));
        }
    }

    #[test]
    fn a_prefix_is_whole_names() {
        let rest = |whole, folder| path(whole).strip_prefix(&path(folder));
        assert_eq!([rest("a/b", "a"), rest("a/b", ""), rest("a", "a")], ["b", "a/b", ""].map(|rest| Some(path(rest))));
        assert_eq!([rest("ab", "a"), rest("a", "a/b")], [None, None]);
    }

    #[test]
    fn no_name_takes_the_place_of_the_top() {
        let separated = |text: &str| text.replace('/', MAIN_SEPARATOR_STR);
        for (top, below, whole) in
            [("/in/", "C:/a", "/in/C:/a"), ("/", "a", "/a"), ("", "a/b", "a/b"), ("in", "", "in")]
        {
            assert_eq!(path(below).under(top.as_ref()).as_os_str(), &*separated(whole));
        }
        assert_eq!(path("a/b").under("s3://bucket/in/".as_ref()).as_os_str(), "s3://bucket/in/a/b");
        assert_eq!(RelativePath::from_native(separated("./a/b/")), Ok(path("a/b")));
    }

    #[test]
    fn links_stay_inside() {
        let stays = |target: &str, at: &str| LinkTarget::new(target).is_ok_and(|link| link.stays_within(&path(at)));
        assert!(stays("b", "a") && stays("./b/", "a") && stays("../b", "d/a") && stays("..", "d/a"));
        assert!(!stays("../b", "a") && !stays("../../b", "d/a") && !stays("b/../c", "d/a"));
        assert!(!stays("/etc", "a") && !stays("", "a") && !stays(".eoj-staging/x", "a"));
    }
}
