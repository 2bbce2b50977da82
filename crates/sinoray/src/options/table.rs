//! The table of options.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use sinoray_io::{AngleUnit, Beam, Compression, Flip, Length, Selection, Values, ZarrVersion};

use super::config::ConfigRemarks;
use super::flag::Rule;
use super::setting::Setting;
use super::values::{self, MayBeFile, named};
use super::{
    Call, Center, Flag, Gpus, Lamino, PixelSize, Plane, Rings, Section, Series, Shard, Shifts, Tilt,
    ValueKind,
};
use crate::{Backend, Compat, Error, Kernel, Layout, Method, Padding, Precision, Result, SampleType, Window};

// Who takes an option, beside `recon`, which takes them all.
const SCAN: &[Call] = &[Call::Info, Call::Center, Call::ReadScan, Call::FindCenter];
const ENGINE: &[Call] =
    &[Call::Center, Call::Project, Call::Correct, Call::FilterSinogram, Call::Reconstructor, Call::Projector];
const RAYS: &[Call] = &[Call::Center, Call::Project, Call::FindCenter, Call::Reconstructor, Call::Projector];
const INFO: &[Call] = &[Call::Info];
const CENTER: &[Call] = &[Call::Center];
const PROJECT: &[Call] = &[Call::Project];
const READ_SCAN: &[Call] = &[Call::ReadScan];
const FIND_CENTER: &[Call] = &[Call::FindCenter];
const CORRECT: &[Call] = &[Call::Correct];
const FILTER: &[Call] = &[Call::FilterSinogram];
const RECONSTRUCTOR: &[Call] = &[Call::Reconstructor];
const PROJECTOR: &[Call] = &[Call::Projector];
const NUFFT: &[Call] = &[Call::Nufft];

/// The first expression for an option whose kind is `Path`, and otherwise the second.
macro_rules! if_path {
    (Path, $then:expr, $otherwise:expr) => {
        $then
    };
    ($other:ident, $then:expr, $otherwise:expr) => {
        $otherwise
    };
}

/// A row is `field: type = parser, kind "VALUE", [calls], "help", rules;`.
macro_rules! options {
    ($($section:ident {$(
        $field:ident: $type:ty = $parse:path, $kind:ident $value_name:expr, [$($calls:ident),*],
        $help:literal $(, $rule:expr)*;
    )+})+) => {
        /// The options of [`reconstruct`](crate::files::reconstruct), named as on the command line.
        /// `None` means the default. Energies are in keV, lengths in cm and sizes in bytes.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Options {
            $($(#[doc = $help] pub $field: Option<$type>,)+)+
            pub(super) config_remarks: ConfigRemarks,
        }

        pub(super) static TABLE: LazyLock<Vec<Flag>> = LazyLock::new(|| {
            vec![$($(Flag {
                name: stringify!($field).replace('_', "-"),
                value_name: $value_name,
                help: $help,
                section: Section::$section,
                kind: ValueKind::$kind,
                calls: [&[Call::Recon][..], $($calls),*].concat(),
                field: stringify!($field),
                rules: vec![$($rule),*],
            },)+)+]
        });

        impl Options {
            /// Sets an option from text, as the command line gives it. A switch takes `true` or `false`.
            pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
                let refuse = |cause| Error::usage(name, cause);
                match name.replace('-', "_").as_str() {
                    $($(stringify!($field) => self.$field = Some($parse(text).map_err(refuse)?),)+)+
                    _ => return Err(refuse("there is no such option".into())),
                }
                Ok(())
            }

            pub(super) fn is_set(&self, field: &str) -> bool {
                match field {
                    $($(stringify!($field) => self.$field.is_some(),)+)+
                    _ => unreachable!("{field} is not in the table"),
                }
            }

            pub(super) fn unset(&mut self, field: &str) {
                match field {
                    $($(stringify!($field) => self.$field = None,)+)+
                    _ => unreachable!("{field} is not in the table"),
                }
            }

            /// The file that an option names, if it names one.
            pub(super) fn file_mut(&mut self, field: &str) -> Option<&mut PathBuf> {
                match field {
                    $($(stringify!($field) => if_path!($kind, self.$field.as_mut()?.file_mut(), None),)+)+
                    _ => None,
                }
            }

            /// An option's value in a configuration file, if it is set.
            pub(super) fn setting(&self, field: &str) -> Option<toml::Value> {
                match field {
                    $($(stringify!($field) => self.$field.as_ref().map(Setting::setting),)+)+
                    _ => unreachable!("{field} is not in the table"),
                }
            }

            pub(super) fn or_fields(self, other: Self) -> Self {
                Self {
                    $($($field: self.$field.or(other.$field),)+)+
                    config_remarks: self.config_remarks.and(other.config_remarks),
                }
            }
        }
    };
}

