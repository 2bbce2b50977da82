//! What the options make of arrays, for the Python package. They go through the same recipe, and
//! get the same warnings, as a scan on disk.

mod finding;

use ndarray::ArrayView3;
use sinoray_core::WarningCode;
use sinoray_core::limits::{MAX_SLICES, MAX_VIEWS, check_count, check_shape};
use sinoray_io::{Beam, Length, Metadata, StoredViews, Values, angles_from_range};

pub use self::finding::{find_center, settle};
pub use crate::checks::tell_of_samples;
use crate::device::Device;
use crate::estimates::Estimates;
pub use crate::levels::ReducedSeries;
use crate::options::{Center, Options};
use crate::plausibility::{Probe, rows_to_probe};
pub use crate::recipe::AnyGeometry;
use crate::recipe::{Lengths, ProjectionRecipe, Recipe, Running, ScanFacts};
use crate::sampling::Normalised;
pub use crate::sampling::Stack;
use crate::stream::RowMap;
use crate::watcher::Watcher;
use crate::{
    Compat, Complex, Correction, Error, Filter, Geometry, Noise, NonFinite, Operation, Plan, Reduction,
    Resources, Result, Sample, VolumeBuilder, VolumeGeometry, checks, levels,
};

/// What only arrays can be told.
#[derive(Clone, Default)]
pub struct Extras {
    /// In radians.
    pub angles: Option<Vec<f64>>,
    pub axis_shifts: Option<Vec<f64>>,
    pub slice_shape: Option<[usize; 2]>,
    pub centered: Option<bool>,
    pub scale: Option<f64>,
    /// The slices in each call, for the automatic method.
    pub slices: Option<usize>,
    /// For a cone or laminography: the detector's rows, and for projection the volume's slices.
    pub rows: Option<usize>,
    pub depth: Option<usize>,
    /// A cone view by view, as [`VolumeGeometry::cone_vectors`] takes it.
    pub vectors: Option<Vec<[f64; 12]>>,
}

/// A filter's own response, if it has no name.
pub type Response = Option<Vec<Complex<f64>>>;

/// All that the options allow, for work on host arrays or on those of a GPU.
pub fn resources(options: &Options, device: Option<Device>) -> Result<Resources> {
    let running = Running::resolve(options)?;
    let mut resources = running.resources();
    if device.is_some() {
        resources = resources.device(device);
    }
    if let Some(bytes) = running.memory {
        resources = resources.host_memory(bytes);
    }
    if let Some(threads) = running.threads {
        resources = resources.threads(threads);
    }
    Ok(resources)
}

/// The GPU for work that takes only one, or `None` for the CPU.
pub fn only_device(options: &Options) -> Result<Option<Device>> {
    Running::resolve(options)?.only_device()
}

