//! Applying the options to what the files hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use sinoray_core::{Error, Layout, Remark, Result, SampleType};

use super::adjustments::Adjustments;
use super::blank::refusing_blank_views;
use super::contents::{Contents, Metadata, Views};
use super::detector::Detector;
use super::movements::{StoredViews, asks_for_shifts};
use super::notes::{Note, as_notes};
use super::options::{Flip, ScanOptions, Values};
use super::references::ReferenceFrames;
use super::role::ByRole;
use super::series::listing::ALL_READY;
use super::sinograms::Sinograms;
use super::{angles, detect, exposure, reference_choice};
use crate::digest::Digest;
use crate::format::decoding::{DecodingBudget, check_unit_fits};
use crate::format::reordered::{COLUMNS_AS_ROWS, reordered};

/// An open scan. Only headers have been read.
pub struct Scan {
    format: String,
    sinograms: Sinograms,
    references: ByRole<ReferenceFrames>,
    angles: Option<Vec<f64>>,
    values: Option<Values>,
    metadata: Metadata,
    adjustments: Adjustments,
    stored_views: StoredViews,
    remarks: Vec<Remark>,
    /// The remarks again, since [`Scan::notes`] lends them out.
    notes: Vec<Note>,
    files: Vec<PathBuf>,
    input: PathBuf,
}

impl Scan {
    /// Opens a file, a folder of TIFF files or a glob of them.
    pub fn open(input: &Path, options: &ScanOptions) -> Result<Self> {
        let contents = detect::open_scan(input, options.dataset.as_deref(), options.memory, ALL_READY)?;
        Self::of_contents(contents.finished()?, input, options, 0)
    }

    /// `to_come` views have yet to arrive. The options count them too.
    pub(super) fn of_contents(
        mut contents: Contents,
        input: &Path,
        options: &ScanOptions,
        to_come: usize,
    ) -> Result<Self> {
        check_unit_fits(&*contents.frames, options.memory)?;
        let decoding = DecodingBudget::new(options.memory);
        contents.frames = decoding.limit(contents.frames);
        let layout = choose_layout(&contents, input, options.layout)?;
        let detector = choose_detector(&mut contents, options);
        let views = choose_views(&contents, input, layout, options, to_come)?;
        let stored_views: Vec<usize> = views.chosen.iter().map(|&view| views.all[view]).collect();
        if layout == Layout::Projections {
            // A scan that was cut short should fail before any work. Each read checks its own frames.
            for place in [0, stored_views.len() / 2, stored_views.len() - 1] {
                contents.frames.check_written(stored_views[place])?;
            }
        }
        let angles = angles::resolve(&mut contents, input, options, layout, &views)?;
        let [frames, rows, columns] = contents.frames.shape();
        let frame_shape = [if layout == Layout::Projections { rows } else { frames }, columns];
        detector.check_columns(frame_shape)?;
        let references =
            reference_choice::resolve(&mut contents, options, frame_shape, &detector, &views, &decoding)?;

        let Contents {
            summary,
            frames,
            exposures,
            mut movements,
            shifts,
            values: of_format,
            mut adjustments,
            mut metadata,
            mut remarks,
            mut files,
            ..
        } = contents;
        let values = options
            .values
            .or(of_format.filter(|_| references.flats.is_empty()))
            .or(likely_values(&references, frames.sample_type()));
        if values == Some(Values::Counts) {
            let of_views: Vec<_> =
                stored_views.iter().map(|&view| exposures.get(view).copied().unwrap_or_default()).collect();
            let relative =
                exposure::relative_to_flats(&of_views, &references, options.flat_scale, &mut remarks)?;
            adjustments.exposures = relative.map(Arc::from);
        }
        if options.flat_scale.is_some() && references.flats.is_empty() {
            return Err(Error::usage("flat_scale", "there are no flats to scale"));
        }
        let frames = refusing_blank_views(frames, layout, values, &views, input)?;
        adjustments.skipped_views = views.skipped;
        movements.retain(|places| places.len() == views.all.len());
        for places in &mut movements {
            *places = views.chosen.iter().map(|&view| places[view]).collect();
        }
        let is_shifted = shifts.as_flattened().iter().any(|&shift| shift != 0.0);
        let shifts =
            views.chosen.iter().filter(|_| is_shifted).map(|&view| detector.moved(shifts[view])).collect();
        metadata.center_row = metadata.center_row.and_then(|row| detector.row(row, frame_shape[0]));
        let sinograms = Sinograms::new(detector.apply(frames, layout), layout, stored_views);
        if options.values.is_none() && values == Some(Values::Attenuation) {
            remarks.push(Remark::info(
                "there are no flats, so the floats are taken as line integrals (`values`)",
            ));
        }
        files.sort();
        files.dedup();
        Ok(Self {
            format: summary,
            sinograms,
            references,
            angles,
            values,
            metadata,
            adjustments,
            stored_views: StoredViews {
                count: views.all.len() + to_come,
                chosen: views.chosen,
                movements,
                shifts,
            },
            notes: as_notes(&remarks),
            remarks,
            files,
            input: input.into(),
        })
    }