options! {
    Input {
        range: f64 = values::number, Scalar "DEG", [SCAN, PROJECT, RECONSTRUCTOR, PROJECTOR],
            "Evenly spaced views from 0 to DEG, which may be negative; the end is left out unless --endpoint",
            Rule::suits("angles", |options| options.angles.is_none());
        endpoint: bool = values::switch, Switch "", [SCAN, PROJECT, RECONSTRUCTOR, PROJECTOR],
            "The last view is at the end of --range",
            Rule::suits("range", |options| options.endpoint == Some(false) || options.range.is_some()),
            Rule::suits("angles", |options| options.endpoint == Some(false) || options.angles.is_none());
        angles: PathBuf = values::path, Path "FILE", [SCAN, PROJECT],
            "One angle for each view, as text, CSV or .npy";
        angle_column: String = values::words, Scalar "NAME|N", [SCAN],
            "The column of --angles that holds them, by its heading or counted from 0 (the one headed as angles)",
            Rule::needs("angles", "it needs `angles`", |options| options.angles.is_some());
        angle_unit: AngleUnit = named, Scalar "deg|rad", [SCAN, PROJECT, RECONSTRUCTOR, PROJECTOR],
            "The unit of stored angles (as stated with them, or else by their span)";
        flats: PathBuf = values::path, Path "PATH", [SCAN],
            "Flats in place of the scan's own: a file, folder, glob, FILE::/DATASET, or none",
            Rule::suits("values", |options| is_none(&options.flats) || may_be_counts(options));
        darks: PathBuf = values::path, Path "PATH", [SCAN],
            "Darks in place of the scan's own, likewise",
            Rule::suits("values", |options| is_none(&options.darks) || may_be_counts(options));
        skip_flats: Vec<usize> = values::indices, List "I,J", [SCAN],
            "Leave these flats out, counted from 0",
            Rule::suits("flats", |options| !is_none(&options.flats));
        skip_darks: Vec<usize> = values::indices, List "I,J", [SCAN],
            "Leave these darks out, counted from 0",
            Rule::suits("darks", |options| !is_none(&options.darks));
        dark_value: f64 = values::number, Scalar "N", [SCAN],
            "A constant dark, in place of the scan's own darks (from the file)",
            Rule::suits("darks", |options| options.darks.is_none() || is_none(&options.darks)),
            Rule::suits("values", may_be_counts);
        flat_scale: f64 = values::number, Scalar "F", [SCAN],
            "A factor on the flats above the dark, for flats of another exposure time (from the file)",
            Rule::suits("flats", |options| !is_none(&options.flats)),
            Rule::suits("values", may_be_counts);
        unsigned: bool = values::switch, Switch "", [SCAN],
            "Read signed integers of projections, flats and darks as unsigned";
        values: Values = named, Scalar "KIND", [SCAN, CORRECT],
            "counts, transmission or attenuation (counts if there are flats, attenuation for floats without)";
        layout: Layout = named, Scalar "ORDER", [SCAN, CORRECT, RECONSTRUCTOR],
            "projections or sinograms: the order of a 3D array (sinograms for .npy; projections for HDF5 and a TIFF series)";
        dataset: String = values::words, Scalar "PATH", [SCAN, PROJECT],
            "The HDF5 dataset or entry, where the layout is unknown or there are several";
        rows: Selection = named, Indices "A:B[:STEP]", [SCAN],
            "Detector rows, as a Python slice, in unbinned pixels (all)";
        views: Selection = named, Indices "A:B[:STEP]", [SCAN],
            "Views, as a Python slice; their angles follow (all)";
        skip_views: Vec<Range<usize>> = values::index_ranges, List "I,J,A:B", [SCAN],
            "Leave these views out, counted from 0 among those that --views chooses";
        series: Series = values::series, Indices "VIEWS[:STEP]", [],
            "A time series: a volume of each VIEWS views, STEP apart; -o has {index}, or is Zarr and gets a time axis";
        flip: Flip = named, Scalar one_of(Flip::ALL), [SCAN],
            "Mirror the frames left to right, upside down or both (from the file)";
        transpose: bool = values::switch, Switch "", [SCAN],
            "Swap the rows and columns of the frames, for a horizontal rotation axis (from the file)";
        columns: Range<usize> = values::columns, Indices "A:B", [SCAN],
            "Use only these detector columns; --center still counts from the uncropped detector (all)";
        bin: usize = values::count, Scalar "N", [INFO, CENTER, FIND_CENTER, CORRECT],
            "Bin rows and columns (1)";
        pixel_size: PixelSize = values::pixel_size, Scalar "LENGTH", [SCAN, PROJECT, CORRECT, RECONSTRUCTOR, PROJECTOR],
            "Such as 1.3um, for values in 1/cm; none keeps them per pixel (from the file)";
    }
    Geometry {
        beam: Beam = named, Scalar one_of(Beam::ALL), [RAYS, CORRECT],
            "How the rays spread: not at all, within each slice, or from one point (from the file, or parallel)";
        source_distance: Length = values::length, Scalar "LENGTH", [RAYS, CORRECT],
            "From the source to the axis, such as 80mm or 4000px; --pixel-size is the pixel at the axis (from the file)",
            Rule::suits("lamino", |options| options.lamino.is_none());
        detector_distance: f64 = values::distance, Scalar "LENGTH", [RAYS, CORRECT],
            "From the source to the detector, such as 900mm; with --detector-pixel it gives the pixel size (from the file)";
        detector_pixel: f64 = values::distance, Scalar "LENGTH", [RAYS, CORRECT],
            "The pitch of the detector itself, such as 0.2mm (from the file)",
            Rule::suits("pixel_size", |options| !matches!(options.pixel_size, Some(PixelSize::Centimetres(_))));
        center_row: f64 = values::number, Scalar "Y", [RAYS],
            "The row that the central ray meets, in a cone or in laminography (from the file, or the middle)";
        reverse: bool = values::switch, Switch "", [CENTER, FIND_CENTER, RECONSTRUCTOR],
            "The stage turns the other way than the angles say (for a scanner's own file, from the data)";
        lamino: Lamino = values::lamino, Scalar "DEG|auto", [RAYS],
            "Laminography, with the beam inclined to the slices by DEG (0)",
            Rule::needs("beam", "it needs a parallel beam", |options| matches!(options.beam, None | Some(Beam::Parallel)));
        depth: usize = values::count, Scalar "N", [CENTER, RECONSTRUCTOR],
            "The slices of laminography, among which --rows chooses (as many as the axis shows)",
            Rule::needs("lamino", "it needs `lamino`", |options| options.lamino.is_some());
    }
    Corrections {
        air: Range<usize> = values::columns, Indices "A:B", [CENTER, CORRECT],
            "Columns that never see the sample, used to follow a drifting beam";
        outliers: f64 = values::threshold, Scalar "THRESHOLD|auto", [CENTER, CORRECT],
            "Replace pixels whose transmission exceeds the local median by this much, such as 0.04; auto stays above the noise";
        outlier_size: usize = values::count, Scalar "N", [CENTER, CORRECT],
            "The side of that median: 3, 5, 7 or 9 (3)",
            Rule::needs("outliers", "it needs `outliers`", |options| options.outliers.is_some());
        rings: Rings = named, Scalar one_of(Rings::ALL), [CENTER, CORRECT],
            "Stripe removal; double-flat is the gentlest (none)";
        vo: [f64; 3] = values::numbers, List "SNR,LARGE,SMALL", [CENTER, CORRECT],
            "For --rings vo: a lower SNR finds more stripes; the others are odd widths of medians (3,51,21; narrower below 2048 columns)",
            Rule::needs("rings", "it needs `rings=vo`", |options| options.rings == Some(Rings::Vo));
        munch: [f64; 3] = values::numbers, List "LEVELS,ORDER,SIGMA", [CENTER, CORRECT],
            "For --rings munch: wavelet levels, Daubechies order, damping width (4,8,1; fewer levels below 1024 columns)",
            Rule::needs("rings", "it needs `rings=munch`", |options| options.rings == Some(Rings::Munch));
        double_flat: usize = values::count, Scalar "WIDTH", [CENTER, CORRECT],
            "For --rings double-flat: the odd width of its median, which takes stripes of less than half that (7)",
            Rule::needs("rings", "it needs `rings=double-flat`", |options| options.rings == Some(Rings::DoubleFlat));
        beam_hardening: [f64; 2] = values::polynomial, List "C2[,C3]", [CENTER, CORRECT],
            "Line integrals p become p + C2·p² + C3·p³, such as 0.05";
        paganin: f64 = values::number, Scalar "DELTA_BETA", [CENTER, CORRECT],
            "Paganin phase retrieval; it needs the energy, the distance and the pixel size";
        energy: f64 = values::energy, Scalar "ENERGY", [CENTER, CORRECT],
            "The beam's energy, such as 20keV (from the file)";
        distance: f64 = values::distance, Scalar "LENGTH", [CENTER, CORRECT],
            "From sample to detector, such as 10cm (from the file)";
        unsharp: [f64; 2] = values::numbers, List "COEFF,SIGMA", [CENTER, CORRECT],
            "Unsharp mask on the projections, such as 1,1.5";
        smooth: f64 = values::number, Scalar "SIGMA", [CENTER, CORRECT],
            "Gaussian smoothing of the projections, in pixels";
        tilt: Tilt = values::tilt, Scalar "DEG|auto", [CENTER, CORRECT],
            "Undo a lean of the axis, which is positive where it moves to higher columns in later rows (0)";
        shifts: Shifts = values::shifts, Path "FILE|auto|stored", [CENTER, CORRECT],
            "Undo the shifts of each view: a line each, in pixels towards higher columns, then higher rows (none)";
    }
    Reconstruction {
        center: Center = values::center, Scalar "X|auto", [PROJECT, CORRECT],
            "The column of the rotation axis in unbinned pixels, the first column's middle being 0 (auto)";
        half_tomo: bool = values::switch, Switch "", [CENTER, FIND_CENTER, RECONSTRUCTOR],
            "A 360° scan with the axis near one edge (from the file; --half-tomo=false overrides it)";
        filter: Window = named, Scalar "NAME", [CENTER, RECONSTRUCTOR, FILTER],
            "ramlak, shepp-logan, cosine, hamming, hann, tukey, lanczos, parzen, sirt, hilbert or none (ramlak)",
            Rule::needs("method", NO_FILTER, is_direct);
        cutoff: f64 = values::number, Scalar "F", [CENTER, RECONSTRUCTOR, FILTER],
            "The filter's end, as a fraction of the Nyquist frequency (1)",
            Rule::needs("method", NO_FILTER, is_direct);
        padding: Padding = named, Scalar "MODE", [CENTER, RECONSTRUCTOR, FILTER],
            "edge, zeros, reflect, symmetric or wrap (edge)",
            Rule::needs("method", NO_FILTER, is_direct);
        size: usize = values::count, Scalar "N", [CENTER, RECONSTRUCTOR],
            "The side of a slice in pixels (the field of view)";
        roi: [Selection; 2] = values::region, List "X0:X1,Y0:Y1", [CENTER, RECONSTRUCTOR],
            "Only these columns and rows of each slice";
        clip_circle: bool = values::switch, Switch "", [CENTER, RECONSTRUCTOR],
            "Fill the pixels outside the circle that the scan covers";
        fill: f32 = values::any_float, Scalar "VALUE", [CENTER, RECONSTRUCTOR],
            "What --clip-circle fills with (0)",
            Rule::needs("clip_circle", "it needs `clip_circle=true`", |options| options.clip_circle == Some(true));
        method: Method = named, Scalar one_of(Method::ALL), [CENTER, RECONSTRUCTOR],
            "Direct backprojection, the Fourier method, the faster of them, or an iterative method; tv suits few views and noise (fbp)";
        iterations: usize = values::count, Scalar "N", [CENTER, RECONSTRUCTOR, FILTER],
            "For an iterative method, or --filter sirt (20 for tv and cgls, 100 for sirt)",
            Rule::needs("method", "it needs `method=tv`, sirt or cgls, or `filter=sirt`", has_iterations),
            Rule::suits("filter", has_iterations);
        strength: f64 = values::number, Scalar "F", [CENTER, RECONSTRUCTOR],
            "For --method tv: a factor on the weight that the noise gives; more is smoother (1)",
            Rule::needs("method", "it needs `method=tv`", |options| options.method == Some(Method::Tv));
        positive: bool = values::switch, Switch "", [CENTER, RECONSTRUCTOR],
            "For --method tv or sirt: allow no negative values (on for tv; --positive=false turns it off)",
            Rule::needs("method", "it needs `method=tv` or sirt", may_be_positive);
        extend: f64 = values::number, Scalar "F", [CENTER, RECONSTRUCTOR],
            "For an iterative method: solve on a grid F times as wide, to hold a sample that leaves the field, such as 1.5 (1)",
            Rule::needs("method", "it needs `method=tv`, sirt or cgls", |options| !is_direct(options));
        compat: Compat = named, Scalar "nabu", [CENTER, RECONSTRUCTOR, FILTER],
            "Take the defaults and quirks of nabu's Backprojector",
            Rule::needs("method", "nabu's Backprojector has no iterative method", |options| is_direct(options) || options.compat != Some(Compat::Nabu));
    }
    Running {
        backend: Backend = named, Scalar "auto|cpu|cuda", [ENGINE, NUFFT],
            "Where to compute; auto says when and why it uses the CPU, cuda fails instead (auto)";
        gpus: Gpus = values::gpus, List "0,1|all", [ENGINE, NUFFT],
            "The GPUs to use (0; for a shard, one by its rank on the node)";
        shard: Shard = values::shard, Fraction "I/N|auto", [],
            "Make only part I of N, counted from 0; auto asks Slurm or MPI. sinoray merge joins the parts";
        precision: Precision = named, Scalar "auto|f32", [CENTER, RECONSTRUCTOR],
            "f32 rules out f16 operands (auto)";
        kernel: Kernel = named, Scalar "NAME", [CENTER, RECONSTRUCTOR],
            "Force a kernel of --method fbp; sinoray devices lists them",
            Rule::needs("method", "it applies only to `method=fbp`", |options| matches!(options.method, None | Some(Method::Fbp | Method::Auto))),
            Rule::suits("backend", kernel_suits_backend),
            Rule::suits("precision", |options| options.precision != Some(Precision::F32) || options.kernel.is_none_or(Kernel::is_f32));
        memory: u64 = values::bytes, Scalar "SIZE", [ENGINE],
            "Host memory for data, such as 2G (4G, or half of what is available if that is less)";
        gpu_memory: u64 = values::bytes, Scalar "SIZE", [ENGINE],
            "Memory for data on each GPU (nine tenths of what is free, at most)";
        threads: usize = values::count, Scalar "N", [ENGINE, NUFFT, READ_SCAN, FIND_CENTER],
            "Threads to use (one for each core)";
        strict: bool = values::switch, Switch "", [CENTER],
            "Fail on any warning that bears on the values, and write nothing";
        scratch: PathBuf = values::path, Path "DIR", [CENTER],
            "Where to keep a compressed scan, or the rows of a cone or of laminography, that do not fit the memory (beside the output)";
    }
    Output {
        output: PathBuf = values::path, Path "OUTPUT", [CENTER, PROJECT],
            "x.npy, x.tif, x.ome.tif, x.h5, x.zarr, or a folder x/";
        dtype: SampleType = named, Scalar "f32|f16|u16|u8", [],
            "The type of the stored values (f32)";
        window: [f64; 2] = values::window, Interval "LO:HI", [],
            "The values that integers span (from a sample of slices)",
            Rule::suits("dtype", |options| options.dtype.is_some_and(|dtype| !dtype.is_float()));
        parts: bool = values::switch, Switch "", [PROJECT],
            "Write HDF5 as a master file over parts in FILE.parts/, which threads write in parallel";
        compress: Compression = named, Scalar one_of(Compression::ALL), [PROJECT],
            "For HDF5 and Zarr; h5py needs hdf5plugin to read it (none)";
        chunks: [usize; 3] = values::chunk, List "Z,Y,X", [PROJECT],
            "The shape of a chunk (64,64,64 in Zarr; none in HDF5, or 4,256,256 with --compress)";
        zarr_version: ZarrVersion = named, Scalar one_of(ZarrVersion::ALL), [PROJECT],
            "Of OME-Zarr; older viewers need 0.4 (0.5)";
        plane: Plane = values::plane, Scalar "xz=ROW|yz=COLUMN", [],
            "Make only one vertical slice, as one image, such as xz=3";
        preview: PathBuf = values::path, Path "FILE.png", [],
            "A picture of the three middle planes; without -o, only those are made";
        save_shifts: PathBuf = values::path, Path "FILE", [CENTER],
            "Also write the shifts that were used or found, as --shifts takes them";
        overwrite: bool = values::switch, Switch "", [CENTER, PROJECT],
            "Replace an existing output, once the new one is complete";
        resume: bool = values::switch, Switch "", [],
            "Keep the finished slices of an interrupted run";
    }
}

/// The names of an enum, as `a|b`. The table is made once, so little is leaked.
fn one_of(variants: &[impl Display]) -> &'static str {
    variants.iter().map(ToString::to_string).collect::<Vec<_>>().join("|").leak()
}

/// Whether flats or darks are turned off.
fn is_none(place: &Option<PathBuf>) -> bool {
    place.as_deref() == Some(Path::new("none"))
}

fn may_be_counts(options: &Options) -> bool {
    matches!(options.values, None | Some(Values::Counts))
}

fn kernel_suits_backend(options: &Options) -> bool {
    match options.backend.unwrap_or_default() {
        Backend::Auto => true,
        Backend::Cpu => !options.kernel.is_some_and(Kernel::is_cuda),
        Backend::Cuda => options.kernel.is_none_or(Kernel::is_cuda),
    }
}

const NO_FILTER: &str = "an iterative method has no filter";

fn is_direct(options: &Options) -> bool {
    !options.method.is_some_and(Method::is_iterative)
}

fn has_iterations(options: &Options) -> bool {
    !is_direct(options) || options.filter == Some(Window::Sirt)
}

fn may_be_positive(options: &Options) -> bool {
    options.positive == Some(false) || matches!(options.method, Some(Method::Tv | Method::Sirt))
}
