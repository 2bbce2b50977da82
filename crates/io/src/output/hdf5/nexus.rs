//! The NeXus structure of an output: its record, its axes, and a dataset for its values.

use std::path::Path;

use rust_hdf5::{
    DatatypeMessage, FillTime, H5Dataset, H5File, H5Group, H5Type, Hyperslab, RegularHyperslab, Result,
    Selection,
};

use rust_hdf5::format::messages::filter::FilterPipeline;
use sinoray_core::Layout;

use super::exchange;
use super::write::{create_file, set_number, set_text, write_numbers, write_text};
use crate::record::{Description, StoredType};

pub(super) const VOLUME: &str = "/entry/reconstruction/data";
pub(super) const RECORD: &str = "/entry/sinoray/parameters/data";

/// Another file, whose slices a virtual dataset has as every `step`th from `first_slice` on.
pub(super) struct SourceFile {
    /// Its path from the folder of the file that refers to it.
    pub path: String,
    pub first_slice: usize,
    pub step: usize,
    pub slices: usize,
}

/// How a file holds its values.
pub(super) enum Values<'a> {
    Contiguous,
    InChunks([u64; 3], Option<FilterPipeline>),
    In(&'a [SourceFile]),
}

/// The dataset that holds the values.
pub(super) fn values_name(description: &Description) -> &'static str {
    if description.layout().is_some() { exchange::DATA } else { VOLUME }
}

/// Writes all of a file but its values.
pub(super) fn create(
    path: &Path,
    description: &Description,
    stored_type: StoredType,
    values: &Values<'_>,
) -> Result<H5File> {
    let shape = description.shape.map(|length| length as u64);
    let values = ValuesDataset { name: values_name(description), shape, stored_type, values };
    let file = create_file(path)?;
    let entry = create_group(&file.root_group(), "entry", "NXentry")?;
    write_record(&entry, description)?;
    if let Some(angles) = &description.angles {
        let data = values.create(&exchange::create_group(&file, angles)?)?;
        set_text(
            &data,
            "axes",
            if description.layout() == Some(Layout::Projections) { "theta:y:x" } else { "y:theta:x" },
        )?;
    } else {
        file.set_attr_string("default", "entry")?;
        entry.set_attr_string("default", "reconstruction")?;
        let group = create_group(&entry, "reconstruction", "NXdata")?;
        write_axes(&group, description)?;
        describe_values(&values.create(&group)?, description)?;
        describe_for_tomoscan(&group, description)?;
    }
    Ok(file)
}

fn create_group(parent: &H5Group, name: &str, class: &str) -> Result<H5Group> {
    let group = parent.create_group(name)?;
    group.set_attr_string("NX_class", class)?;
    Ok(group)
}

fn write_record(entry: &H5Group, description: &Description) -> Result<()> {
    let process = create_group(entry, "sinoray", "NXprocess")?;
    write_text(&process, "program", "sinoray")?;
    write_text(&process, "version", env!("CARGO_PKG_VERSION"))?;
    let note = create_group(&process, "parameters", "NXnote")?;
    write_text(&note, "type", "application/json")?;
    write_text(&note, "data", &description.to_json())
}

fn write_axes(group: &H5Group, description: &Description) -> Result<()> {
    group.set_attr_string("signal", "data")?;
    group.set_attr_string_array("axes", &["z", "y", "x"])?;
    let step = description.voxel_size_cm.unwrap_or(1.0);
    let units = if description.voxel_size_cm.is_some() { "cm" } else { "pixel" };
    let height = |&row: &usize| row as f64 * step / description.rows_a_slice as f64;
    let heights: Vec<_> = description.detector_rows.iter().map(height).collect();
    write_numbers(group, "z", &heights, units)?;
    let [_, rows, columns] = description.shape;
    for (name, length) in [("y", rows), ("x", columns)] {
        let positions: Vec<_> = (0..length).map(|index| index as f64 * step).collect();
        write_numbers(group, name, &positions, units)?;
    }
    Ok(())
}

/// ESRF's tomoscan looks for the values and the voxel where nabu puts them.
fn describe_for_tomoscan(group: &H5Group, description: &Description) -> Result<()> {
    create_group(group, "results", "NXcollection")?.create_soft_link("data", VOLUME)?;
    let configuration = create_group(group, "configuration", "NXcollection")?;
    let reconstruction = configuration.create_group("processing_options")?.create_group("reconstruction")?;
    match description.voxel_size_cm {
        Some(size) => write_numbers(
            &reconstruction,
            "voxel_size_cm",
            &[size * description.slice_spacing(), size, size],
            "cm",
        ),
        None => Ok(()),
    }
}

fn describe_values(data: &H5Dataset, description: &Description) -> Result<()> {
    set_text(data, "units", &description.unit)?;
    set_text(data, "interpretation", "image")?;
    if let Some(size) = description.voxel_size_cm {
        set_number(data, "voxel_size_cm", size)?;
    }
    if let Some((offset, step)) = description.offset_and_step() {
        set_number(data, "add_offset", offset)?;
        set_number(data, "scale_factor", step)?;
    }
    Ok(())
}

/// The dataset `data`.
struct ValuesDataset<'a> {
    /// Its whole name, which is the same in the sources.
    name: &'static str,
    shape: [u64; 3],
    stored_type: StoredType,
    values: &'a Values<'a>,
}

impl ValuesDataset<'_> {
    fn create(&self, group: &H5Group) -> Result<H5Dataset> {
        // HDF5 reads a lost source as the fill value, with no error. NaN at least shows.
        match self.stored_type {
            StoredType::F32 => self.create_as(group, f32::hdf5_type(), f32::NAN),
            StoredType::F16 => self.create_as(group, DatatypeMessage::f16_type(), half::f16::NAN.to_bits()),
            StoredType::U16 => self.create_as(group, u16::hdf5_type(), 0u16),
            StoredType::U8 => self.create_as(group, u8::hdf5_type(), 0u8),
        }
    }

    fn create_as<T: H5Type>(&self, group: &H5Group, datatype: DatatypeMessage, fill: T) -> Result<H5Dataset> {
        let mut builder = group.new_dataset::<T>().shape(self.shape).datatype(datatype);
        let sources = match self.values {
            Values::Contiguous => {
                return builder.early_allocation().fill_time(FillTime::Never).create("data");
            }
            Values::InChunks(chunk, None) => return builder.chunk(chunk).create("data"),
            Values::InChunks(chunk, Some(filters)) => {
                return builder.chunk(chunk).filter_pipeline(filters.clone()).create("data");
            }
            Values::In(sources) => *sources,
        };
        let [_, rows, columns] = self.shape;
        for source in sources {
            let slices = source.slices as u64;
            let (blocks, slices_per_block) = if source.step == 1 { (1, slices) } else { (slices, 1) };
            let slab = RegularHyperslab {
                start: vec![source.first_slice as u64, 0, 0],
                stride: vec![source.step as u64, 1, 1],
                count: vec![blocks, 1, 1],
                block: vec![slices_per_block, rows, columns],
            };
            let place = Selection::Hyperslab { rank: 3, form: Hyperslab::Regular(slab) };
            // HDF5 takes % for the start of a pattern.
            let path = source.path.replace('%', "%%");
            builder =
                builder.virtual_mapping(place, &path, self.name, [slices, rows, columns], Selection::All);
        }
        builder.fill_value(fill).create("data")
    }
}
