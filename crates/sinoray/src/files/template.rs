//! Paths with a field in braces, which need not be Unicode.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

fn find(bytes: &[u8], field: &str) -> Option<usize> {
    bytes.windows(field.len()).position(|some| some == field.as_bytes())
}

pub(crate) fn has_field(path: &Path, field: &str) -> bool {
    find(path.as_os_str().as_bytes(), field).is_some()
}

/// The path with `value` wherever it has the field.
pub(crate) fn fill(path: &Path, field: &str, value: &OsStr) -> PathBuf {
    let mut rest = path.as_os_str().as_bytes();
    let mut filled = Vec::new();
    while let Some(start) = find(rest, field) {
        filled.extend(&rest[..start]);
        filled.extend(value.as_bytes());
        rest = &rest[start + field.len()..];
    }
    filled.extend(rest);
    OsStr::from_bytes(&filled).into()
}
