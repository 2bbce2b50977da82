//! From a recipe to the geometry that a plan takes.

use super::{Rays, Recipe, for_option};
use crate::stream::Reach;
use crate::{Error, Geometry, GeometryBuilder, Plan, PlanBuilder, Result, VolumeBuilder, VolumeGeometry};

/// The geometry of slices that are each made alone, or of a volume.
#[derive(Clone, Debug)]
pub enum AnyGeometry {
    /// Level parallel rays, or fans.
    Slices(Geometry),
    /// A cone, or laminography.
    Volume(VolumeGeometry),
}

impl AnyGeometry {
    /// The views, the columns and a slice's grid.
    pub fn plane(&self) -> &Geometry {
        match self {
            Self::Slices(geometry) => geometry,
            Self::Volume(volume) => volume.plane(),
        }
    }

    pub(crate) fn reach(&self) -> Option<Reach> {
        match self {
            Self::Slices(_) => None,
            Self::Volume(volume) => Some(Reach::of_slices(volume)),
        }
    }

    pub(crate) fn plan(self) -> PlanBuilder {
        match self {
            Self::Slices(geometry) => Plan::builder(geometry),
            Self::Volume(volume) => Plan::for_volume(volume),
        }
    }

    pub(crate) fn projection(&self, resources: &crate::Resources) -> Result<crate::Operation> {
        match self {
            Self::Slices(geometry) => crate::Operation::projection(geometry, resources),
            Self::Volume(volume) => crate::Operation::volume_projection(volume, resources),
        }
    }
}

impl Rays {
    /// The same on a detector whose pixels are binned.
    pub fn binned(self, bin: usize) -> Self {
        let factor = bin as f64;
        let row = |row: f64| (row + 0.5) / factor - 0.5;
        match self {
            Self::Parallel => self,
            Self::Fan { source_distance } => Self::Fan { source_distance: source_distance / factor },
            Self::Cone { source_distance, center_row } => {
                Self::Cone { source_distance: source_distance / factor, center_row: row(center_row) }
            }
            Self::Inclined { degrees, center_row, depth } => {
                Self::Inclined { degrees, center_row: row(center_row), depth }
            }
        }
    }

    /// Puts them on a scan of so many rows, of which nothing else is unchecked. A cone has a slice for each row, unless
    /// it is told of another number of `slices`.
    pub fn geometry(self, scan: GeometryBuilder, rows: usize, slices: Option<usize>) -> Result<AnyGeometry> {
        let volume = |builder: VolumeBuilder, center_row: f64, depth: Option<usize>| {
            let builder = builder.center_row(center_row);
            depth.into_iter().fold(builder, VolumeBuilder::depth).build().map(AnyGeometry::Volume)
        };
        let too_near = |error| match error {
            Error::Invalid { .. } => {
                Error::usage("source_distance", format!("{error}; check its unit, or give a smaller `size`"))
            }
            other => other,
        };
        match self {
            Self::Parallel => scan.build().map(AnyGeometry::Slices),
            Self::Fan { source_distance } => {
                scan.source_distance(source_distance).build().map(AnyGeometry::Slices).map_err(too_near)
            }
            Self::Cone { source_distance, center_row } => {
                let depth = slices.filter(|&slices| slices != rows);
                volume(VolumeGeometry::cone(scan, rows, source_distance), center_row, depth).map_err(too_near)
            }
            Self::Inclined { degrees, center_row, depth } => {
                volume(VolumeGeometry::laminography(scan, rows, degrees), center_row, slices.or(depth))
                    .map_err(for_option("lamino"))
            }
        }
    }
}

impl Recipe {
    /// The corrected scan, with nothing yet said of its axis or its slices.
    pub fn scan_geometry(&self) -> GeometryBuilder {
        let [_, views, columns] = self.input.shape;
        let builder = Geometry::builder(views, columns / self.prepare.bin).compat(self.beam.compat);
        match &self.input.angles {
            Some(angles) => builder.angles(angles.iter().copied()),
            None => builder,
        }
    }

    /// The geometry about a centre, which counts unbinned pixels of the uncropped detector.
    pub fn geometry(&self, center: f64) -> Result<AnyGeometry> {
        let columns = self.input.shape[2];
        if !(-(columns as f64)..2.0 * columns as f64).contains(&self.cropped_center(center)) {
            return Err(Error::usage(
                "center",
                format!("{center} is far outside the detector's {columns} columns"),
            ));
        }
        let scan = self.with_grid(self.scan_geometry().center(self.binned_center(center)))?;
        self.rays().geometry(scan, self.row_map().slices(), None)
    }

    /// A centre counted from the first column that is used.
    pub fn cropped_center(&self, center: f64) -> f64 {
        center - self.input.columns().start as f64
    }

    /// The middle of the columns that are used, as a centre.
    pub fn middle_column(&self) -> f64 {
        let columns = self.input.columns();
        (columns.start + columns.end - 1) as f64 / 2.0
    }

    pub fn binned_center(&self, center: f64) -> f64 {
        (self.cropped_center(center) + 0.5) / self.prepare.bin as f64 - 0.5
    }

    /// Adds half-tomo, the voxel size and the grid to a scan, and checks it.
    pub fn with_grid(&self, scan: GeometryBuilder) -> Result<GeometryBuilder> {
        let mut builder = scan.half_tomo(self.beam.half_tomo);
        if let Some(size) = self.voxel_size_cm() {
            builder = builder.pixel_size_cm(size);
        }
        self.grid.add_to(builder)
    }

    /// Those of the corrected frames, which are binned, and turned about their middle row.
    pub fn rays(&self) -> Rays {
        let mut rays = self.beam.rays;
        if let Rays::Cone { center_row, .. } | Rays::Inclined { center_row, .. } = &mut rays {
            let middle_row = (self.input.shape[0] - 1) as f64 / 2.0;
            *center_row =
                middle_row + (*center_row - middle_row) / self.prepare.tilt_degrees().to_radians().cos();
        }
        rays.binned(self.prepare.bin)
    }

    /// The slices of a whole volume. They are numbered as the rows of the binned detector are.
    pub fn depth(&self) -> usize {
        let rows = self.row_map().slices();
        match self.beam.rays {
            Rays::Inclined { degrees, depth, .. } => {
                depth.unwrap_or(VolumeBuilder::usual_depth(rows, degrees))
            }
            _ => rows,
        }
    }
}