/// The recipe and the geometry for sinograms of `views × columns`, before any binning.
fn resolve([views, columns]: [usize; 2], extras: Extras, options: &Options) -> Result<(Recipe, AnyGeometry)> {
    check_count("views", views, MAX_VIEWS)?;
    if options.center == Some(Center::Auto) {
        return Err(Error::usage("center", "auto needs the data; use find_center first"));
    }
    let Extras { angles, axis_shifts, slice_shape, centered, scale, slices: _, rows, depth, vectors } =
        extras;
    let even = angles_from_range(views, options.range, options.endpoint == Some(true), angles.is_some())?;
    let angles = even.or(angles);
    if vectors.is_some() {
        check_beside_vectors(angles.is_some() || axis_shifts.is_some(), options)?;
    }
    check_count("detector rows", rows.unwrap_or(1), MAX_SLICES)?;
    let bin = options.bin.unwrap_or(1);
    let mut builder = Geometry::builder(views, columns / bin);
    if let Some(angles) = &angles {
        builder = builder.angles(angles.iter().copied());
    }
    if let Some(shifts) = axis_shifts {
        builder = builder.axis_shifts(shifts);
    }
    if let Some([rows, columns]) = slice_shape {
        builder = builder.slice_shape(rows, columns);
    }
    if let Some(centered) = centered {
        builder = builder.centered(centered);
    }
    if let Some(scale) = scale {
        builder = builder.scale(scale);
    }
    // So far only the arguments that are no options can be at fault, and their errors name them.
    builder.clone().build()?;

    let mut facts = ScanFacts::of_array([rows.unwrap_or(1), views, columns], angles, Values::Attenuation);
    // The array is cropped already, so the option says only where a centre counts from.
    facts.adjustments.columns = options.columns.clone();
    // Beside vectors, these count a cone's slices.
    let mut of_rays = options.clone();
    let depth = depth.or(of_rays.depth.take_if(|_| vectors.is_some()));
    of_rays.beam.take_if(|_| vectors.is_some());
    let recipe = Recipe::resolve(&of_rays, &facts)?;
    if let Some(angles) = &recipe.input.angles {
        builder = builder.angles(angles.iter().copied());
    } else if options.reverse == Some(true) {
        return Err(Error::usage("reverse", "it needs angles, or `range`"));
    }
    if let Some(center) = recipe.beam.center {
        builder = builder.center(if bin == 1 {
            recipe.cropped_center(center)
        } else {
            recipe.binned_center(center)
        });
    }
    if rows.is_none() && (vectors.is_some() || recipe.beam.rays.make_a_volume()) {
        let expected = "(rows, views, columns), for a cone or laminography";
        return Err(Error::invalid("the shape", expected, format!("({views}, {columns})")));
    }
    let scan = builder.compat(recipe.beam.compat);
    let rows = recipe.row_map().slices();
    let geometry = match vectors {
        Some(vectors) => {
            // An offset detector's grid needs the axis, so the vectors are asked for it first.
            let cone = |scan| {
                depth
                    .into_iter()
                    .fold(VolumeGeometry::cone_vectors(scan, rows, vectors.clone()), VolumeBuilder::depth)
                    .build()
            };
            let center = cone(scan.clone().slice_shape(1, 1))?.plane().center();
            AnyGeometry::Volume(cone(recipe.with_grid(scan.center(center))?)?)
        }
        None => recipe.rays().geometry(recipe.with_grid(scan)?, rows, depth)?,
    };
    Ok((recipe, geometry))
}

/// What a scan's file says of its beam, in the terms that hold once its samples are in memory.
pub struct StatedBeam {
    /// To the axis.
    pub source_distance_pixels: Option<f64>,
    /// From the axis to the detector.
    pub distance_cm: Option<f64>,
}

/// The options are those that the scan was read with.
pub fn stated_beam(metadata: &Metadata, options: &Options) -> Result<StatedBeam> {
    let lengths = Lengths::resolve(options, metadata)?;
    let source_distance_pixels = match metadata.source_distance {
        Some(Length::Pixels(pixels)) => Some(pixels),
        _ => lengths.source_cm.zip(lengths.pixel_cm).map(|(source, pixel)| source / pixel),
    };
    Ok(StatedBeam { source_distance_pixels, distance_cm: lengths.beyond_cm })
}

/// Refuses what vectors say themselves.
fn check_beside_vectors(has_angles: bool, options: &Options) -> Result<()> {
    let Options { center, source_distance, center_row, reverse, lamino, beam, bin, .. } = options;
    let is_said_twice = has_angles
        || center.is_some()
        || source_distance.is_some()
        || center_row.is_some()
        || reverse.is_some();
    if is_said_twice
        || lamino.is_some()
        || beam.is_some_and(|beam| beam != Beam::Cone)
        || bin.is_some_and(|bin| bin > 1)
    {
        let cause = "they are the whole geometry of a cone, so give no angles, centre, distance, binning or other beam";
        return Err(Error::usage("vectors", cause));
    }
    Ok(())
}

