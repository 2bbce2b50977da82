//! Seeded mutation fuzzing of the parsers: whatever the bytes, they return and do not panic.
//! `SINORAY_FUZZ_ROUNDS` makes it longer.

use std::io::Cursor;
use std::path::Path;

use rust_hdf5::format::messages::filter::FilterPipeline;
use rust_hdf5::{H5File, LibverBound};
use sinoray_core::{Layout, SampleType};
use tiff::encoder::{Compression, TiffEncoder, colortype};
use tiff::tags::Predictor;

use crate::format::hdf5::contiguous_bytes;
use crate::format::npy;
use crate::format::tiff::write::Pages;
use crate::record::read_json;
use crate::{Description, RawScan, Scan, ScanOptions, read_angles};

/// Bytes that mean something to one of the parsers of text.
const TEXT: &[u8] = b"0123456789,,;;..\t \n\n\"#-+eE:()[]'nan\xc2\xb0\xff\0";
/// Most formats keep their headers and directories within so many bytes of an end.
const NEAR_THE_ENDS: usize = 400;
const ANYWHERE: usize = usize::MAX;

/// Damages a file in a few places, which lie within `reach` bytes of either end.
fn mutate(random: &mut fastrand::Rng, seed: &[u8], reach: usize) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..5) {
        let distance = random.usize(..bytes.len().min(reach));
        let at = if random.bool() { distance } else { bytes.len() - 1 - distance };
        match random.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, TEXT[random.usize(..TEXT.len())]),
            2 => {
                let end = bytes.len().min(at + random.usize(1..9));
                bytes[at..end].fill(0xFF);
            }
            3 => bytes[at] = random.u8(..6),
            4 | 5 => bytes[at] = TEXT[random.usize(..TEXT.len())],
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

fn fuzz(name: &str, seeds: &[Vec<u8>], reach: usize, accepts: impl Fn(&Path) -> bool) {
    let rounds = std::env::var("SINORAY_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let passes = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        accepts(&path)
    };
    for (index, seed) in seeds.iter().enumerate() {
        assert!(passes(seed), "seed {index} is refused");
    }
    let mut random = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for seed in seeds.iter().cycle().take(rounds) {
        if passes(&mutate(&mut random, seed, reach)) {
            accepted += 1;
        }
    }
    // Some mutants must pass and some fail, or the fuzzing reaches nothing.
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds}");
}

fn reads_whole(path: &Path) -> bool {
    let options = ScanOptions { layout: Some(Layout::Sinograms), ..ScanOptions::default() };
    let Ok(scan) = Scan::open(path, &options) else { return false };
    let rows: Vec<_> = (0..scan.sinograms().shape()[0]).collect();
    scan.sinograms().to_array(&rows).is_ok()
}

/// The bytes of the file that `write` makes.
fn written(name: &str, write: impl FnOnce(&Path)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    write(&path);
    std::fs::read(path).unwrap()
}

#[test]
fn npy() {
    let c_order = [npy::header([2, 3, 5], SampleType::U16), vec![7; 60]].concat();
    let mut fortran = c_order.clone();
    let order = fortran.windows(5).position(|word| word == b"False").unwrap();
    fortran[order..][..5].copy_from_slice(b"True ");
    fuzz("x.npy", &[c_order, fortran], NEAR_THE_ENDS, reads_whole);
}

#[test]
fn tiff() {
    let mut seeds = Vec::new();
    let pages = Pages {
        shape: [2, 3, 5],
        sample_type: SampleType::F32,
        descriptions: &["ImageJ=1\nimages=2\n".into()],
        pixel_size_cm: None,
    };
    for big in [false, true] {
        seeds.push([pages.padded_header(big), vec![1; 120], pages.directories(big)].concat());
    }
    let pixels: Vec<u16> = (0..63).map(|index| index * index).collect();
    for compression in [Compression::Lzw, Compression::Deflate(Default::default()), Compression::Packbits] {
        let mut file = Cursor::new(Vec::new());
        let encoder = TiffEncoder::new(&mut file).unwrap();
        let mut encoder = encoder.with_compression(compression).with_predictor(Predictor::Horizontal);
        encoder.write_image::<colortype::Gray16>(9, 7, &pixels).unwrap();
        seeds.push(file.into_inner());
    }
    fuzz("x.tif", &seeds, NEAR_THE_ENDS, reads_whole);
}

#[test]
fn edf() {
    let frame = |keys: &str| {
        [
            format!("{{\nByteOrder = LowByteFirst ;\nDim_1 = 5 ;\nDim_2 = 3 ;\n{keys}}}\n").into_bytes(),
            vec![7; 30],
        ]
        .concat()
    };
    let one = frame("DataType = UnsignedShort ;\nSize = 30 ;\nmotor_mne = sx srot ;\nmotor_pos = 1 2.5 ;\n");
    fuzz(
        "x.edf",
        &[one.repeat(2), one, frame("datatype = SignedByte ;\nDim_3 = 2 ;\n")],
        ANYWHERE,
        reads_whole,
    );
}

