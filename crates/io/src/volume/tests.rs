//! What every output format has to do. Each test runs on all of [`Format::ALL`], so a new format
//! gets them without being named here.

use std::ops::Range;
use std::path::{Path, PathBuf};

use sinoray_core::{Cancel, SampleType};

use crate::disk::names_in;
use crate::{
    Description, Destination, Existing, Format, Opened, Part, RawScan, Scan, ScanOptions, StoredVolume,
    VolumeWriter, merge,
};

const SHAPE: [usize; 3] = [5, 3, 7];
const SLICE_VALUES: usize = SHAPE[1] * SHAPE[2];

fn output_in(folder: &Path, format: Format) -> PathBuf {
    let path = match format.driver().extensions().first() {
        Some(extension) => folder.join("x").with_extension(extension),
        None => folder.join("x"),
    };
    assert_eq!(Format::of(&path).unwrap(), format);
    path
}

/// Small whole numbers, which every type holds exactly.
fn values(slices: Range<usize>) -> Vec<f32> {
    (slices.start * SLICE_VALUES..slices.end * SLICE_VALUES).map(|index| index as f32).collect()
}

fn description(sample_type: SampleType) -> Description {
    let mut description = Description::new(SHAPE);
    description.sample_type = sample_type;
    description.window = match sample_type {
        SampleType::U8 => Some([0.0, 255.0]),
        SampleType::U16 => Some([0.0, 65535.0]),
        _ => None,
    };
    description
}

fn writer(destination: Destination, description: Description) -> Box<VolumeWriter> {
    match destination.open(description).unwrap() {
        Opened::Writer(writer) => writer,
        Opened::Complete(_) => panic!("the volume is not complete yet"),
    }
}

fn assert_holds_the_volume(output: &Path) {
    let volume = StoredVolume::open(output, None).unwrap();
    assert_eq!(volume.description().unwrap().shape, SHAPE);
    let stored = volume.read(0..SHAPE[0]).unwrap();
    assert_eq!(stored.as_slice().unwrap(), values(0..SHAPE[0]), "{}", output.display());
}

#[test]
fn an_unfinished_volume_is_hidden_and_resumes_to_the_end() {
    for &format in Format::ALL {
        for sample_type in [SampleType::F32, SampleType::F16, SampleType::U16, SampleType::U8] {
            let folder = tempfile::tempdir().unwrap();
            let output = output_in(folder.path(), format);
            let claim = |existing| Destination::claim(&output, existing, &[]);

            let first = writer(claim(Existing::Refuse).unwrap(), description(sample_type));
            first.write(0, 0, &values(0..2)).unwrap();
            first.written_up_to(2).unwrap();
            drop(first);
            assert!(!output.exists());
            assert!(claim(Existing::Refuse).is_err());

            let second = writer(claim(Existing::Resume).unwrap(), description(sample_type));
            assert_eq!(second.done(), 2);
            assert!(second.read_slice(1, 1).unwrap().iter().eq(&values(1..2)));
            // A row past the end of its slice counts on into the next.
            second.write(1, SHAPE[1], &values(2..5)).unwrap();
            second.written_up_to(5).unwrap();
            second.finish().unwrap();
            assert_holds_the_volume(&output);

            let third = claim(Existing::Resume).unwrap().open(description(sample_type)).unwrap();
            assert!(matches!(third, Opened::Complete(_)));
            let sidecars = usize::from(format.driver().sidecar(&output).is_some());
            assert_eq!(names_in(folder.path()).len(), 1 + sidecars);
        }
    }
}

#[test]
fn resuming_writes_nothing_to_the_finished_slices() {
    for &format in Format::ALL {
        let folder = tempfile::tempdir().unwrap();
        let output = output_in(folder.path(), format);
        let open =
            || writer(Destination::claim(&output, Existing::Resume, &[]).unwrap(), Description::new(SHAPE));
        let first = open();
        first.write(0, 0, &values(0..2)).unwrap();
        first.written_up_to(2).unwrap();
        drop(first);

        // Any write would set the time to the present, even one that is undone.
        let partial = std::fs::File::open(output.with_added_extension("partial")).unwrap();
        partial.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(open().done(), 2);
        assert_eq!(partial.metadata().unwrap().modified().unwrap(), std::time::UNIX_EPOCH, "{format}");
    }
}