    /// The same scan with only every `step`th of its chosen views, its flats and its darks.
    #[doc(hidden)]
    #[must_use]
    pub fn thinned(&self, step: usize) -> Self {
        fn thin<T: Copy>(values: &[T], step: usize) -> Vec<T> {
            values.iter().copied().step_by(step).collect()
        }
        let StoredViews { count, chosen, movements, shifts } = &self.stored_views;
        let mut adjustments = self.adjustments.clone();
        adjustments.exposures = adjustments.exposures.map(|exposures| thin(&exposures, step).into());
        Self {
            format: self.format.clone(),
            sinograms: self.sinograms.thinned(step),
            references: ByRole { flats: self.flats().thinned(step), darks: self.darks().thinned(step) },
            angles: self.angles.as_deref().map(|angles| thin(angles, step)),
            values: self.values,
            metadata: self.metadata,
            adjustments,
            stored_views: StoredViews {
                count: *count,
                chosen: thin(chosen, step),
                movements: movements.iter().map(|places| thin(places, step)).collect(),
                shifts: thin(shifts, step),
            },
            remarks: self.remarks.clone(),
            notes: self.notes.clone(),
            files: self.files.clone(),
            input: self.input.clone(),
        }
    }

    /// What kind of input it is, in a few words.
    pub fn format(&self) -> &str {
        &self.format
    }

    /// The chosen views of every detector row.
    pub fn sinograms(&self) -> &Sinograms {
        &self.sinograms
    }

    /// The type of the projections' samples.
    pub fn sample_type(&self) -> SampleType {
        self.sinograms.sample_type()
    }

    /// The frames with beam and no sample.
    pub fn flats(&self) -> &ReferenceFrames {
        &self.references.flats
    }

    /// The frames with no beam.
    pub fn darks(&self) -> &ReferenceFrames {
        &self.references.darks
    }

    /// The angles of the chosen views, in radians, or an error that asks for them.
    pub fn angles(&self) -> Result<&[f64]> {
        self.angles.as_deref().ok_or_else(|| {
            let advice = "give their range in degrees, such as `range=180`, or a file with `angles`";
            Error::usage("range", format!("{} has no angles; {advice}", self.input.display()))
        })
    }

    /// What the samples are, or an error that asks.
    pub fn values(&self) -> Result<Values> {
        self.values.ok_or_else(|| {
            let holds = if self.darks().is_empty() {
                format!("{} values", self.sample_type())
            } else {
                "darks".into()
            };
            let advice = "give `flats`, or say whether it holds counts, transmission or attenuation";
            Error::usage("values", format!("{} has {holds} but no flats; {advice}", self.input.display()))
        })
    }

    /// What the files say of the set-up.
    pub fn metadata(&self) -> Metadata {
        self.metadata
    }

    /// What is done to the stored samples as they are read.
    #[doc(hidden)]
    pub fn adjustments(&self) -> &Adjustments {
        &self.adjustments
    }

    #[doc(hidden)]
    pub fn stored_views(&self) -> &StoredViews {
        &self.stored_views
    }

    /// What was assumed, left out or found doubtful.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// [`notes`](Self::notes) with their codes, for any front end.
    #[doc(hidden)]
    pub fn remarks(&self) -> Vec<Remark> {
        self.remarks.clone()
    }

    /// Those that still hold if each view is given its shifts.
    #[doc(hidden)]
    pub fn remarks_with_shifts(&self) -> Vec<Remark> {
        self.remarks.iter().filter(|remark| !asks_for_shifts(remark)).cloned().collect()
    }