#[test]
fn fits() {
    let unit = |cards: &[&str]| {
        format!("{:2880}", cards.iter().map(|card| format!("{card:80}")).collect::<String>()).into_bytes()
    };
    let image = ["BITPIX  = 16", "NAXIS   = 2", "NAXIS1  = 5", "NAXIS2  = 3", "BZERO   = 32768", "END"];
    let primary = [unit(&[&["SIMPLE  = T"], &image[..]].concat()), vec![7; 30]].concat();
    fuzz("x.fits", &[primary], 600, reads_whole);
}

#[test]
fn mrc() {
    let mut header = mrc::Header::new();
    [header.nx, header.ny, header.nz, header.mode] = [5, 3, 2, 6];
    let mut bytes = [0; 1024];
    header.encode_to_bytes(&mut bytes);
    fuzz("x.mrc", &[[&bytes[..], &[7; 60]].concat()], 220, reads_whole);
}

#[test]
fn esrf_settings() {
    let seed = "TOMO_N= 2\nScanRange= 180\nDARK_N= 3\nPixelSize= 0.7\nEnergy= 19\n".into();
    fuzz("x.info", &[seed], ANYWHERE, |path| {
        for name in ["x0000.edf", "x0001.edf", "x0002.edf", "refHST0000.edf", "darkend0000.edf"] {
            let frame = "{\nByteOrder=LowByteFirst;DataType=Unsigned8;Dim_1=2;Dim_2=2;}\nabcd";
            std::fs::write(path.with_file_name(name), frame).unwrap();
        }
        Scan::open(path, &ScanOptions::default()).is_ok()
    });
}

/// A panic within `rust-hdf5` counts as a refusal here, as it does for a user.
#[test]
fn hdf5() {
    // Its headers have checksums, which stop most damage early.
    let with_checksums = written("x.h5", |path| {
        let scan = RawScan {
            frame_shape: [3, 3],
            angles: &[0.0, 1.0, 2.0],
            references: 1,
            projection: &|view| Ok((0..9).map(|pixel| pixel + view as u16).collect()),
            flat: &|_| Ok((90..99).collect()),
            dark: &|_| Ok((0..9).collect()),
        };
        scan.write(path, false).unwrap();
    });
    // The oldest version of the format, which h5py writes by default, has none.
    let without_checksums = written("x.h5", |path| {
        let file = H5File::options().libver(LibverBound::Earliest).create(path).unwrap();
        let group = file.create_group("exchange").unwrap();
        let data =
            group.new_dataset::<u16>().shape([2, 3, 5]).chunk(&[1, 3, 5]).deflate(1).create("data").unwrap();
        data.write_raw(&Vec::from_iter(0..30u16)).unwrap();
        let theta = group.new_dataset::<f64>().shape([3]).create("theta").unwrap();
        theta.write_raw(&[0.0, 60.0, 120.0]).unwrap();
        file.close().unwrap();
    });
    assert!(!without_checksums.windows(4).any(|signature| signature == b"OHDR"));
    fuzz("x.h5", &[with_checksums, without_checksums], ANYWHERE, reads_whole);
}

#[test]
fn hdf5_bitshuffled() {
    let seed = |version| {
        written("x.h5", |path| {
            let file = H5File::options().libver(version).create(path).unwrap();
            let builder = file.new_dataset::<u16>().shape([2, 90, 51]).chunk(&[1, 90, 51]);
            let data = builder.filter_pipeline(FilterPipeline::bshuf_lz4()).create("data").unwrap();
            data.write_raw(&Vec::from_iter(1..=2 * 90 * 51u16)).unwrap();
            file.close().unwrap();
            // Otherwise the crate would read it, and this would test nothing new.
            assert!(!Scan::open(path, &ScanOptions::default()).unwrap().sinograms().needs_unpacking());
        })
    };
    fuzz("x.h5", &[LibverBound::Earliest, LibverBound::V110].map(seed), ANYWHERE, reads_whole);
}

#[test]
fn hdf5_addresses() {
    let volume =
        std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/format-1/volume.h5")).unwrap();
    fuzz("x.h5", &[volume], ANYWHERE, |path| {
        let Ok(place) = contiguous_bytes(path, "/entry/reconstruction/data") else { return false };
        assert!(place.end <= path.metadata().unwrap().len());
        true
    });
}

#[test]
fn angle_files() {
    let seeds =
        ["0\n1.5\n3\n", "Title\nNr;Winkel (°)\n1;0,0\n2;0,5\n", "index,angle\n0,0\n1,2\n", "[0, 1, 2]"];
    fuzz("x.txt", &seeds.map(Vec::from), NEAR_THE_ENDS, |path| {
        read_angles(path, None).is_ok_and(|(angles, _)| !angles.is_empty())
    });
}

#[test]
fn records() {
    let seed = Description::new([3, 4, 4]).to_json().into();
    fuzz("x.json", &[seed], NEAR_THE_ENDS, |path| {
        read_json(path).is_some_and(|json| Description::from_json(&json).is_ok())
    });
}
