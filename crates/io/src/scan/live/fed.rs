//! A scan whose frames a program hands over one by one. They are kept in nameless files, so that it may be of any size.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sinoray_core::sync::lock;
use sinoray_core::{Error, Layout, Result, Sample, SampleType};

use super::{Arrival, ended, so_far};
use crate::format::frames::{Frames, checked_shape};
use crate::scan::contents::{Contents, OwnAngles, StoredAngles};
use crate::scan::references::{BEFORE_SCAN, ReferenceFrames};
use crate::scan::role::{ByRole, Role};
use crate::scan::{Scan, ScanOptions};
use crate::text::units::AngleUnit;

/// What a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FrameKind {
    /// A view, with its angle in radians unless that was planned.
    Projection(Option<f64>),
    /// The beam without the sample.
    Flat,
    /// No beam.
    Dark,
}

/// A scan that is fed from any thread.
pub struct FedScan {
    folder: PathBuf,
    planned: Option<usize>,
    fed: Mutex<Fed>,
}

#[derive(Clone, Default)]
struct Fed {
    /// How many scans came before it.
    number: usize,
    frame_shape: Option<[usize; 2]>,
    views: Option<Stack>,
    angles: Vec<f64>,
    references: ByRole<Option<Stack>>,
    /// For each flat and each dark, how many views came before it.
    views_before: ByRole<Vec<usize>>,
    has_ended: bool,
}

/// Frames of one kind. A clone keeps its count while more are added to the file.
#[derive(Clone)]
struct Stack {
    file: Arc<File>,
    folder: PathBuf,
    shape: [usize; 3],
    sample_type: SampleType,
}

impl FedScan {
    /// What messages call it in place of a path.
    pub const NAME: &str = "the fed scan";

    /// The frames are kept in `folder`. `planned` is how many views a scan will have.
    pub fn new(folder: &Path, planned: Option<usize>) -> Self {
        Self { folder: folder.into(), planned, fed: Mutex::default() }
    }

    /// Adds a frame of `rows × columns`. After [`end`](Self::end), it begins another scan.
    pub fn add<T: Sample>(&self, kind: FrameKind, shape: [usize; 2], samples: &[T]) -> Result<()> {
        let mut fed = lock(&self.fed);
        if !fed.has_ended {
            return fed.add(kind, shape, samples, &self.folder);
        }
        // A frame that is refused leaves the ended scan as it is.
        let mut next = Fed { number: fed.number + 1, ..Fed::default() };
        next.add(kind, shape, samples, &self.folder)?;
        *fed = next;
        Ok(())
    }

    /// Says that the scan has all its frames.
    pub fn end(&self) {
        lock(&self.fed).has_ended = true;
    }

    /// The scan as far as it has come.
    pub fn look(&self, options: &ScanOptions) -> Result<(Scan, Arrival)> {
        let input = Path::new(Self::NAME);
        let fed = lock(&self.fed).clone();
        let contents = fed.contents().ok_or_else(|| Error::file(input, "no view has arrived yet"))?;
        let views = contents.frames.shape()[0];
        // A scan that was cut short keeps the angles that were planned.
        let (scan, mut arrival) = if fed.has_ended && self.planned.is_none_or(|planned| views >= planned) {
            ended(contents, input, options)?
        } else {
            so_far(contents, input, options, views, self.planned)?
        };
        arrival.is_complete = fed.has_ended;
        arrival.number = fed.number;
        Ok((scan, arrival))
    }
}

impl Fed {
    fn add<T: Sample>(
        &mut self,
        kind: FrameKind,
        shape: [usize; 2],
        samples: &[T],
        folder: &Path,
    ) -> Result<()> {
        if let Some(expected) = self.frame_shape {
            sinoray_core::limits::check_shape("the frame", &expected, &shape)?;
        }
        let views = self.views.as_ref().map_or(0, |stack| stack.shape[0]);
        match kind {
            FrameKind::Projection(angle) => {
                if let Some(angle) = angle.filter(|angle| !angle.is_finite()) {
                    return Err(Error::invalid("the angle", "finite", angle));
                }
                if views > 0 && angle.is_some() == self.angles.is_empty() {
                    return Err(Error::invalid(
                        "an angle",
                        "given for every view or for none",
                        "given for some",
                    ));
                }
                append(&mut self.views, shape, samples, folder)?;
                self.angles.extend(angle);
            }
            FrameKind::Flat | FrameKind::Dark => {
                let role = if kind == FrameKind::Flat { Role::Flat } else { Role::Dark };
                append(&mut self.references[role], shape, samples, folder)?;
                self.views_before[role].push(views);
            }
        }
        self.frame_shape = Some(shape);
        Ok(())
    }

    fn contents(&self) -> Option<Contents> {
        let views = Arc::new(self.views.clone()?);
        let mut contents =
            Contents::new("frames from a program".into(), views, 3, Some(Layout::Projections), Vec::new());
        if !self.angles.is_empty() {
            let stored = StoredAngles { values: self.angles.clone(), unit: Some(AngleUnit::Radians) };
            contents.angles = Ok(Some(OwnAngles { name: "the list of angles".into(), stored }));
        }
        for role in Role::ALL {
            let Some(stack) = self.references[role].clone().map(Arc::new) else { continue };
            let mut frames = ReferenceFrames::default();
            for (index, &views) in self.views_before[role].iter().enumerate() {
                frames.add(stack.clone(), index, Path::new(FedScan::NAME), views as f64 + BEFORE_SCAN);
            }
            contents.references[role] = Ok(frames);
        }
        Some(contents)
    }
}

/// The frame counts only once all of it is written.
fn append<T: Sample>(
    stack: &mut Option<Stack>,
    [rows, columns]: [usize; 2],
    samples: &[T],
    folder: &Path,
) -> Result<()> {
    let count = stack.as_ref().map_or(0, |stack| stack.shape[0]);
    let lengths = [count + 1, rows, columns].map(|length| length as u64);
    let shape = checked_shape(Path::new(FedScan::NAME), &lengths)?;
    sinoray_core::limits::check_shape("the frame's samples", &[rows * columns], &[samples.len()])?;
    let failed = |error| Error::io(folder, error);
    let file = match stack {
        Some(stack) if stack.sample_type != T::TYPE => {
            let expected = format!("{}, as that of the others of its kind", stack.sample_type);
            return Err(Error::invalid("the frame's type", expected, T::TYPE));
        }
        Some(stack) => Arc::clone(&stack.file),
        None => Arc::new(tempfile::tempfile_in(folder).map_err(failed)?),
    };
    let bytes: &[u8] = bytemuck::cast_slice(samples);
    file.write_all_at(bytes, (count * bytes.len()) as u64).map_err(failed)?;
    *stack = Some(Stack { file, folder: folder.into(), shape, sample_type: T::TYPE });
    Ok(())
}

impl Frames for Stack {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }

    fn sample_type(&self) -> SampleType {
        self.sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        None
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        for (frame, into) in frames.zip(into.chunks_mut(rows.len() * self.row_bytes())) {
            let offset = (frame * self.shape[1] + rows.start) * self.row_bytes();
            self.file.read_exact_at(into, offset as u64).map_err(|error| Error::io(&self.folder, error))?;
        }
        Ok(())
    }
}
