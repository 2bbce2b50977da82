//! Text in a picture.

use font8x8::legacy::BASIC_LEGACY;
use ndarray::{ArrayViewMut2, s};

/// The side of a letter in dots, and of a dot in pixels.
const LETTER: usize = 8;
const DOT: usize = 2;
pub(super) const LABEL_HEIGHT: usize = (LETTER + 4) * DOT;
/// A longer label keeps its end.
const MAX_LETTERS: usize = 48;

pub(super) fn label_width(label: &str) -> usize {
    (LETTER * label.chars().count().min(MAX_LETTERS) + 1) * DOT
}

pub(super) fn draw_label(mut cell: ArrayViewMut2<'_, u8>, label: &str) {
    let letters = label.chars().skip(label.chars().count().saturating_sub(MAX_LETTERS));
    for (place, letter) in letters.enumerate() {
        let glyph = BASIC_LEGACY.get(letter as usize).unwrap_or(&BASIC_LEGACY[usize::from(b'?')]);
        // Each row of dots is a byte, whose lowest bit is at the left.
        for (row, dots) in glyph.iter().enumerate() {
            for column in (0..LETTER).filter(|column| (dots >> column) & 1 == 1) {
                let top = (2 + row) * DOT;
                let left = (1 + LETTER * place + column) * DOT;
                cell.slice_mut(s![top..top + DOT, left..left + DOT]).fill(255);
            }
        }
    }
}
