use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sinoray::files::{Flag, Options, Shifts};

use crate::errors::raise;

/// Options from a list of names and texts, as the command line would give them. Shifts may be a tuple of pairs.
pub struct PyOptions(pub Options);

impl FromPyObject<'_, '_> for PyOptions {
    type Error = PyErr;

    fn extract(pairs: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut options = Options::default();
        let mut config = Options::default();
        for (name, value) in pairs.extract::<Vec<(String, Bound<'_, PyAny>)>>()? {
            if name == "shifts" && value.is_instance_of::<PyTuple>() {
                options.shifts = Some(Shifts::Given(value.extract::<Vec<[f64; 2]>>()?.into()));
                continue;
            }
            let value: OsString = value.extract()?;
            if name == "config" {
                config = Options::from_config(value.as_ref()).map_err(raise)?;
            } else {
                options.set_os(&name, &value).map_err(raise)?;
            }
        }
        Ok(Self(options.or(config)))
    }
}

/// A row of the table of options.
#[pyclass(frozen, get_all)]
pub struct OptionRow {
    name: String,
    kind: &'static str,
    separator: &'static str,
    value_name: &'static str,
    calls: Vec<&'static str>,
}

#[pyfunction]
pub fn option_table() -> Vec<OptionRow> {
    let row = |flag: Flag| OptionRow {
        name: flag.name.replace('-', "_"),
        kind: flag.kind.name(),
        separator: flag.kind.separator(),
        value_name: flag.value_name,
        calls: flag.calls.iter().map(|call| call.name()).collect(),
    };
    Options::flags().into_iter().map(row).collect()
}
