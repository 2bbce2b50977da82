//! A batch as a CSV file, and as a page that needs no other file and runs no script. The template escapes all text.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, PreEscaped, html};
use ndarray::Axis;
use sinoray_io::{Part, SideFile, StoredVolume, display_window, png_bytes, shrunk};

use super::{Batch, BatchOptions, BatchScan, NAME};
use crate::files::template::has_field;
use crate::files::{Options, Warning};
use crate::{Error, Result};

const COLUMNS: [&str; 9] =
    ["name", "status", "center", "seconds", "warnings", "stands_out", "error", "input", "output"];
/// What the two files begin with. A later run replaces them, and no others.
const TABLE_START: &str = "name,status,center,seconds,";
const PAGE_START: &str = r#"<!DOCTYPE html><html lang="en" class="sinoray-batch">"#;
const THUMBNAIL_SIDE: usize = 256;

pub(super) struct Tables {
    table: (PathBuf, SideFile),
    report: (PathBuf, SideFile),
}

impl Tables {
    pub fn claim(
        options: &Options,
        batch: &BatchOptions,
        shard: Option<Part>,
        inputs: &[PathBuf],
    ) -> Result<Self> {
        let template = options.output.as_deref().expect("a batch without an output is refused");
        let folder = template.ancestors().find(|folder| !has_field(folder, NAME)).unwrap_or(Path::new(""));
        let claim = |given: &Option<PathBuf>, extension: &str, start: &str| {
            let path = given.clone().unwrap_or_else(|| folder.join("batch").with_extension(extension));
            let path = shard.map_or(path.clone(), |part| path.with_extension(format!("{part}.{extension}")));
            let mut bytes = vec![0; start.len()];
            let is_own = path.is_file()
                && std::fs::File::open(&path).and_then(|mut file| file.read_exact(&mut bytes)).is_ok()
                && bytes == start.as_bytes();
            SideFile::claim(&path, is_own || options.overwrite == Some(true), inputs).map(|file| (path, file))
        };
        let tables = Self {
            table: claim(&batch.table, "csv", TABLE_START)?,
            report: claim(&batch.report, "html", PAGE_START)?,
        };
        if tables.table.0 == tables.report.0 {
            return Err(Error::usage("report", "it names the table; give it a file of its own"));
        }
        Ok(tables)
    }

    /// Some warnings show only as slices are made, so a volume that is kept gets those of the earlier table.
    pub fn restore_warnings(&self, scans: &mut [BatchScan]) {
        let Ok(reader) = csv::Reader::from_path(&self.table.0) else { return };
        let column = |name| COLUMNS.iter().position(|&column| column == name).expect("it is a column");
        for row in reader.into_records().map_while(Result::ok).filter(|row| row.len() == COLUMNS.len()) {
            let is_its_own =
                |scan: &&mut BatchScan| as_text(scan.output.display().to_string()) == row[column("output")];
            let Some(scan) = scans.iter_mut().find(is_its_own).filter(|scan| scan.status() == "kept") else {
                continue;
            };
            for code in row[column("warnings")].split(' ').flat_map(str::parse) {
                if scan.warnings.iter().all(|warning| warning.code != code) {
                    scan.warnings.push(Warning::new(code, "the run that made it had this warning"));
                }
            }
        }
    }

    pub fn write(self, scans: Vec<BatchScan>) -> Result<Batch> {
        self.table.1.write(&table(&scans).map_err(|error| Error::file(&self.table.0, error))?)?;
        self.report.1.write(&page(&scans))?;
        Ok(Batch { scans, table: self.table.0, report: self.report.0 })
    }
}

/// A spreadsheet would run a cell that begins like a formula.
fn as_text(cell: String) -> String {
    if cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}")
    } else {
        cell
    }
}

fn table(scans: &[BatchScan]) -> Result<String, Box<dyn std::error::Error>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS)?;
    for scan in scans {
        writer.write_record([
            as_text(scan.name.clone()),
            scan.status().into(),
            scan.outcome.as_ref().map_or(String::new(), |summary| summary.center.to_string()),
            format!("{:.2}", scan.elapsed.as_secs_f64()),
            Vec::from_iter(scan.warnings.iter().map(|warning| warning.code.name())).join(" "),
            scan.stands_out.join("; "),
            as_text(scan.outcome.as_ref().err().cloned().unwrap_or_default()),
            as_text(scan.input.display().to_string()),
            as_text(scan.output.display().to_string()),
        ])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The middle slice as it is stored, as the address of a picture.
fn thumbnail(volume: &Path) -> Result<String> {
    let volume = StoredVolume::open(volume, None)?;
    let middle = volume.shape()[0] / 2;
    let small = shrunk(volume.read(middle..middle + 1)?.index_axis(Axis(0), 0), THUMBNAIL_SIDE);
    let png = png_bytes(small.view(), display_window(small.iter().copied()))?;
    Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png)))
}

fn page(scans: &[BatchScan]) -> String {
    let marked = scans.iter().filter(|scan| !scan.stands_out.is_empty()).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" class="sinoray-batch" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "sinoray batch" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (scans.len()) " scans" }
                p { "Marked as unlike the others: " (marked) ". Each picture is a volume's middle slice, in a window of its own." }
                main {
                    @for scan in scans {
                        article.marked[!scan.stands_out.is_empty()] {
                            @match scan.outcome.as_ref().map(|_| thumbnail(&scan.output)) {
                                Ok(Ok(picture)) => img src=(picture) alt="The middle slice";,
                                Ok(Err(error)) => p.blank { (error.to_string()) },
                                Err(message) => p.blank { (message) },
                            }
                            h2 { (scan.name) }
                            p {
                                @if let Ok(summary) = &scan.outcome { "centre " (summary.center) ", " }
                                (scan.status()) (format!(", {:.2} s", scan.elapsed.as_secs_f64()))
                            }
                            @for reason in &scan.stands_out { p { strong { (reason) } } }
                            @for warning in &scan.warnings {
                                details { summary { (warning.code.name()) } (warning.message) }
                            }
                        }
                    }
                }
            }
        }
    };
    page.into_string()
}
