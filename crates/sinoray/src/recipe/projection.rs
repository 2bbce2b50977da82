use std::path::PathBuf;

use serde_json::Value;
use sinoray_core::WarningCode;
use sinoray_core::limits::{MAX_COLUMNS, MAX_SLICES, MAX_VIEWS, check_count, check_pixel_size};
use sinoray_io::{Metadata, StoredVolume, Values, angles_from_range, read_angles};

use super::{AnyGeometry, Lengths, Rays, Record, ScanFacts, for_option};
use crate::files::Projection;
use crate::options::{Center, Lamino, Options, PixelSize};
use crate::watcher::Watcher;
use crate::{Compat, Error, Geometry, Result, Unit};

/// The detector that a stored volume is projected onto.
pub(crate) struct ProjectionRecipe {
    pub geometry: AnyGeometry,
    rays: Rays,
    pub angle_file: Option<PathBuf>,
}

impl ProjectionRecipe {
    pub fn resolve(
        options: &Options,
        Projection { views, width, height }: Projection,
        volume: &StoredVolume,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        let angles = angles(options, views, watcher)?;
        let [slices, rows, columns] = volume.shape();
        let width = width.unwrap_or(columns);
        check_count("detector columns", width, MAX_COLUMNS).map_err(for_option("width"))?;
        let mut builder = Geometry::builder(angles.len(), width).angles(angles).slice_shape(rows, columns);
        match options.center {
            None => {}
            Some(Center::At(center)) if (-(width as f64)..2.0 * width as f64).contains(&center) => {
                builder = builder.center(center);
            }
            Some(_) => {
                return Err(Error::usage(
                    "center",
                    format!("expected a column on or near the detector's {width}"),
                ));
            }
        }

        let mut stated = Metadata::default();
        if let Some(record) = volume.description() {
            let differs =
                |key: &str, usual: Value| record.parameters.get(key).is_some_and(|value| *value != usual);
            if differs("roi", Value::Null) || differs("compat", Compat::default().name().into()) {
                watcher.warn(
                    WarningCode::VolumeOffAxis,
                    "the volume was made with `roi` or `compat`, so the axis may not be in its middle, as is assumed",
                );
            }
            stated.pixel_size_cm = record.voxel_size_cm.filter(|_| record.unit == Unit::PerCentimetre.name());
        }
        let lengths = Lengths::resolve(options, &stated)?;
        if let Some(size) = lengths.pixel_cm.filter(|_| options.pixel_size != Some(PixelSize::None)) {
            check_pixel_size(size).map_err(for_option("pixel_size"))?;
            let microns = (1e4 * size) as f32;
            watcher.info(format!("the values are taken as 1/cm, in voxels of {microns} µm (`pixel_size`)"));
            builder = builder.pixel_size_cm(size);
        }
        let source_of_angles = if options.angles.is_some() { "angles" } else { "range" };
        builder.clone().build().map_err(for_option(source_of_angles))?;

        let height = height.unwrap_or(Self::usual_height(options.lamino, [slices, columns]));
        check_count("detector rows", height, MAX_SLICES).map_err(for_option("height"))?;
        let rays = Rays::resolve(
            options,
            &ScanFacts::of_array([height, 1, width], None, Values::Attenuation),
            &lengths,
        )?;
        if height != slices && !rays.make_a_volume() {
            return Err(Error::usage(
                "height",
                "each slice has a row of its own, unless the beam is a cone or inclined",
            ));
        }
        Ok(Self {
            geometry: rays.geometry(builder, height, Some(slices))?,
            rays,
            angle_file: options.angles.clone(),
        })
    }

    /// The rows that hold the cylinder within a volume of so many slices and columns.
    pub fn usual_height(lamino: Option<Lamino>, [slices, columns]: [usize; 2]) -> usize {
        let Some(Lamino::Degrees(degrees)) = lamino else { return slices };
        let (sin, cos) = degrees.to_radians().sin_cos();
        (slices as f64 * cos.abs() + columns as f64 * sin.abs()).ceil() as usize
    }

    /// Sinograms are never resumed, so this only informs.
    pub fn record(&self) -> Record {
        let mut record = Record::default();
        record.set_angles(self.geometry.plane().angles());
        record.set("center", self.geometry.plane().center());
        self.rays.record(&mut record);
        record
    }
}

fn angles(options: &Options, views: Option<usize>, watcher: &mut Watcher<'_>) -> Result<Vec<f64>> {
    if let (Some(views), None) = (views, &options.angles) {
        check_count("views", views, MAX_VIEWS).map_err(for_option("views"))?;
    }
    let has_file = options.angles.is_some();
    let even =
        angles_from_range(views.unwrap_or(1), options.range, options.endpoint == Some(true), has_file)?;
    let Some(path) = &options.angles else {
        let no_range =
            || Error::usage("range", "give it in degrees, such as `range=180`, or a file with `angles`");
        let even = even.ok_or_else(no_range)?;
        return views
            .map(|_| even)
            .ok_or_else(|| Error::usage("views", "give their number, such as `views=900`"));
    };
    let (angles, remark) = read_angles(path, options.angle_unit)?;
    watcher.remarks(remark.as_slice());
    match views {
        Some(views) if views != angles.len() => Err(Error::usage(
            "views",
            format!("it is {views}, but {} has {} angles", path.display(), angles.len()),
        )),
        _ => Ok(angles),
    }
}