/// Also returns the geometry as it was asked for, since a plan for nabu may drop its pixel size.
pub fn plan(
    shape: [usize; 2],
    extras: Extras,
    response: Response,
    non_finite: NonFinite,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<(AnyGeometry, Plan)> {
    let slices = extras.slices;
    let (recipe, geometry) = resolve(shape, extras, options)?;
    let mut builder = recipe.plan(geometry.clone(), resources(options, None)?);
    if let Some(slices) = slices {
        builder = builder.expected_slices(slices);
    }
    let plan = builder.filter(recipe.filter.filter(response)).non_finite(non_finite).build()?;
    checks::tell_of_fallback(plan.fallback(), watcher);
    // nabu's Backprojector is silent, and so is what stands in for it.
    if recipe.beam.compat != Compat::Nabu {
        checks::warn_of_wedges(geometry.plane(), watcher);
        if let Some(departure) = plan.volume_geometry().and_then(VolumeGeometry::departure_from_a_circle) {
            let text =
                format!("{departure}, but they are weighted as a circular scan, so the values are not true");
            watcher.warn(WarningCode::NotCircular, text);
        }
        let center = recipe.beam.center.unwrap_or(recipe.middle_column());
        checks::warn_of_center(
            center,
            recipe.input.columns(),
            geometry.plane().angles(),
            recipe.beam.half_tomo,
            watcher,
        );
    }
    Ok((geometry, plan))
}

/// Projection onto sinograms of this shape.
pub fn projection(
    shape: [usize; 2],
    mut extras: Extras,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<(AnyGeometry, Operation)> {
    if let (Some(slices), Some([_, columns]), None) = (extras.depth, extras.slice_shape, extras.rows) {
        extras.rows = Some(ProjectionRecipe::usual_height(options.lamino, [slices, columns]));
    }
    let (_, geometry) = resolve(shape, extras, options)?;
    let operation = geometry.projection(&resources(options, None)?)?;
    checks::tell_of_fallback(operation.fallback(), watcher);
    Ok((geometry, operation))
}

/// The noise that a method would be told of a scan with these options, from its plain line integrals.
pub fn noise(integrals: &dyn Stack, options: &Options) -> Result<Option<Noise>> {
    let mut facts = ScanFacts::of_samples(integrals.shape(), options);
    facts.values = options.values.unwrap_or(Values::Attenuation);
    Recipe::resolve(options, &facts)?
        .noise(&Normalised { raw: integrals, correction: Correction::attenuation() }, Noise::ROWS)
}

/// The geometry and the filter of these options, for a caller that applies them itself.
pub fn geometry_and_filter(
    shape: [usize; 2],
    extras: Extras,
    response: Response,
    options: &Options,
) -> Result<(Geometry, Filter)> {
    let (recipe, geometry) = resolve(shape, extras, options)?;
    Ok((geometry.plane().clone(), recipe.filter.filter(response)))
}

/// The filter alone, on the GPU that holds the data if one does.
pub fn filtering(
    shape: [usize; 2],
    response: Response,
    non_finite: NonFinite,
    options: &Options,
    device: Option<Device>,
) -> Result<Operation> {
    let (recipe, _) = resolve(shape, Extras::default(), options)?;
    let filter = recipe.filter.filter(response);
    Operation::filtering(&filter, shape, recipe.beam.compat, non_finite, &resources(options, device)?)
}

/// The level that stands in for flats, from the middle row of a scan.
pub fn open_beam(middle_row: &dyn Stack, watcher: &mut Watcher<'_>) -> Result<f32> {
    let level = levels::open_beam(middle_row.sample(&[0], &Vec::from_iter(0..middle_row.shape()[1]))?)?;
    levels::tell_of_open_beam(level, watcher);
    Ok(level)
}

/// Reduces one series of frames, of which the first has this number among all flats or darks.
pub fn reduce<T: Sample>(
    frames: ArrayView3<'_, T>,
    reduction: Reduction,
    position: f64,
    first_number: usize,
) -> Result<ReducedSeries> {
    let frame = reduction.apply(frames)?;
    let means = levels::frame_sums(frames).into_iter().map(|sum| (sum / frame.len() as f64) as f32);
    Ok(ReducedSeries { position, levels: (first_number..).zip(means).collect(), frame })
}

/// What is known of raw samples that come from a scan on disk.
#[derive(Default)]
pub struct Origin {
    /// Those of the views, as multiples of the flats'.
    pub exposures: Option<Vec<f32>>,
    /// In radians, for the warnings.
    pub angles: Option<Vec<f64>>,
    /// If the samples are a band of the detector: its first row, and the detector's rows.
    pub band: Option<[usize; 2]>,
}

/// A tilt and shifts must be numbers or a file.
pub fn correction(
    raw: &dyn Stack,
    flats: Vec<ReducedSeries>,
    darks: Vec<ReducedSeries>,
    origin: Origin,
    options: &Options,
    watcher: &mut Watcher<'_>,
) -> Result<Correction> {
    let values = match (options.values, flats.is_empty(), darks.is_empty()) {
        (None | Some(Values::Counts), false, _) => Values::Counts,
        (Some(Values::Counts), true, _) | (None, true, false) => {
            return Err(Error::usage("flats", "counts need them"));
        }
        (values, true, true) => values.unwrap_or(Values::Attenuation),
        _ => return Err(Error::usage("values", "flats and darks apply only to counts")),
    };
    let [rows, views, columns] = raw.shape();
    let [first_row, detector_rows] = origin.band.unwrap_or([0, rows]);
    let mut facts = ScanFacts::of_samples([detector_rows, views, columns], options);
    facts.values = values;
    facts.angles = origin.angles.map(Into::into);
    facts.adjustments.exposures = origin.exposures.map(Into::into);
    let mut options = options.clone();
    options.read_shifts(&StoredViews::all(views))?;
    // The threshold needs the flats, and until then any will do.
    let mut provisional = options.clone();
    provisional.outliers =
        options.outliers.map(|threshold| if threshold == Options::AUTO_OUTLIERS { 1.0 } else { threshold });
    let recipe = Recipe::resolve(&provisional, &facts)?;
    recipe.prepare.check_shape(raw.shape())?;

    for (what, series) in [("the flats", &flats), ("the darks", &darks)] {
        series.iter().try_for_each(|series| check_shape(what, &[rows, columns], series.frame.shape()))?;
    }
    let probed = rows_to_probe(rows);
    let samples = raw.sample(&probed, &Vec::from_iter(0..views))?;
    let probe = Probe {
        raw: samples,
        column_step: 1,
        sample_type: raw.sample_type(),
        rows: &probed,
        flats: &flats,
        darks: &darks,
    };
    probe.examine(&recipe, None, watcher)?;
    let normalising = match levels::references(flats)? {
        Some(flats) => levels::counts(flats, levels::references(darks)?, &recipe),
        None if values == Values::Transmission => Correction::transmission(),
        None => Correction::attenuation(),
    };
    let scan = Normalised { raw, correction: normalising };
    options.settle_outliers(&scan, values, &Estimates::default(), watcher)?;
    Ok(Recipe::resolve(&options, &facts)?.prepare.complete_from(first_row, scan.correction))
}

/// Neighbouring detector rows that are corrected together, and which of the resulting slices are wanted.
pub struct Band {
    pub rows: std::ops::Range<usize>,
    pub slices: Vec<usize>,
}

/// What must be corrected for the slices of some rows of a scan, so that they are those of a whole volume.
/// It is nothing but those rows if the result is empty.
pub fn bands(detector_shape: [usize; 3], rows: &[usize], options: &Options) -> Result<Vec<Band>> {
    let recipe = Recipe::resolve(options, &ScanFacts::of_samples(detector_shape, options))?;
    let map = recipe.row_map();
    if map.margin() == 0 && recipe.prepare.bin == 1 {
        return Ok(Vec::new());
    }
    let slices = map.slices_of(rows);
    if slices.is_empty() {
        return Err(Error::usage("bin", "the scan's rows are in no whole bin"));
    }
    // Even without a margin, a band's slices must be near each other.
    let groups = slices.chunk_by(|a, b| a.abs_diff(*b) <= (2 * map.margin()).max(1));
    let band = |group: &[usize]| {
        let span = RowMap::span(group);
        let first = map.with_margin(&span).start;
        Band { rows: map.input_rows(&span), slices: group.iter().map(|slice| slice - first).collect() }
    };
    Ok(groups.map(band).collect())
}
