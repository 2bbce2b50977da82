//! Single pictures of a scan and of its volume, for a viewer.

mod coarse;
mod detector;
mod loaded;
mod ruler;

use std::collections::BTreeMap;

use ndarray::{Array2, Axis};
use serde_json::Value;
use sinoray_core::memory::Bytes;
use sinoray_core::named_enum;

pub(super) use self::loaded::Loaded;
pub use self::ruler::Ruler;
use super::planes::narrowed;
use super::setup::Setup;
use super::{OpenScan, center, slices};
use crate::options::{Center, Options, Plane, Section};
use crate::recipe::Rays;
use crate::watcher::Watcher;
use crate::{Backend, Error, Method, Result, Unit, checks};

named_enum! {
    /// What a picture shows.
    pub enum Cut as "the kind of picture" {
        /// A slice.
        Xy = "xy",
        /// One row of every slice.
        Xz = "xz",
        /// One column of every slice.
        Yz = "yz",
        /// One view, as line integrals.
        Projection = "projection",
        /// One detector row, as line integrals.
        Sinogram = "sinogram",
        /// One view, as it is stored.
        RawProjection = "raw-projection",
        /// One detector row, as it is stored.
        RawSinogram = "raw-sinogram",
    }
}

impl Cut {
    /// Of the three axes of a volume, or of views, rows and columns: the one that it cuts, and those that run
    /// down and across it.
    pub fn axes(self) -> [usize; 3] {
        match self {
            Self::Xy | Self::Projection | Self::RawProjection => [0, 1, 2],
            Self::Xz | Self::Sinogram | Self::RawSinogram => [1, 0, 2],
            Self::Yz => [2, 0, 1],
        }
    }

    /// Whether it is a plane of the volume that every slice has a part in.
    pub fn is_vertical(self) -> bool {
        matches!(self, Self::Xz | Self::Yz)
    }
}

/// One plane of a volume or of a scan.
#[derive(Clone, Debug)]
pub struct Picture {
    /// Rows and columns.
    pub values: Array2<f32>,
    /// The axes of the whole, in the order of [`Cut::axes`].
    pub rulers: [Ruler; 3],
    /// The plane's number along the first of those.
    pub index: usize,
    /// Its own rows and columns. They are those of the whole unless it is coarse.
    pub pixels: [Ruler; 2],
    /// The unit of the values.
    pub unit: String,
    /// The length of 1 on a ruler.
    pub pixel_size_cm: Option<f64>,
    /// The options, with numbers for what was left to the scan.
    pub settled: Options,
    /// What a volume's record would say of how it was made.
    pub parameters: BTreeMap<String, Value>,
    /// Where and how it was reconstructed, if it was.
    pub made_by: Option<(Backend, Method)>,
}

impl Picture {
    /// A picture at full resolution, of which nothing else is known yet.
    pub fn new(values: Array2<f32>, rulers: [Ruler; 3], index: usize, unit: &str) -> Self {
        Self {
            values,
            rulers,
            index,
            pixels: [rulers[1], rulers[2]],
            unit: unit.into(),
            pixel_size_cm: None,
            settled: Options::default(),
            parameters: BTreeMap::new(),
            made_by: None,
        }
    }
}

impl OpenScan {
    /// The plane that is nearest to a place on its [`Ruler`], or else the middle one. With a `coarseness` above 1, it
    /// may be made from pixels that are binned by that factor, and from so many times fewer views. It leaves it to
    /// [`check`](Self::check) to doubt the samples.
    #[doc(hidden)]
    pub fn picture(
        &self,
        cut: Cut,
        place: Option<f64>,
        coarseness: usize,
        options: &Options,
        watcher: &mut Watcher<'_>,
    ) -> Result<Picture> {
        let options = self.for_pictures(options);
        if matches!(cut, Cut::RawProjection | Cut::RawSinogram) {
            return detector::raw(&self.scan, cut, place, &options, &watcher.cancel);
        }
        self.run_settled(&options, watcher, |setup, settled, watcher| {
            let rulers = rulers_of(setup, cut)?;
            let index = rulers[0].nearest(place);
            let coarse = coarse::picture(setup, settled, cut, rulers[0].place(index), coarseness, watcher)?;
            let picture = match coarse {
                Some(coarse) => Picture { rulers, index, ..coarse },
                None => make(setup, settled, cut, index, watcher)?,
            };
            Ok(Picture {
                pixel_size_cm: setup.recipe.beam.pixel_size_cm,
                settled: settled.clone(),
                parameters: setup.recipe.record(center_of(setup)).into_parameters(),
                ..picture
            })
        })
    }

    fn for_pictures(&self, options: &Options) -> Options {
        let bears_on_pictures = |flag: &crate::options::Flag| {
            flag.section != Section::Output && !["series", "shard", "strict"].contains(&flag.name.as_str())
        };
        self.complete(options).only(bears_on_pictures)
    }

