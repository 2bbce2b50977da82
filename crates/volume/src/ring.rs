use std::ops::Range;

/// Some lines of some planes, as `[plane % slots][line][column]`. They are views of detector rows, or rows of slices.
/// All else counts as zero.
#[derive(Clone, Debug)]
pub struct Ring<Data> {
    pub data: Data,
    pub slots: usize,
    /// No more than `slots`.
    pub planes: Range<usize>,
    pub lines: Range<usize>,
    pub columns: usize,
}

impl<Data> Ring<Data> {
    pub fn floats(&self) -> usize {
        self.slots * self.lines.len() * self.columns
    }

    pub fn with<Other>(self, data: Other) -> Ring<Other> {
        Ring { data, slots: self.slots, planes: self.planes, lines: self.lines, columns: self.columns }
    }

    /// Whether earlier lines have been added to the output already.
    pub(crate) fn continues(&self) -> bool {
        self.lines.start > 0
    }
}

impl<'a> Ring<&'a [f32]> {
    /// All held lines of a plane.
    pub(crate) fn plane(&self, plane: usize) -> &'a [f32] {
        let floats = self.lines.len() * self.columns;
        &self.data[plane % self.slots * floats..][..floats]
    }
}
