//! Text as people write it: files that editors and spreadsheets save, units and selections.

pub(crate) mod cells;
pub(crate) mod selection;
pub mod shifts;
pub mod units;

use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use sinoray_core::{Error, Result};

use crate::disk;

const EXCERPT_CHARACTERS: usize = 40;

/// Reads UTF-8, UTF-16 or Windows-1252 with any line ends, and refuses a file above `max_bytes`.
/// It is for files that people make. Those that sinoray writes are read strictly.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    let text = simplify(&decode(&disk::read_whole(path, max_bytes)?));
    if text.contains('\0') {
        return Err(Error::file(path, "it is not a text file; save it as plain text"));
    }
    Ok(text)
}

fn decode(bytes: &[u8]) -> String {
    // A byte order mark overrides this choice. Without one, UTF-16 shows in its zero bytes.
    let unmarked = match bytes {
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let (text, _, _) = unmarked.decode(bytes);
    // A tool that appends a line end to UTF-16 leaves half a character there.
    text.trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned()
}

/// Replaces the characters that look like plain ones, and drops those that cannot be seen.
fn simplify(text: &str) -> String {
    let plain = |character| match character {
        // These are a byte order mark, a zero-width space, and the end-of-file mark of DOS.
        '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
        '\r' => Some('\n'),
        '\u{a0}' | '\u{202f}' => Some(' '),
        '−' => Some('-'),
        _ => Some(character),
    };
    text.replace("\r\n", "\n").chars().filter_map(plain).collect()
}

/// The start of some text, quoted, for a message.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    let start: String = text.chars().take(EXCERPT_CHARACTERS).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    format!("{start:?}{ellipsis}")
}

/// Names for a message, as in `a, b or c`.
pub(crate) fn alternatives(names: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), 1000)
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "Jörg „90°“ – 5 €\r\n1\r";
        let marked = format!("\u{feff}{text}");
        let little = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let big = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
        let files = [
            text.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            little(&marked),
            big(&marked),
            little(text),
            big(text),
            [little(&marked), b"\n".to_vec()].concat(),
            b"J\xf6rg \x8490\xb0\x93 \x96 5 \x80\r\n1\r".to_vec(),
        ];
        for bytes in files {
            assert_eq!(read_bytes(&bytes).unwrap(), "Jörg „90°“ – 5 €\n1\n", "{bytes:?}");
        }
    }

    #[test]
    fn binary_and_oversized_files_are_refused() {
        assert!(read_bytes(b"PK\x03\x04\0\0").unwrap_err().to_string().contains("not a text file"));
        assert!(read_bytes(&[b'1'; 1001]).unwrap_err().to_string().contains("larger than"));
    }
}
