//! Grey-level TIFF. It is read here and not by the `tiff` crate, which inverts MinIsWhite data, refuses
//! files without that tag, sees one page of a large ImageJ stack, fails on partial LZW tiles, and
//! cannot read a few rows of a large strip.

mod decode;
mod directory;
mod page;
mod tags;
pub(crate) mod write;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use sinoray_core::{Error, Result, SampleType};

pub(crate) use self::directory::image_description;
use self::page::Page;
use super::frames::{FrameFile, FrameFormat, Frames, SeriesFormat, checked_shape, has_signature};

pub(crate) const EXTENSIONS: &[&str] = &["tif", "tiff", "btf", "tf8"];
/// Classic TIFF and BigTIFF, each in both byte orders.
const SIGNATURES: [&[u8]; 4] = [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"];

#[derive(Debug)]
pub(crate) struct TiffFrames;

impl FrameFormat for TiffFrames {
    fn name(&self) -> &'static str {
        "TIFF"
    }

    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &File) -> bool {
        SIGNATURES.iter().any(|signature| has_signature(file, 0, signature))
    }

    fn open(&self, path: &Path) -> Result<FrameFile> {
        let frames = self.open_series(&[path.to_owned()])?;
        let dimensions = if frames.shape()[0] == 1 { 2 } else { 3 };
        Ok(FrameFile { summary: "TIFF file", frames, dimensions, layout: None })
    }

    fn as_series(&self) -> Option<&'static dyn SeriesFormat> {
        Some(&Self)
    }
}

impl SeriesFormat for TiffFrames {
    fn open_series(&self, paths: &[PathBuf]) -> Result<Arc<dyn Frames>> {
        Ok(Arc::new(TiffStack::open(paths)?))
    }
}

/// The pages of one or more files, all of one size and type.
struct TiffStack {
    pages: Vec<Page>,
}

impl TiffStack {
    fn open(paths: &[PathBuf]) -> Result<Self> {
        let files: Vec<_> = paths.par_iter().map(|path| directory::read_pages(path)).collect();
        // Errors are looked at in order, so that the first bad file is the one that is named.
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        check_page_counts(&files)?;
        let pages = files.concat();
        let Some(first) = pages.first() else {
            return Err(Error::Empty { what: "TIFF files" });
        };
        check_alike(&pages)?;
        let [rows, columns] = first.shape;
        checked_shape(&first.path, &[pages.len() as u64, rows as u64, columns as u64])?;
        Ok(Self { pages })
    }
}

/// Among files of one frame each, the further pages of one would shift every later frame.
fn check_page_counts(files: &[Vec<Page>]) -> Result<()> {
    let single = files.iter().filter(|pages| pages.len() == 1).count();
    match files.iter().find(|pages| pages.len() > 1) {
        Some(odd) if 2 * single > files.len() => {
            let cause = format!("it has {} pages, but the other files of its series have one", odd.len());
            Err(Error::file(&odd[0].path, cause))
        }
        _ => Ok(()),
    }
}

/// Pages are compared with the middle one, since an odd file is most often the first or the last.
fn check_alike(pages: &[Page]) -> Result<()> {
    let usual = &pages[pages.len() / 2];
    let differs = |page: &&Page| page.shape != usual.shape || page.sample_type != usual.sample_type;
    let Some(odd) = pages.iter().find(differs) else { return Ok(()) };
    let describe = |page: &Page| format!("{} × {} {}", page.shape[0], page.shape[1], page.sample_type);
    let other =
        if odd.path == usual.path { "another of its pages".into() } else { usual.path.display().to_string() };
    let cause = format!(
        "frames differ in size or type: it has {}, but {other} has {}",
        describe(odd),
        describe(usual)
    );
    Err(Error::file(&odd.path, cause))
}

impl Frames for TiffStack {
    fn shape(&self) -> [usize; 3] {
        let [rows, columns] = self.pages[0].shape;
        [self.pages.len(), rows, columns]
    }

    fn sample_type(&self) -> SampleType {
        self.pages[0].sample_type
    }

    fn packed_unit(&self) -> Option<[usize; 2]> {
        // The pages of a series are nearly always alike, and a wrong guess costs only time.
        let first = self.pages[0].packed_rows();
        let last = self.pages[self.pages.len() - 1].packed_rows();
        first.max(last).map(|rows| [1, rows])
    }

    fn read(&self, frames: Range<usize>, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let mut buffers = into.chunks_mut(rows.len() * self.row_bytes());
        // Files are opened as they are needed, since a series may have more than a process can hold open.
        for pages in self.pages[frames].chunk_by(|a, b| Arc::ptr_eq(&a.path, &b.path)) {
            let path = &*pages[0].path;
            let file = File::open(path).map_err(|error| Error::io(path, error))?;
            for (page, buffer) in pages.iter().zip(&mut buffers) {
                page.read(&file, rows.clone(), buffer)?;
            }
        }
        Ok(())
    }
}
