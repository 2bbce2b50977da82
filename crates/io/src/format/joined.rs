//! Stacks that follow one another, as those of a series of files do.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use sinoray_core::{Error, Result, SampleType};

use super::frames::{Frames, checked_shape};

struct Joined {
    stacks: Vec<Arc<dyn Frames>>,
    /// The frames before each stack, and then all of them.
    starts: Vec<usize>,
}

/// Opens files on all threads, and joins them.
pub(crate) fn open_each(
    paths: &[PathBuf],
    open: impl Fn(&Path) -> Result<Arc<dyn Frames>> + Sync,
) -> Result<Arc<dyn Frames>> {
    let opened: Vec<_> = paths.par_iter().map(|path| Ok((path.as_path(), open(path)?))).collect();
    // Errors are looked at in order, so that the first bad file is the one that is named.
    let stacks = opened.into_iter().collect::<Result<Vec<_>>>()?;
    check_frame_counts(stacks.iter().map(|(path, stack)| (*path, stack.shape()[0])))?;
    join(stacks)
}

/// Each stack comes with the file to name if it is unlike the others.
pub(crate) fn join(stacks: Vec<(&Path, Arc<dyn Frames>)>) -> Result<Arc<dyn Frames>> {
    let kinds: Vec<_> = stacks
        .iter()
        .map(|(path, stack)| (*path, [stack.shape()[1], stack.shape()[2]], stack.sample_type()))
        .collect();
    let Some(&(path, [rows, columns], _)) = kinds.first() else {
        return Err(Error::Empty { what: "frames" });
    };
    check_alike(&kinds)?;
    let mut starts = vec![0];
    for (_, stack) in &stacks {
        starts.push(starts[starts.len() - 1] + stack.shape()[0]);
    }
    checked_shape(path, &[starts[stacks.len()] as u64, rows as u64, columns as u64])?;
    Ok(Arc::new(Joined { stacks: stacks.into_iter().map(|(_, stack)| stack).collect(), starts }))
}

/// Among files of one frame each, the further frames of one would shift every later one.
pub(super) fn check_frame_counts<'a>(files: impl Iterator<Item = (&'a Path, usize)>) -> Result<()> {
    let (single, several): (Vec<_>, Vec<_>) = files.partition(|&(_, frames)| frames == 1);
    match several.first() {
        Some((path, frames)) if single.len() > several.len() => Err(Error::file(
            path,
            format!("it has {frames} pages, but the other files of its series have one"),
        )),
        _ => Ok(()),
    }
}

/// A file, with the rows and columns and the type of some of its frames.
type Kind<'a> = (&'a Path, [usize; 2], SampleType);

/// Frames are compared with the middle ones, since an odd file is most often the first or the last.
pub(super) fn check_alike(kinds: &[Kind<'_>]) -> Result<()> {
    let usual = &kinds[kinds.len() / 2];
    let Some(odd) = kinds.iter().find(|kind| (kind.1, kind.2) != (usual.1, usual.2)) else { return Ok(()) };
    let describe = |(_, [rows, columns], sample_type): &Kind<'_>| format!("{rows} × {columns} {sample_type}");
    let other = if odd.0 == usual.0 { "another of its pages".into() } else { usual.0.display().to_string() };
    let cause = format!(
        "frames differ in size or type: it has {}, but {other} has {}",
        describe(odd),
        describe(usual)
    );
    Err(Error::file(odd.0, cause))
}

impl Joined {
    /// The stack that has a frame, and the frame's number there.
    fn place(&self, frame: usize) -> (&dyn Frames, usize) {
        let index = self.starts.partition_point(|&start| start <= frame) - 1;
        (&*self.stacks[index], frame - self.starts[index])
    }
}

impl Frames for Joined {
    fn shape(&self) -> [usize; 3] {
        let [_, rows, columns] = self.stacks[0].shape();
        [self.starts[self.stacks.len()], rows, columns]
    }

    fn sample_type(&self) -> SampleType {
        self.stacks[0].sample_type()
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        // The files of a series are nearly always alike, and a wrong guess costs only time.
        self.stacks[0].packed_unit()
    }

    fn read(&self, mut frames: Range<usize>, rows: Range<usize>, mut into: &mut [u8]) -> Result<()> {
        while !frames.is_empty() {
            let (stack, first) = self.place(frames.start);
            let count = frames.len().min(stack.shape()[0] - first);
            let own = into
                .split_off_mut(..count * rows.len() * self.row_bytes())
                .expect("the buffer holds all frames");
            stack.read(first..first + count, rows.clone(), own)?;
            frames.start += count;
        }
        Ok(())
    }

    fn check_written(&self, frame: usize) -> Result<()> {
        let (stack, frame) = self.place(frame);
        stack.check_written(frame)
    }

    fn degrees(&self, frame: usize) -> Option<f64> {
        let (stack, frame) = self.place(frame);
        stack.degrees(frame)
    }
}