#[test]
fn shards_merge_only_when_all_are_there() {
    for &format in Format::ALL {
        let folder = tempfile::tempdir().unwrap();
        let output = output_in(folder.path(), format);
        let write_shard = |index| {
            let part = Part::new(index, 2).unwrap();
            let destination = Destination::claim_shard(&output, part, Existing::Refuse, &[]).unwrap();
            let shard = writer(destination, description(SampleType::U16).shard(part));
            let slices = part.slices(SHAPE[0]);
            shard.write(0, 0, &values(slices.clone())).unwrap();
            shard.written_up_to(slices.len()).unwrap();
            shard.finish().unwrap();
        };
        let merged = || merge(&output, false, &Cancel::new(), &mut |_, _| {});

        write_shard(1);
        let message = merged().unwrap_err().to_string();
        assert!(message.contains("shard 0 is missing. Run them again with --resume"), "{message}");
        write_shard(0);
        // The second merge finds the work of the first.
        for _ in 0..2 {
            assert_eq!(merged().unwrap().shape, SHAPE);
            assert_holds_the_volume(&output);
        }
    }
}

#[test]
fn a_raw_scan_is_written_only_where_it_can_be_read_back() {
    let scan = RawScan {
        frame_shape: [2, 3],
        angles: &[0.0, 1.0, 2.0, 3.0],
        references: 2,
        projection: &|view| Ok(vec![100 + view as u16; 6]),
        flat: &|_| Ok(vec![900; 6]),
        dark: &|_| Ok(vec![9; 6]),
    };
    for &format in Format::ALL {
        let folder = tempfile::tempdir().unwrap();
        let output = output_in(folder.path(), format);
        assert_eq!(scan.write(&output, false).is_ok(), format.holds_raw_scans(), "{format}");
        assert_eq!(names_in(folder.path()).len(), usize::from(format.holds_raw_scans()));
        if format.holds_raw_scans() {
            let stored = Scan::open(&output, &ScanOptions::default()).unwrap();
            assert_eq!(stored.sinograms().to_array(&[1]).unwrap()[[0, 3, 2]], 103.0);
            assert_eq!(stored.flats().read(0, &[0]).unwrap().as_slice().unwrap(), [900.0; 6]);
            assert_eq!(stored.darks().read(0, &[0]).unwrap().as_slice().unwrap(), [9.0; 6]);
        }
    }
}

#[test]
fn parts_take_slices_in_turn_and_resume() {
    let folder = tempfile::tempdir().unwrap();
    let output = output_in(folder.path(), Format::Hdf5);
    let slices = 70;
    let open = || {
        let destination = Destination::claim(&output, Existing::Resume, &[]).unwrap().in_parts().unwrap();
        writer(destination, Description::new([slices, SHAPE[1], SHAPE[2]]))
    };
    let first = open();
    first.write(0, 0, &values(0..41)).unwrap();
    first.written_up_to(41).unwrap();
    drop(first);
    let second = open();
    assert_eq!(second.done(), 41);
    assert!(second.read_slice(37, 1).unwrap().iter().eq(&values(37..38)));
    second.write(41, 0, &values(41..slices)).unwrap();
    second.written_up_to(slices).unwrap();
    second.finish().unwrap();

    let stored = StoredVolume::open(&output, None).unwrap().read(0..slices).unwrap();
    assert_eq!(stored.as_slice().unwrap(), values(0..slices));
    let part = StoredVolume::open(&folder.path().join("x.h5.parts/part_01.h5"), None).unwrap();
    assert_eq!(part.description().unwrap().detector_rows, [1, 33, 65]);
    assert_eq!(part.read(1..2).unwrap().as_slice().unwrap(), values(33..34));
    assert_eq!(names_in(folder.path()).len(), 2);
}
