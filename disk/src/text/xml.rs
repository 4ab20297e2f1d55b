//! Picks values out of XML, and writes text into it.

use std::io::{self, BufRead, Read};
use std::str::FromStr;

use eoj_protocol::limits::MAX_METADATA;
use eoj_protocol::types::{Invalid, Printable};
use quick_xml::encoding::DecodingReader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const DEEPEST: usize = 256;

/// `Batch/ScanID` at any depth, `/Scan/Batch/ScanID` from the root, or `Batch/@id`. Namespace prefixes are ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    from_root: bool,
    elements: Vec<String>,
    attribute: Option<String>,
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut steps: Vec<_> = text.trim_start_matches('/').split('/').collect();
        let attribute = steps.pop_if(|last| last.starts_with('@')).map(|last| &last[1..]);
        let is_name = |step: &&str| {
            step.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && step.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
        };
        if !steps.iter().chain(&attribute).all(is_name) {
            let text = Printable::text(text);
            return Err(Invalid(format!("'{text}' is not a path in XML, such as ScanID, /Scan/Batch/ID or Batch/@id")));
        }
        let local = |name: &str| name.rsplit(':').next().unwrap_or(name).to_owned();
        Ok(Self {
            from_root: text.starts_with('/') && !text.starts_with("//"),
            elements: steps.into_iter().map(local).collect(),
            attribute: attribute.map(local),
        })
    }
}

impl Selector {
    fn matches(&self, open: &[String]) -> bool {
        if self.from_root { open == self.elements } else { open.ends_with(&self.elements) }
    }
}

/// Whether `bytes` begin as XML does, in any encoding.
pub fn is_xml(bytes: &[u8]) -> bool {
    bytes.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'<')
}

/// Each match's own text, trimmed. The whole document must be well-formed, so that half of one is never used.
pub fn select(bytes: &[u8], selector: &Selector) -> Result<Vec<String>, Invalid> {
    let mut reader = Reader::from_reader(LineCounter { inner: DecodingReader::new(bytes), line: 1 });
    read(&mut reader, bytes.starts_with("\u{feff}".as_bytes()), selector).map_err(|why| {
        Invalid(format!(
            "it is not usable XML: {}, at line {}",
            Printable::text(&why.to_string()),
            reader.get_ref().line
        ))
    })
}

/// Knows the line that the parser has come to, in the text as it is decoded.
struct LineCounter<'a> {
    inner: DecodingReader<&'a [u8]>,
    line: usize,
}

impl Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for LineCounter<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.inner.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        if length > 0
            && let Ok(bytes) = self.inner.fill_buf()
        {
            self.line += bytes.iter().take(length).filter(|&&byte| byte == b'\n').count();
        }
        self.inner.consume(length);
    }
}

fn read(
    reader: &mut Reader<LineCounter>,
    has_utf8_mark: bool,
    selector: &Selector,
) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    reader.config_mut().expand_empty_elements = true;
    // Each open element, and the match that takes its text.
    let (mut open, mut takers): (Vec<String>, Vec<Option<usize>>) = Default::default();
    let (mut found, mut found_bytes, mut buffer) = (Vec::<String>::new(), 0, Vec::new());
    let (mut is_first, mut has_root) = (true, false);
    loop {
        buffer.clear();
        let taker = takers.last().copied().flatten();
        let text = match reader.read_event_into(&mut buffer)? {
            Event::Decl(declaration) if is_first && declaration.encoding().is_some() => {
                let encoding = declaration.encoder().ok_or("its encoding is unknown; save it as UTF-8")?;
                // Windows programs declare UTF-16 and then save as UTF-8. What was just read shows which it is.
                if encoding.is_ascii_compatible() && !has_utf8_mark {
                    reader.get_mut().inner.set_encoding(encoding);
                }
                None
            }
            Event::Start(_) if open.len() == DEEPEST => return Err("it is nested too deeply".into()),
            Event::Start(element) => {
                open.push(element.local_name().as_ref().into());
                let value = if selector.matches(&open) { value_of(&element, selector)? } else { None };
                takers.push((value.is_some() && selector.attribute.is_none()).then_some(found.len()));
                found_bytes += value.as_ref().map_or(0, |value| value.len() + 1);
                found.extend(value);
                has_root = true;
                None
            }
            Event::End(_) => {
                _ = (open.pop(), takers.pop());
                None
            }
            Event::Eof => match open.last() {
                Some(name) => return Err(format!("it ends before </{name}>").into()),
                None if has_root => return Ok(found.iter().map(|value| value.trim().into()).collect()),
                None => return Err("it has no element".into()),
            },
            _ if taker.is_none() => None,
            Event::Text(text) => Some(text.xml10_content()),
            Event::CData(text) => Some(text.xml10_content()),
            Event::GeneralRef(reference) => Some(match reference.resolve_char_ref()? {
                Some(character) => character.to_string().into(),
                None => resolve_predefined_entity(&reference)
                    .ok_or_else(|| format!("&{}; is not a standard entity", &*reference))?
                    .into(),
            }),
            _ => None,
        };
        if let Some((taker, text)) = taker.zip(text) {
            found_bytes += text.len();
            found[taker].push_str(&text);
        }
        if found_bytes > 16 * MAX_METADATA {
            return Err("the values that were asked for are too long".into());
        }
        is_first = false;
    }
}

