//! Zeiss's `.txrm`.

use std::path::Path;
use std::sync::Arc;

use sinoray_core::{Error, Layout, Remark, Result, SampleType, WarningCode};

use crate::format::compound::{Compound, StreamFrames};
use crate::format::frames::checked_shape;
use crate::scan::contents::{Contents, Metadata, OwnAngles, StoredAngles};
use crate::scan::options::Values;
use crate::scan::references::{BEFORE_SCAN, ReferenceFrames};
use crate::scan::span;
use crate::text::units::AngleUnit;

/// The views in one folder of the file.
const VIEWS_PER_FOLDER: usize = 100;
/// Values of `XrayGeometry` and of `AcquisitionMode`.
const CONE: u32 = 1;
const PROJECTIONS: u32 = 0;

pub(in crate::scan) fn open(path: &Path) -> Result<Contents> {
    let file = Compound::open(path)?;
    let required = |name: &str| {
        let missing =
            || Error::file(path, format!("it lacks ImageInfo/{name}, so it is no Zeiss .txrm file"));
        file.integer(&format!("ImageInfo/{name}"))?.ok_or_else(missing)
    };
    let planned = required("NoOfImages")?;
    let taken =
        file.integer("ImageInfo/ImagesTaken")?.filter(|&taken| taken > 0).unwrap_or(planned).min(planned);
    let [views, rows, columns] =
        checked_shape(path, &[taken, required("ImageHeight")?, required("ImageWidth")?].map(u64::from))?;
    let sample_type = sample_type(path, required("DataType")?)?;
    let names = (1..=views).map(|view| format!("ImageData{}/Image{view}", view.div_ceil(VIEWS_PER_FOLDER)));
    let frames = Arc::new(StreamFrames::new(&file, names, [rows, columns], sample_type)?);
    let mut contents =
        Contents::new("Zeiss .txrm".into(), frames, 3, Some(Layout::Projections), vec![path.into()]);
    if taken < planned {
        let text = format!("the scan was stopped after {taken} of its {planned} views");
        contents.remarks.push(Remark::warning(WarningCode::MissingFiles, text));
    }
    if file.integer("ImageInfo/AcquisitionMode")?.is_some_and(|mode| mode != PROJECTIONS) {
        let text = "its AcquisitionMode says that these are not the views of a scan";
        contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
    }

    let of_views =
        |name: &str| -> Result<Option<Vec<f64>>> { Ok(file.floats(name)?.get(..views).map(Vec::from)) };
    let own = |values| OwnAngles {
        name: "ImageInfo/Angles".into(),
        stored: StoredAngles { values, unit: Some(AngleUnit::Degrees) },
    };
    contents.angles = Ok(of_views("ImageInfo/Angles")?.map(own));
    // The file says how far to move each frame, which is against where its image lies.
    if let Some((across, down)) = of_views("Alignment/X-Shifts")?.zip(of_views("Alignment/Y-Shifts")?) {
        contents.shifts = across.into_iter().zip(down).map(|(across, down)| [-across, -down]).collect();
    }
    contents.references.flats = flats(&file, views, [rows, columns], sample_type);
    let is_normalised =
        sample_type.is_float() && contents.references.flats.as_ref().is_ok_and(ReferenceFrames::is_empty);
    contents.values = Some(if is_normalised { Values::Transmission } else { Values::Counts });
    read_geometry(&file, views, &mut contents)?;
    Ok(contents)
}

fn sample_type(path: &Path, code: u32) -> Result<SampleType> {
    match code {
        5 => Ok(SampleType::U16),
        10 => Ok(SampleType::F32),
        _ => {
            Err(Error::file(path, format!("its DataType is {code}, where 5 (u16) or 10 (f32) was expected")))
        }
    }
}

/// Several references were taken in even steps from the first view to the last.
fn flats(
    file: &Arc<Compound>,
    views: usize,
    frame_shape: [usize; 2],
    of_views: SampleType,
) -> Result<ReferenceFrames> {
    let is_there = |name: &String| file.length(name).is_ok_and(|length| length.is_some());
    let several: Vec<_> =
        (1..).map(|number| format!("MultiReferenceData/Image{number}")).take_while(is_there).collect();
    let (folder, names) = if several.is_empty() {
        ("ReferenceData", Vec::from_iter(Some("ReferenceData/Image".to_owned()).filter(is_there)))
    } else {
        ("MultiReferenceData", several)
    };
    let mut code = None;
    for name in [
        format!("{folder}/DataType"),
        format!("{folder}/ImageInfo/DataType"),
        "ReferenceData/DataType".into(),
    ] {
        code = code.or(file.integer(&name)?);
    }
    let mut flats = ReferenceFrames::default();
    if names.is_empty() {
        return Ok(flats);
    }
    let sample_type = code.map_or(Ok(of_views), |code| sample_type(&file.path, code))?;
    let count = names.len();
    let stack = Arc::new(StreamFrames::new(file, names.into_iter(), frame_shape, sample_type)?);
    for index in 0..count {
        let position = BEFORE_SCAN + (index * views) as f64 / (count - 1).max(1) as f64;
        flats.add(stack.clone(), index, &file.path, position);
    }
    Ok(flats)
}

fn read_geometry(file: &Compound, views: usize, contents: &mut Contents) -> Result<()> {
    let usable = |length: &f64| length.is_finite() && *length > 0.0;
    let pixel = file.floats("ImageInfo/PixelSize")?.first().map(|microns| microns / 1e4).filter(usable);
    contents.metadata.pixel_size_cm = pixel;
    if file.integer("ImageInfo/XrayGeometry")? != Some(CONE) {
        return Ok(());
    }
    let mut distance = |name: &str| -> Result<Option<f64>> {
        let centimetres: Vec<_> =
            file.floats(name)?.into_iter().take(views).map(|length| length.abs() / 10.0).collect();
        let first = centimetres.first().copied().filter(|length| length.is_finite());
        if first.is_some_and(|first| span(&centimetres) > 0.005 * first) {
            let text = format!("{name} changes during the scan, but its first value is used for all views");
            contents.remarks.push(Remark::warning(WarningCode::MetadataIgnored, text));
        }
        Ok(first)
    };
    let (Some(source), Some(beyond), Some(pixel)) =
        (distance("ImageInfo/StoRADistance")?.filter(usable), distance("ImageInfo/DtoRADistance")?, pixel)
    else {
        return Err(Error::file(
            &file.path,
            "it is of a cone beam, but lacks its distances or its pixel size",
        ));
    };
    contents.metadata = Metadata::of_scanner(source, source + beyond, pixel * (source + beyond) / source);
    Ok(())
}
