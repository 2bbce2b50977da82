//! What ImageJ needs in a TIFF file to show true lengths and values.

use sinoray_core::SampleType;

use crate::record::Description;

/// A further description for a file of so many pages; `None` if there is nothing to calibrate. ImageJ heeds the last
/// description, and only if it begins like this. Most other readers take the first, which stays the record.
pub(super) fn calibration(description: &Description, pages: usize) -> Option<String> {
    let spacing = description.slice_spacing();
    let mut lines = match description.voxel_size_cm {
        // The resolution's tags are in this unit.
        Some(size) => format!("unit=cm\nspacing={}\n", size * spacing),
        None if spacing != 1.0 => format!("unit=pixel\nspacing={spacing}\n"),
        None => String::new(),
    };
    if let Some((offset, step)) = description.offset_and_step() {
        // Function 0 is a straight line.
        lines += &format!("cf=0\nc0={offset}\nc1={step}\nvunit={}\n", description.unit);
    }
    let stack =
        if pages > 1 { format!("images={pages}\nslices={pages}\nloop=false\n") } else { String::new() };
    (!lines.is_empty() && description.layout().is_none()).then(|| format!("ImageJ=1.11a\n{stack}{lines}"))
}

pub(super) fn advice(description: &Description, is_bigtiff: bool) -> Option<&'static str> {
    if description.sample_type == SampleType::F16 {
        return Some("plain ImageJ cannot open f16; use `dtype=u16`, which is as small, or f32");
    }
    is_bigtiff.then_some(
        "plain ImageJ cannot open a TIFF file past 4 GiB; write a folder of slices for it, or x.ome.tif for Fiji's Bio-Formats",
    )
}