    /// Every file that the scan is read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Changes if any of the files does: their names, sizes or times. Moving the
    /// scan as a whole does not change it.
    pub fn fingerprint(&self) -> Result<String> {
        let mut facts = Vec::new();
        for path in &self.files {
            let failed = |error| Error::io(path, error);
            let metadata = path.metadata().map_err(failed)?;
            let modified = metadata.modified().map_err(failed)?;
            // A time before 1970 counts as 0.
            let nanoseconds = modified.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos());
            let name = path.file_name().expect("a path that was read as a file has a name");
            facts.push((name, metadata.len(), nanoseconds));
        }
        facts.sort();
        let mut digest = Digest::default();
        for (name, length, nanoseconds) in facts {
            digest = digest
                .with(name.as_encoded_bytes())
                .with(&length.to_le_bytes())
                .with(&nanoseconds.to_le_bytes());
        }
        Ok(digest.to_string())
    }
}

fn choose_layout(contents: &Contents, input: &Path, stated: Option<Layout>) -> Result<Layout> {
    if contents.dimensions < 2 {
        return Err(Error::file(input, "expected a sinogram or a stack, but the array has one dimension"));
    }
    let known = if contents.dimensions == 2 { Some(Layout::Sinograms) } else { stated.or(contents.layout) };
    let input = input.display();
    let Some(layout) = known else {
        let [pages, rows, columns] = contents.frames.shape();
        let question = "say whether they are projections or sinograms";
        return Err(Error::usage(
            "layout",
            format!("{input} has {pages} pages of {rows} × {columns}; {question}"),
        ));
    };
    if layout == Layout::Sinograms && contents.views.is_some() {
        return Err(Error::usage(
            "layout",
            format!("{input} has an image_key, so its frames are projections"),
        ));
    }
    Ok(layout)
}

/// What the options say of the detector, or else the file.
fn choose_detector(contents: &mut Contents, options: &ScanOptions) -> Detector {
    let mut is_transposed = options.transpose.unwrap_or(contents.is_column_major);
    let flip = options.flip.or(contents.adjustments.flip).unwrap_or(Flip::None);
    contents.adjustments.is_transposed = is_transposed;
    contents.adjustments.flip = Some(flip).filter(|&flip| flip != Flip::None);
    contents.adjustments.columns = options.columns.clone();
    contents.adjustments.is_unsigned = options.unsigned;
    // Here it is the stored array that lies on its side, and not the detector.
    if is_transposed && (contents.is_column_major || contents.dimensions == 2) {
        contents.frames = reordered(contents.frames.clone(), COLUMNS_AS_ROWS);
        is_transposed = false;
    }
    Detector { flip, is_transposed, columns: options.columns.clone(), is_unsigned: options.unsigned }
}

fn choose_views(
    contents: &Contents,
    input: &Path,
    layout: Layout,
    options: &ScanOptions,
    to_come: usize,
) -> Result<Views> {
    let all = match &contents.views {
        Some(projections) => projections.clone(),
        None => (0..contents.view_axis_length(layout)).collect(),
    };
    if all.is_empty() {
        return Err(Error::file(input, "it has flats or darks, but no projections"));
    }
    let selection = options.views;
    let mut selected = selection.indices(all.len() + to_come);
    if selected.is_empty() {
        return Err(Error::usage("views", format!("{selection} picks none of the {} views", all.len())));
    }
    let count = selected.len();
    if let Some(range) = options.skip_views.iter().find(|range| range.end > count) {
        let cause = format!("there is no view {}: the {count} views are numbered from 0", range.end - 1);
        return Err(Error::usage("skip_views", cause));
    }
    // In falling order, the views that are still to come are the first ones.
    let absent_at_start = selected.iter().take_while(|&&view| view >= all.len()).count();
    selected.retain(|&view| view < all.len());
    if selected.is_empty() {
        return Err(Error::usage("views", format!("none of {selection} has arrived")));
    }
    let is_skipped =
        |place: &usize| options.skip_views.iter().any(|range| range.contains(&(absent_at_start + place)));
    let (skipped, kept): (Vec<_>, Vec<_>) = (0..selected.len()).partition(is_skipped);
    if kept.is_empty() {
        return Err(Error::usage("skip_views", format!("it leaves none of the {count} views")));
    }
    let chosen = kept.into_iter().map(|place| selected[place]).collect();
    Ok(Views { all, chosen, selected, skipped })
}

/// What the samples are if the user does not say; `None` where a guess would not be safe.
fn likely_values(references: &ByRole<ReferenceFrames>, sample_type: SampleType) -> Option<Values> {
    if !references.flats.is_empty() {
        Some(Values::Counts)
    } else if sample_type.is_float() && references.darks.is_empty() {
        Some(Values::Attenuation)
    } else {
        None
    }
}