    /// [`run`](Self::run) with the centre settled too.
    fn run_settled<R: Send>(
        &self,
        options: &Options,
        watcher: &mut Watcher<'_>,
        work: impl FnOnce(&Setup<'_>, &Options, &mut Watcher<'_>) -> Result<R> + Send,
    ) -> Result<R> {
        watcher.is_in_a_hurry = true;
        let outcome = self.run_unplaced(options, watcher, |setup, settled, watcher| {
            let mut settled = settled.clone();
            settled.center = Some(Center::At(center::given_or_found(setup, watcher)?));
            work(&setup.with(&settled)?, &settled, watcher)
        });
        watcher.is_in_a_hurry = false;
        outcome
    }
}

fn center_of(setup: &Setup<'_>) -> f64 {
    setup.recipe.beam.center.expect("a picture's centre is settled")
}

/// That of a volume's values. Those per pixel cannot be compared across binnings, and its name says so.
fn unit_of(setup: &Setup<'_>) -> String {
    match (setup.recipe.beam.pixel_size_cm, setup.recipe.prepare.bin) {
        (Some(_), _) => Unit::PerCentimetre.to_string(),
        (None, 1) => Unit::PerPixel.to_string(),
        (None, bin) => format!("1/({bin} pixels)"),
    }
}

fn rulers_of(setup: &Setup<'_>, cut: Cut) -> Result<[Ruler; 3]> {
    let all = match cut {
        Cut::Xy | Cut::Xz | Cut::Yz => rulers_of_volume(setup)?,
        _ => detector::rulers(setup.scan, setup.recipe.prepare.bin),
    };
    Ok(cut.axes().map(|axis| all[axis]))
}

/// Slices lie at their detector row, or in laminography at their height. Rows and columns count from the axis.
fn rulers_of_volume(setup: &Setup<'_>) -> Result<[Ruler; 3]> {
    let bin = setup.recipe.prepare.bin as f64;
    let height = |slice: usize| match setup.recipe.beam.rays {
        Rays::Inclined { .. } => (slice as f64 - (setup.recipe.depth() - 1) as f64 / 2.0) * bin,
        _ => slice as f64 * bin + (bin - 1.0) / 2.0,
    };
    let count = setup.whole.len();
    let first = height(setup.whole[0]);
    let step = if count > 1 { (height(setup.whole[count - 1]) - first) / (count - 1) as f64 } else { bin };
    let geometry = setup.recipe.geometry(center_of(setup))?;
    let [left, top] = geometry.plane().corner();
    let [rows, columns] = geometry.plane().slice_shape();
    Ok([
        Ruler { first, step, count },
        Ruler { first: top * bin, step: bin, count: rows },
        Ruler { first: left * bin, step: bin, count: columns },
    ])
}

fn make(
    setup: &Setup<'_>,
    settled: &Options,
    cut: Cut,
    index: usize,
    watcher: &mut Watcher<'_>,
) -> Result<Picture> {
    let rulers = rulers_of(setup, cut)?;
    // It is held as it is made, and again as it is sent.
    let needed = 8 * rulers[1].count as u64 * rulers[2].count as u64;
    if needed > setup.memory {
        let cause = format!("{} is too little: one picture needs {}", Bytes(setup.memory), Bytes(needed));
        return Err(Error::usage("memory", cause));
    }
    let line_integrals = match cut {
        Cut::Projection => detector::corrected_projection(setup, settled, index, watcher)?,
        Cut::Sinogram => detector::corrected_sinogram(setup, index, watcher)?,
        _ => return plane(setup, settled, cut, index, watcher),
    };
    Ok(Picture::new(line_integrals, rulers, index, "line integral"))
}

/// The call that makes only one plane of a volume.
fn setup_of_plane<'a>(volume: &Setup<'a>, settled: &Options, cut: Cut, index: usize) -> Result<Setup<'a>> {
    let center = center_of(volume);
    let mut options = settled.clone();
    if volume.recipe.method.is_auto() {
        // One plane by itself might get the other method.
        let resources = volume.running.resources().host_memory(volume.memory);
        options.method = Some(volume.plan(volume.recipe.geometry(center)?, resources).chosen_method()?);
    }
    if cut == Cut::Xy {
        let slice = vec![volume.whole[index]];
        return Ok(Setup { whole: slice.clone(), slices: slice, ..volume.with(&options)? });
    }
    let [columns, rows] = volume.region(center)?;
    let plane = if cut == Cut::Xz { Plane::Xz(rows.start + index) } else { Plane::Yz(columns.start + index) };
    volume.with(&narrowed(&options, plane).0)
}

fn plane(
    volume: &Setup<'_>,
    settled: &Options,
    cut: Cut,
    index: usize,
    watcher: &mut Watcher<'_>,
) -> Result<Picture> {
    let center = center_of(volume);
    let setup = &setup_of_plane(volume, settled, cut, index)?;
    let (values, plan) = match Loaded::for_slices(setup, center)? {
        Some(loaded) => loaded.reconstruct(setup, center, watcher)?,
        None => slices::reconstruct(setup, center, &std::env::temp_dir(), watcher)?,
    };
    setup.warn_of_geometry(&plan, center, watcher);
    checks::tell_of_fallback(plan.fallback(), watcher);
    let values = values.index_axis_move(Axis(cut.axes()[0]), 0);
    let picture = Picture::new(values, rulers_of(volume, cut)?, index, &unit_of(volume));
    Ok(Picture { made_by: Some((plan.backend(), plan.method())), ..picture })
}