/// An attribute's value, or the start of an element's.
fn value_of(element: &BytesStart, selector: &Selector) -> Result<Option<String>, quick_xml::Error> {
    let Some(name) = &selector.attribute else { return Ok(Some(String::new())) };
    for attribute in element.attributes() {
        let attribute = attribute?;
        if attribute.key.local_name().as_ref() == name.as_str() {
            return Ok(Some(attribute.normalized_value(XmlVersion::Implicit1_0)?.into()));
        }
    }
    Ok(None)
}

/// Whether XML 1.0 can hold this at all, even as a reference.
pub fn can_hold(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// For an element's text or an attribute's value. What XML cannot hold becomes U+FFFD.
pub fn escape(text: &str) -> String {
    let held = text.replace(|c| !can_hold(c), "\u{fffd}");
    // A parser would turn these into spaces or line feeds.
    quick_xml::escape::escape(held).replace('\t', "&#9;").replace('\n', "&#10;").replace('\r', "&#13;")
}

#[cfg(test)]
mod tests {
    use super::super::tests::utf16;
    use super::*;

    #[test]
    fn a_fault_is_reported_with_its_line_in_any_encoding() {
        let text = "<?xml version='1.0'?>\r\n<a>\r\n  <b>é</c>\r\n</a>\r\n";
        let utf16: Vec<_> = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let why = select(bytes, &"b".parse().unwrap()).unwrap_err().0;
            assert!(why.ends_with("at line 3"), "{why}");
        }
    }

    fn find(xml: impl AsRef<[u8]>, path: &str) -> Result<Vec<String>, Invalid> {
        select(xml.as_ref(), &path.parse().unwrap())
    }

    #[test]
    fn selects_elements_and_attributes() {
        let xml = "<s:Scan xmlns:s='u' id='a&amp;b'><ID> 1&#50;<![CDATA[<3]]>\n</ID><Page><ID/><ID>x<b>y</b></ID></Page></s:Scan>";
        assert_eq!(find(xml, "ID").unwrap(), ["12<3", "", "x"]);
        assert_eq!(find(xml, "/s:Scan/ID").unwrap(), ["12<3"]);
        assert_eq!(find(xml, "//Page/ID").unwrap(), ["", "x"]);
        assert_eq!(find(xml, "Scan/@id").unwrap(), ["a&b"]);
        assert_eq!(find(xml, "/ID").unwrap(), [""; 0]);
        assert!(["", "a//b", "a[1]", "@", "@a/b"].iter().all(|path| path.parse::<Selector>().is_err()));
    }

    #[test]
    fn reads_the_same_however_it_was_saved() {
        let declared = |encoding| format!("<?xml version='1.0' encoding='{encoding}'?>\r\n\r\n<a>é</a>\r\n");
        for saved in [
            "<?xml version='1.0'?><a>é</a>".into(),
            format!("\r\n{}", declared("UTF-8")).into(),
            format!("\u{feff}{}", declared("UTF-8")).into(),
            format!("\u{feff}{}", declared("ISO-8859-1")).into(),
            declared("utf-16").into(),
            declared("ISO-8859-1").chars().map(|c| c as u8).collect(),
            utf16(&declared("UTF-16"), u16::to_le_bytes),
            utf16(&declared("UTF-8"), u16::to_be_bytes),
            utf16("<a>é</a>", u16::to_le_bytes),
        ] {
            assert!(is_xml(&saved));
            assert_eq!(find(&saved, "a").unwrap(), ["é"], "{}", Printable(&saved));
        }
    }

    #[test]
    fn refuses_what_is_broken_or_would_expand() {
        let entity = "<!DOCTYPE a [<!ENTITY e SYSTEM 'file:///nothing'>]><a>&e;</a>";
        let deep = "<a>".repeat(300) + &"</a>".repeat(300);
        for xml in [&b""[..], b"<r><a>1</a>", b"<a>1</b>", b"<a>caf\xe9</a>", entity.as_bytes(), deep.as_bytes()] {
            assert!(find(xml, "a").is_err(), "{}", Printable(xml));
        }
    }

    #[test]
    fn escaped_text_reads_back() {
        let text = "a<b>&'\"\t\r\n]]>z";
        assert_eq!(find(format!("<a b=\"{0}\">{0}</a>", escape(text)), "a").unwrap(), [text]);
        assert_eq!(find(format!("<a b=\"{0}\">{0}</a>", escape(text)), "@b").unwrap(), [text]);
        assert_eq!(escape("\u{1b}"), "\u{fffd}");
    }
}
