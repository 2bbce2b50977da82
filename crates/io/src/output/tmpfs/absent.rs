//! Only Linux has the system calls that let many threads write one file at once.

use std::fs::File;

pub(super) enum TmpfsWriter {}

impl TmpfsWriter {
    pub fn new(_: &File, _: u64) -> Option<Self> {
        None
    }

    pub fn write(&self, _: &File, _: &[u8], _: u64) -> usize {
        match *self {}
    }
}
