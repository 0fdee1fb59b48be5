//! The data of a call, copied out of Python so that it can be used without the interpreter, and sent to workers.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bincode::{Decode, Encode};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use verger::data::{Column, Frame};
use verger::{Datum, Result, Session, from_bytes, to_bytes};

use crate::faults::OrRaise;
use crate::names::{Names, Spellings};
use crate::program::Program;
use crate::values::{Read, Reader};

/// Data with no more values than this is compared with that of the last call, whose model may serve again.
const MOST_COMPARED: usize = 2000;

#[derive(Clone, Encode, Decode)]
pub enum Input {
    Value(Datum),
    Table(Frame),
    File(PathBuf),
}

impl Input {
    pub fn read(reader: &mut Reader, value: &Bound<PyAny>) -> PyResult<Input> {
        if value.get_type().hasattr(intern!(value.py(), "__fspath__"))? {
            return Ok(Input::File(std::path::absolute(value.extract::<PathBuf>()?)?));
        }
        Ok(match reader.value_or_table(value)? {
            Read::Value(value) => Input::Value(value),
            Read::Table(frame) => Input::Table(frame),
        })
    }

    /// Takes its size out of `room`, if it fits.
    fn fits(&self, room: &mut usize) -> bool {
        fn take(room: &mut usize, size: usize) -> bool {
            room.checked_sub(size).map(|left| *room = left).is_some()
        }
        fn fits(value: &Datum, room: &mut usize) -> bool {
            take(room, 1)
                && match value {
                    Datum::Vector(items) | Datum::Set(items) => items.iter().all(|item| fits(item, room)),
                    Datum::Map(entries) => entries.iter().all(|(key, value)| fits(key, room) && fits(value, room)),
                    _ => true,
                }
        }
        match self {
            Input::Value(value) => fits(value, room),
            Input::Table(frame) => frame.columns().all(|(_, column)| match column {
                Column::Coded { values, .. } => take(room, frame.rows()) && values.iter().all(|one| fits(one, room)),
                _ => take(room, frame.rows()),
            }),
            Input::File(_) => false,
        }
    }
}

/// What tells one call's data from another's.
#[derive(Clone, PartialEq)]
pub enum Identity {
    Contents(Arc<[u8]>),
    /// That of data which a model keeps for all its calls.
    Number(u64),
}

#[pyclass(frozen, module = "verger._native")]
pub struct Inputs {
    entries: Vec<(String, Input)>,
    pub spellings: Spellings,
    /// None if the model that is compiled for them is not to be kept.
    pub identity: Option<Identity>,
}

#[pymethods]
impl Inputs {
    /// Those of `base`, and over them the `arguments`. They are `lasting` if many calls will use them.
    #[new]
    fn new(program: &Program, base: Option<&Inputs>, arguments: &Bound<PyDict>, lasting: bool) -> PyResult<Inputs> {
        let mut reader = Reader::new(&program.spellings);
        let mut entries = base.map(|base| base.entries.clone()).unwrap_or_default();
        base.inspect(|base| reader.found.add(&base.spellings));
        for (name, value) in arguments {
            let name: String =
                name.extract().map_err(|_| PyTypeError::new_err(format!("{name:?} is no name for an argument")))?;
            let input = Input::read(&mut reader, &value)
                .inspect_err(|error| _ = error.add_note(value.py(), format!("in the argument '{name}'")))?;
            entries.retain(|entry| entry.0 != name);
            entries.push((name, input));
        }
        Ok(Inputs::of(entries, reader.found, lasting))
    }

    fn to_bytes(&self, py: Python) -> Vec<u8> {
        py.detach(|| to_bytes(&(&self.entries, &self.spellings)))
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Inputs> {
        let (entries, spellings) = py.detach(|| from_bytes(bytes)).or_raise(py)?;
        Ok(Inputs::of(entries, spellings, true))
    }
}

impl Inputs {
    fn of(entries: Vec<(String, Input)>, spellings: Spellings, lasting: bool) -> Inputs {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let mut room = MOST_COMPARED;
        let identity = if entries.iter().all(|entry| entry.1.fits(&mut room)) {
            Some(Identity::Contents(to_bytes(&(&entries, &spellings)).into()))
        } else {
            let has_file = entries.iter().any(|entry| matches!(entry.1, Input::File(_)));
            (lasting && !has_file).then(|| Identity::Number(NUMBERS.fetch_add(1, Ordering::Relaxed)))
        };
        Inputs { entries, spellings, identity }
    }

    pub fn bind(&self, session: &mut Session, names: Names) -> Result<()> {
        self.entries.iter().try_for_each(|(name, input)| match input {
            Input::Value(value) => session.bind_checked(name, &names.resolved(value)),
            Input::Table(frame) => session.bind_frame(name, &frame.map_values(|value| names.resolved(value))),
            Input::File(path) => session.bind_file(name, path),
        })
    }
}
