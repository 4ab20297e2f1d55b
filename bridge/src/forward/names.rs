//! Names that a server can hold. What it cannot hold becomes `_`.

use std::collections::HashSet;

use eoj_disk::names::with_suffix;
use eoj_protocol::types::Hash;

use crate::remote::Protocol;

/// SharePoint 2013 takes 128 characters, and a suffix needs some.
const LONGEST_FOR_SHAREPOINT: usize = 116;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    /// UTF-8 on one line, with no space at either end, and no `\`, which Windows would take for a `/`.
    Plain,
    /// Also what any version since 2013 asks for.
    SharePoint,
}

impl From<Protocol> for Rules {
    fn from(protocol: Protocol) -> Self {
        if protocol == Protocol::WebDav { Self::SharePoint } else { Self::Plain }
    }
}

impl Rules {
    /// No two are the same, or for SharePoint the same but for case. A path that was legal stays as it is if it can.
    pub fn legal_paths<'a>(self, paths: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
        let legal =
            |path: &[u8]| path.split(|&byte| byte == b'/').map(|name| self.legal(name)).collect::<Vec<_>>().join("/");
        let (wanted, mut legal): (Vec<_>, Vec<_>) = paths.map(|path| (path, legal(path))).unzip();
        let mut order: Vec<_> = (0..legal.len()).collect();
        order.sort_by_key(|&index| legal[index].as_bytes() != wanted[index]);
        let (mut taken, mut number) = (HashSet::new(), 1);
        for index in order {
            let first = legal[index].clone();
            while !taken.insert(if self == Self::SharePoint {
                legal[index].to_lowercase()
            } else {
                legal[index].clone()
            }) {
                number += 1;
                legal[index] = numbered(&first, number);
            }
        }
        legal
    }

    /// The same for each try, so that one reuses what the last one left.
    pub fn temporary_beside(self, path: &str, id: &str) -> String {
        let folder = path.rfind('/').map_or("", |slash| &path[..=slash]);
        let dot = if self == Self::SharePoint { "" } else { "." };
        format!("{folder}{dot}eoj-{:.32}.part", Hash::of(id.as_bytes()).to_string())
    }

    fn legal(self, name: &[u8]) -> String {
        let text: String =
            name.utf8_chunks().flat_map(|run| run.valid().chars().chain(run.invalid().iter().map(|_| '_'))).collect();
        let at_an_end = |at: usize, c: char| at == 0 || at + c.len_utf8() == text.len();
        let is_illegal = |at, c: char| {
            let for_sharepoint =
                "~\"#%&*:<>?{|}".contains(c) || (c == '.' && (at_an_end(at, c) || text[at..].starts_with("..")));
            c.is_control()
                || c == '\\'
                || (c.is_whitespace() && at_an_end(at, c))
                || (self == Self::SharePoint && for_sharepoint)
        };
        let name = text.char_indices().map(|(at, c)| if is_illegal(at, c) { '_' } else { c }).collect();
        if self == Self::SharePoint { shorten(unreserve(name)) } else { name }
    }
}

/// Number 1 is the path itself.
pub fn numbered(path: &str, number: u32) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    match number {
        1 => path.into(),
        _ => {
            folder.to_owned()
                + &String::from_utf8_lossy(&with_suffix(name.as_bytes(), number, eoj_protocol::limits::MAX_NAME))
        }
    }
}

fn unreserve(mut name: String) -> String {
    while let Some(at) = name.to_ascii_lowercase().find("_vti_") {
        name.replace_range(at + 4..at + 5, "-");
    }
    let lower = name.to_ascii_lowercase();
    let is_device = matches!(
        lower.split('.').next().unwrap_or_default().as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    );
    if is_device || lower == "desktop.ini" { format!("_{name}") } else { name }
}

/// Cuts the stem, and keeps the extension.
fn shorten(name: String) -> String {
    if name.encode_utf16().count() <= LONGEST_FOR_SHAREPOINT {
        return name;
    }
    let extension =
        name.rfind('.').map(|dot| &name[dot..]).filter(|extension| extension.len() <= 16).unwrap_or_default();
    let stem = &name[..name.floor_char_boundary(LONGEST_FOR_SHAREPOINT - 1 - extension.len())];
    format!("{stem}_{extension}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn legal(rules: Rules, paths: &[&[u8]]) -> Vec<String> {
        rules.legal_paths(paths.iter().copied())
    }

    #[test]
    fn names_are_made_legal_for_sharepoint() {
        for (name, wanted) in [
            ("Q&A #1: 50%?.pdf", "Q_A _1_ 50__.pdf"),
            ("é 日本/a+b.tar.gz", "é 日本/a+b.tar.gz"),
            (".git/ a..b.", "_git/_a_.b_"),
            ("~$a/CON.txt/com1/conx", "_$a/_CON.txt/_com1/conx"),
            ("_VTI_bin/Desktop.ini", "_VTI-bin/_Desktop.ini"),
        ] {
            assert_eq!(legal(Rules::SharePoint, &[name.as_bytes()]), [wanted]);
        }
        let long = &legal(Rules::SharePoint, &[("x".repeat(200) + ".pdf").as_bytes()])[0];
        assert!(long.ends_with("x_.pdf") && numbered(long, u32::MAX).len() <= 128);
    }

    #[test]
    fn no_name_can_carry_a_command_or_leave_its_folder() {
        let paths: [&[u8]; 3] = [b"a\r\nDELE b", br"..\..\a", b" a\xff/#b? "];
        assert_eq!(legal(Rules::Plain, &paths), ["a__DELE b", ".._.._a", "_a_/#b?_"]);
    }

    #[test]
    fn names_that_would_be_the_same_are_kept_apart() {
        let paths: [&[u8]; 4] = [b"a?.pdf", b"a_.pdf", b"A_.pdf", b"a*.pdf"];
        assert_eq!(legal(Rules::SharePoint, &paths), ["a_-3.pdf", "a_.pdf", "A_-2.pdf", "a_-4.pdf"]);
    }
}
