//! The XML that makes a TIFF file OME-TIFF, with the record in an annotation.

use std::path::Path;

use sinoray_core::{Error, Result, SampleType};

use crate::disk::has_extension;
use crate::record::Description;

const SCHEMA: &str = "http://www.openmicroscopy.org/Schemas/OME/2016-06";
const BEFORE_RECORD: &str =
    r#"<CommentAnnotation ID="Annotation:0" Namespace="sinoray/record"><Value><![CDATA["#;

/// Whether a name ends as `.ome.tif` does.
pub(super) fn is_asked_for(target: &Path) -> bool {
    has_extension(&target.with_extension(""), &["ome"])
}

pub(super) fn pixel_type(description: &Description) -> Result<&'static str> {
    match description.sample_type {
        SampleType::F32 => Ok("float"),
        SampleType::U16 => Ok("uint16"),
        SampleType::U8 => Ok("uint8"),
        other => Err(Error::usage(
            "dtype",
            format!("OME-TIFF has no {other}; use u16 or f32, or a name without .ome"),
        )),
    }
}

pub(super) fn xml(description: &Description) -> Result<String> {
    let [slices, rows, columns] = description.shape;
    // Micrometres are the default unit, whose symbol is not ASCII.
    let sizes = description.voxel_micrometres().map_or(String::new(), |[z, y, x]| {
        format!(r#" PhysicalSizeX="{x}" PhysicalSizeY="{y}" PhysicalSizeZ="{z}""#)
    });
    // JSON has this sign only within its strings. Without it, no file's name can end the section.
    let record = description.to_json().replace('>', "\\u003e");
    Ok([
        r#"<?xml version="1.0" encoding="UTF-8"?>"#,
        &format!(r#"<OME xmlns="{SCHEMA}" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#),
        &format!(
            r#" xsi:schemaLocation="{SCHEMA} {SCHEMA}/ome.xsd" Creator="sinoray {}">"#,
            env!("CARGO_PKG_VERSION")
        ),
        r#"<Image ID="Image:0" Name="volume"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" BigEndian="false""#,
        &format!(r#" Type="{}" SizeX="{columns}" SizeY="{rows}" SizeZ="{slices}""#, pixel_type(description)?),
        &format!(r#" SizeC="1" SizeT="1"{sizes}><Channel ID="Channel:0:0" SamplesPerPixel="1"/>"#),
        &format!(
            r#"<TiffData IFD="0" PlaneCount="{slices}"/></Pixels><AnnotationRef ID="Annotation:0"/></Image>"#
        ),
        &format!("<StructuredAnnotations>{BEFORE_RECORD}{record}]]></Value></CommentAnnotation>"),
        "</StructuredAnnotations></OME>",
    ]
    .concat())
}

/// The record within such XML.
pub(super) fn record(xml: &str) -> Option<&str> {
    let (_, rest) = xml.strip_prefix("<?xml")?.split_once(BEFORE_RECORD)?;
    Some(rest.split_once("]]>")?.0)
}
