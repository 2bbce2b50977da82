//! Checks for tests, that the types which Rust hands to kernels lie in memory as the kernels expect.
//!
//! They need no GPU. A struct that is passed by value is compared with the kernel's declaration in the
//! PTX. The PTX says nothing of the elements of a table, so those are compared with the CUDA source.

use std::alloc::Layout;
use std::any::type_name;

use crate::Ptx;

/// The size and alignment of a struct that a kernel takes as its parameter number `index`, counted from 0.
#[track_caller]
pub fn parameter_layout(ptx: Ptx, kernel: &str, index: usize) -> Layout {
    // The declaration reads `.param .align 8 .b8 pad_param_0[48]`.
    let name = format!(" .b8 {kernel}_param_{index}[");
    let Some((before, after)) = ptx.text.split_once(&name) else {
        panic!("{kernel} of {} takes no struct as parameter {index}", ptx.name);
    };
    let (_, alignment) = before.rsplit_once(' ').expect("the alignment comes before the type");
    let (size, _) = after.split_once(']').expect("the size is in brackets");
    let alignment = alignment.parse().expect("the alignment is a number");
    let size = size.parse().expect("the size is a number");
    Layout::from_size_align(size, alignment).expect("the alignment is a power of two")
}

/// Panics unless `T` has the size and alignment of parameter `index` of each of these kernels.
#[track_caller]
pub fn assert_parameter<T>(ptx: Ptx, kernels: &[&str], index: usize) {
    for kernel in kernels {
        let declared = parameter_layout(ptx, kernel, index);
        assert_eq!(Layout::new::<T>(), declared, "{} in {kernel} of {}", type_name::<T>(), ptx.name);
    }
}

/// Panics unless `T` has the size and alignment of the struct `name` of a CUDA source, and these fields
/// have the same offsets in both. That struct must list numbers and pointers, up to its end or a
/// blank line.
#[track_caller]
pub fn assert_element<T>(source: &str, name: &str, offsets: &[(&str, usize)]) {
    let source = source.replace("unsigned long long", "uint64_t");
    let (_, body) = source.split_once(&format!("struct {name} {{\n")).expect("the source has the struct");
    let mut layout = Layout::new::<()>();
    let mut declared = Vec::new();
    for line in body.lines().take_while(|line| !line.is_empty() && *line != "};") {
        let (declaration, _comment) = line.trim().split_once(';').expect("each line declares fields");
        let declaration = declaration.trim_start_matches("const ");
        let (field_type, fields) = declaration.split_once(' ').expect("a type comes before the names");
        let field_layout = match field_type {
            pointer if pointer.ends_with('*') => Layout::new::<u64>(),
            "int" | "unsigned" | "uint32_t" | "float" => Layout::new::<u32>(),
            "float3" => Layout::new::<[f32; 3]>(),
            "int64_t" | "uint64_t" => Layout::new::<u64>(),
            other => panic!("the size of {other} in {name} is not known"),
        };
        for field in fields.split(", ") {
            let (extended, offset) = layout.extend(field_layout).expect("the struct is small");
            declared.push((field, offset));
            layout = extended;
        }
    }
    assert_eq!(Layout::new::<T>(), layout.pad_to_align(), "{} and {name}", type_name::<T>());
    for field in offsets {
        assert!(declared.contains(field), "{field:?} is not among the fields of {name}: {declared:?}");
    }
}

/// Panics unless the enum `name` of a CUDA source has exactly these variants, in capitals, with these values.
#[track_caller]
pub fn assert_enum(source: &str, name: &str, variants: impl Iterator<Item = (&'static str, usize)>) {
    let (_, rest) = source.split_once(&format!("enum {name} : int {{")).expect("the source has the enum");
    let (list, _) = rest.split_once('}').expect("the enum ends");
    let declared: Vec<_> = list.split(',').map(|variant| variant.trim().to_owned()).zip(0..).collect();
    let own: Vec<_> = variants.map(|(variant, value)| (variant.to_uppercase(), value)).collect();
    assert_eq!(own, declared, "the variants of {name}");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use super::*;
    use crate::embed_ptx;

    /// The structs of these files and folders never reach a kernel: they are for the CPU's vectors, and for DLPack.
    const WITHOUT_KERNELS: [&str; 2] = ["backproject/src/cpu", "dlpack.rs"];

    fn rust_files(folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                files.extend(rust_files(&path));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.push(path);
            }
        }
        files
    }

    fn c_structs(source: &str) -> Vec<String> {
        let mut names = Vec::new();
        let mut lines = source.lines();
        while lines.any(|line| line.trim_start().starts_with("#[repr(C")) {
            let (_, rest) = lines.find_map(|line| line.split_once("struct ")).unwrap();
            names.push(rest.chars().take_while(|letter| letter.is_alphanumeric()).collect());
        }
        names
    }

    #[test]
    fn every_c_struct_of_the_workspace_is_checked() {
        let mut names = Vec::new();
        let mut sources = String::new();
        for path in rust_files(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()) {
            if !WITHOUT_KERNELS.iter().any(|place| path.ancestors().any(|part| part.ends_with(place))) {
                let source = fs::read_to_string(path).unwrap();
                names.extend(c_structs(&source));
                sources.push_str(&source);
            }
        }
        assert!(names.iter().any(|name| name == "StackArg"), "the search found only {names:?}");
        for name in &names {
            let namesakes = names.iter().filter(|other| *other == name).count();
            assert_eq!(namesakes, 1, "several C structs are called {name}");
            let checks = ["assert_parameter", "assert_element", "Layout::new"];
            let is_checked = checks.iter().any(|check| sources.contains(&format!("{check}::<{name}>(")));
            assert!(is_checked, "no test compares {name} with its kernel");
        }
    }

    #[test]
    #[should_panic(expected = "in survey of")]
    fn a_parameter_of_another_size_is_caught() {
        assert_parameter::<[u64; 5]>(embed_ptx!("survey"), &["survey"], 0);
    }

    #[test]
    #[should_panic(expected = "is not among the fields of Pair")]
    fn a_field_at_another_offset_is_caught() {
        let source = "struct Pair {\n  int first;  // a comment\n  int64_t second;\n};";
        assert_element::<[u64; 2]>(source, "Pair", &[("first", 0), ("second", 4)]);
    }
}
