use std::path::PathBuf;

use sinoray_io::{Description, Destination, Existing, Storage};

use super::Record;
use crate::options::{Options, Plane, Series};
use crate::{Error, Result, SampleType};

/// How values are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Encoding {
    pub sample_type: SampleType,
    /// For integers. Without one, it is measured.
    pub window: Option<[f64; 2]>,
}

impl Encoding {
    pub fn resolve(options: &Options) -> Result<Self> {
        let sample_type = options.dtype.unwrap_or(SampleType::F32);
        Description::check_type(sample_type, options.window.is_some())?;
        Ok(Self { sample_type, window: options.window })
    }

    pub fn record(&self, record: &mut Record) {
        let Self { sample_type, window } = self;
        record.set("dtype", sample_type.name());
        record.set("window", window.map(Vec::from));
    }

    pub fn needs_measuring(&self) -> bool {
        !self.sample_type.is_float() && self.window.is_none()
    }
}

/// Where a result goes. None of it bears on the values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OutputRecipe {
    pub path: PathBuf,
    pub existing: Existing,
    pub in_parts: bool,
    pub storage: Storage,
    /// These two lead to calls whose recipes have the views or the region.
    pub series: Option<Series>,
    pub plane: Option<Plane>,
    pub preview: Option<PathBuf>,
    pub shifts: Option<PathBuf>,
}

impl OutputRecipe {
    /// `example` is a path for the message that asks for one.
    pub fn resolve(options: &Options, example: &str) -> Result<Self> {
        let missing = || Error::usage("output", format!("it is required, as in `output={example}`"));
        let mut storage = Storage::default();
        storage.compress = options.compress.unwrap_or_default();
        storage.chunks = options.chunks;
        storage.zarr_version = options.zarr_version.unwrap_or_default();
        Ok(Self {
            storage,
            series: options.series,
            plane: options.plane,
            path: options.output.clone().ok_or_else(missing)?,
            existing: Existing::from_flags(options.resume == Some(true), options.overwrite == Some(true)),
            in_parts: options.parts == Some(true),
            preview: options.preview.clone(),
            shifts: options.save_shifts.clone(),
        })
    }

    /// Has a claimed output stored as the options ask.
    pub fn lay_out(&self, destination: Destination) -> Result<Destination> {
        let destination = destination.stored_as(self.storage)?;
        if self.in_parts { destination.in_parts() } else { Ok(destination) }
    }
}
