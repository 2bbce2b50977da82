//! Whether two records describe the same volume.
//!
//! Records gain keys from release to release, and older outputs must still resume and merge. So an
//! absent key counts as null, and a new key must be null or left out while its option has no effect.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::Description;

/// The one exception to that rule: volumes without ring removal have no such key, or `"none"`.
const RINGS: &str = "rings";
/// The keys of `run` that bear on the values.
const ROLES: [&str; 2] = ["flats", "darks"];

impl Description {
    /// How an earlier run's description differs, in words; empty if the runs make the same volume.
    pub(crate) fn differences(&self, earlier: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        if self.input_fingerprint != earlier.input_fingerprint {
            differences.push("the input files have changed in name, size or time".into());
        }
        let names: BTreeSet<_> = self.parameters.keys().chain(earlier.parameters.keys()).collect();
        for name in names {
            let was = earlier.parameter(name);
            let is = self.parameter(name);
            if comparable(&was) != comparable(&is) {
                differences.push(format!("{name} was {} and is now {}", shown(&was), shown(&is)));
            }
        }
        differences.extend(self.reference_differences(earlier));
        // Any change of shape has its cause among the parameters, which says more where there is one.
        if differences.is_empty() && !self.has_grid_of(earlier) {
            differences.push("the volume's shape or type has changed".into());
        }
        differences
    }

    /// The fingerprint says which files were read, but not which datasets of them, or in which role.
    /// Only the paths in `run` say that. Their folders do not count, so that a scan can be moved.
    fn reference_differences(&self, earlier: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        for role in ROLES {
            let was = earlier.source(role).and_then(dataset_of);
            let is = self.source(role).and_then(dataset_of);
            if was != is {
                let was = shown(&was.into());
                let is = shown(&is.into());
                differences.push(format!("the dataset of the {role} was {was} and is now {is}"));
            }
        }
        let was = ROLES.map(|role| earlier.source(role).map(Path::new));
        let is = ROLES.map(|role| self.source(role).map(Path::new));
        let old_names = was.map(|path| path.and_then(Path::file_name));
        let new_names = is.map(|path| path.and_then(Path::file_name));
        if are_swapped(was, is) || are_swapped(old_names, new_names) {
            differences.push("the flats and the darks have changed places".into());
        }
        differences
    }

    /// The path that was given for the flats or the darks.
    fn source(&self, role: &str) -> Option<&str> {
        self.run.get(role)?.as_str()
    }

    /// A parameter's value, or what its absence means.
    fn parameter(&self, name: &str) -> Value {
        match self.parameters.get(name) {
            Some(Value::Null) | None if name == RINGS && self.layout().is_none() => "none".into(),
            Some(value) => value.clone(),
            None => Value::Null,
        }
    }

    /// The ends of a window are left out, because a resumed run keeps those that it measured first.
    fn has_grid_of(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.sample_type == other.sample_type
            && self.window.is_some() == other.window.is_some()
            && self.detector_rows == other.detector_rows
    }
}

/// The `/PATH` of `FILE::/PATH`, in one spelling.
fn dataset_of(source: &str) -> Option<String> {
    let (_, dataset) = source.rsplit_once("::")?;
    Some(dataset.split('/').filter(|name| !name.is_empty()).map(|name| format!("/{name}")).collect())
}

fn are_swapped<T: PartialEq>(was: [T; 2], is: [T; 2]) -> bool {
    was != is && was[0] == is[1] && was[1] == is[0]
}

/// A value as JSON, with its keys in order and without those that are null. As text, `-0.0` stays apart from `0.0`.
fn comparable(value: &Value) -> String {
    let mut value = without_nulls(value);
    value.sort_all_objects();
    value.to_string()
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(entries) => {
            let set = entries.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        plain => plain.clone(),
    }
}

fn shown(value: &Value) -> String {
    if value.is_null() { "not set".into() } else { value.to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A record of format 1 that has no key for rings.
    fn stored() -> Description {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/format-1/volume.npy.json");
        let description = Description::from_json(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert!(!description.parameters.contains_key(RINGS));
        description
    }

    fn with(name: &str, value: Value) -> Description {
        let mut description = stored();
        description.parameters.insert(name.into(), value);
        description
    }

    #[test]
    fn an_absent_key_is_the_same_as_its_old_behaviour() {
        let same = [
            with("iterations", Value::Null),
            with(RINGS, "none".into()),
            with("flats", json!({ "count": 5, "series": 1, "skipped": null, "scale": null })),
            with("flats", json!({ "count": 5, "series": 1 })),
        ];
        for description in same {
            assert_eq!(description.differences(&stored()), [""; 0]);
            assert_eq!(stored().differences(&description), [""; 0]);
        }
    }

    #[test]
    fn a_key_that_is_set_differs_from_an_absent_one() {
        let iterated = with("iterations", 20.into());
        assert_eq!(iterated.differences(&stored()), ["iterations was not set and is now 20"]);
        assert_eq!(stored().differences(&iterated), ["iterations was 20 and is now not set"]);
        assert_eq!(with(RINGS, "vo".into()).differences(&stored()), [r#"rings was "none" and is now "vo""#]);
        assert_eq!(with("tilt", "none".into()).differences(&stored()).len(), 1);
        let scaled = with("flats", json!({ "count": 5, "series": 1, "skipped": null, "scale": 2 }));
        assert_eq!(scaled.differences(&stored()).len(), 1);
    }
}
