//! Between Python's values and Verger's.

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple, PyType};
use rustc_hash::FxHashMap;
use verger::data::{Column, Frame};
use verger::{Datum, Source, Symbol, read_datum};

use crate::faults::OrRaise;
use crate::names::Spellings;

/// Data that is nested deeper than this most likely holds itself.
const DEEPEST: usize = 200;

/// Declares a function that gives something of `verger._data`.
macro_rules! from_data_module {
    ($($function:ident: $type:ty = $name:literal;)*) => {$(
        fn $function(py: Python<'_>) -> PyResult<&Bound<'_, $type>> {
            static FOUND: PyOnceLock<Py<$type>> = PyOnceLock::new();
            FOUND.import(py, "verger._data", $name)
        }
    )*};
}

from_data_module! {
    keyword_type: PyType = "Keyword";
    string_type: PyType = "String";
    opaque_type: PyType = "Opaque";
    table_type: PyType = "Table";
    fraction_type: PyType = "Fraction";
    simplify: PyAny = "simplify";
}

/// A value, or a table that is still in its columns.
pub enum Read {
    Value(Datum),
    Table(Frame),
}

impl Read {
    pub fn into_value(self) -> Datum {
        match self {
            Read::Value(value) => value,
            Read::Table(frame) => frame.value(),
        }
    }
}

/// Reads Python's values for one program. Their strings stay strings until [`crate::names::Names`] has seen all the data.
pub struct Reader<'a> {
    program: &'a Spellings,
    /// The kinds that the values so far have given to names.
    pub found: Spellings,
    /// Whether NaN is a number, and not a missing value.
    pub keeps_nan: bool,
}

impl<'a> Reader<'a> {
    pub fn new(program: &'a Spellings) -> Reader<'a> {
        Reader { program, found: Spellings::default(), keeps_nan: false }
    }

    pub fn value(&mut self, object: &Bound<PyAny>) -> PyResult<Datum> {
        self.part(object, 0)
    }

    pub fn value_or_table(&mut self, object: &Bound<PyAny>) -> PyResult<Read> {
        self.read(object, 0)
    }

    fn part(&mut self, object: &Bound<PyAny>, depth: usize) -> PyResult<Datum> {
        self.read(object, depth).map(Read::into_value)
    }

    fn read(&mut self, object: &Bound<PyAny>, depth: usize) -> PyResult<Read> {
        if depth > DEEPEST {
            return Err(PyValueError::new_err(format!("the data is nested more than {DEEPEST} deep, or holds itself")));
        }
        let py = object.py();
        Ok(Read::Value(if let Ok(number) = object.cast::<PyFloat>() {
            if number.value().is_nan() && !self.keeps_nan { Datum::Nil } else { Datum::Float(number.value()) }
        } else if let Ok(truth) = object.cast::<PyBool>() {
            Datum::Bool(truth.is_true())
        } else if object.is_instance_of::<PyInt>() {
            object.extract().map(Datum::Int).or_else(|_| exact_number(object))?
        } else if object.is_none() {
            Datum::Nil
        } else if let Ok(text) = object.cast::<PyString>() {
            self.text(text, false)?
        } else if let Ok(entries) = object.cast_exact::<PyDict>() {
            self.map(entries, depth)?
        } else if object.is_instance_of::<PyList>() || object.is_exact_instance_of::<PyTuple>() {
            Datum::vector(self.items(object, depth)?)
        } else if object.is_instance_of::<PySet>() || object.is_instance_of::<PyFrozenSet>() {
            Datum::set(self.items(object, depth)?)
        } else if object.is_instance(table_type(py)?)? {
            return self.table(object, depth).map(Read::Table);
        } else if object.is_instance(fraction_type(py)?)? {
            exact_number(object)?
        } else {
            return self.read(&simplify(py)?.call1((object,))?, depth + 1);
        }))
    }

    fn text(&mut self, object: &Bound<PyString>, is_key: bool) -> PyResult<Datum> {
        let (py, text) = (object.py(), object.to_str()?);
        let is_plain = object.is_exact_instance_of::<PyString>();
        if !is_plain && object.is_instance(string_type(py)?)? {
            self.found.strings.insert(text.into());
            return Ok(text.into());
        }
        let spelt = text.starts_with(':').then(|| read_datum(&Source::new("keyword", text)).ok()).flatten();
        let name = match spelt {
            Some(Datum::Keyword(name)) if name.name() == &text[1..] => name.name(),
            _ if !is_plain && object.is_instance(keyword_type(py)?)? => text,
            _ if is_key && !self.program.has_only_string(text) => text,
            _ => return Ok(text.into()),
        };
        if !self.found.keywords.contains(name) {
            self.found.keywords.insert(name.into());
        }
        Ok(Datum::keyword(name))
    }

    fn items(&mut self, items: &Bound<PyAny>, depth: usize) -> PyResult<Vec<Datum>> {
        items.try_iter()?.map(|item| self.part(&item?, depth + 1)).collect()
    }

    fn map(&mut self, entries: &Bound<PyDict>, depth: usize) -> PyResult<Datum> {
        let mut pairs = Vec::with_capacity(entries.len());
        // A copy, since reading a value may let another thread change the dict.
        for (key, value) in entries.copy()? {
            let key = match key.cast::<PyString>() {
                Ok(text) => self.text(text, true)?,
                Err(_) => self.part(&key, depth + 1)?,
            };
            pairs.push((key, self.part(&value, depth + 1)?));
        }
        let count = pairs.len();
        match Datum::map(pairs) {
            Datum::Map(distinct) if distinct.len() < count => {
                Err(PyValueError::new_err("two keys of a dict stand for one value, as 'a' and ':a' do"))
            }
            map => Ok(map),
        }
    }

    fn table(&mut self, table: &Bound<PyAny>, depth: usize) -> PyResult<Frame> {
        let py = table.py();
        let mut columns = Vec::new();
        for column in table.getattr("columns")?.try_iter()? {
            let (name, cells, values): (String, Bound<PyAny>, Option<Bound<PyAny>>) = column?.extract()?;
            let column = if let Some(values) = values {
                Column::Coded { values: self.items(&values, depth)?, codes: PyBuffer::get(&cells)?.to_vec(py)? }
            } else if let Ok(doubles) = PyBuffer::get(&cells) {
                Column::Doubles(doubles.to_vec(py)?)
            } else if let Ok(integers) = PyBuffer::get(&cells) {
                Column::Integers(integers.to_vec(py)?)
            } else {
                Column::Bools(PyBuffer::<u8>::get(&cells)?.to_vec(py)?.into_iter().map(|byte| byte != 0).collect())
            };
            columns.push((name, column));
        }
        Frame::new(table.getattr("rows")?.extract()?, columns).or_raise(py)
    }
}

/// A large integer or a fraction, which both languages print alike.
fn exact_number(number: &Bound<PyAny>) -> PyResult<Datum> {
    let text = number.str()?;
    read_datum(&Source::new("number", text.to_str()?))
        .map_err(|_| PyTypeError::new_err(format!("{text} cannot be read as a number")))
}

/// Makes Python's values, with one object for each keyword.
pub struct Writer<'py> {
    pub py: Python<'py>,
    keywords: FxHashMap<Symbol, Bound<'py, PyAny>>,
}

impl<'py> Writer<'py> {
    pub fn new(py: Python<'py>) -> Writer<'py> {
        Writer { py, keywords: FxHashMap::default() }
    }

    pub fn value(&mut self, value: &Datum) -> PyResult<Bound<'py, PyAny>> {
        self.write(value, false)
    }

    /// A value that can be hashed: sequences are tuples, and a map is the tuple of its entries.
    pub fn key(&mut self, value: &Datum) -> PyResult<Bound<'py, PyAny>> {
        self.write(value, true)
    }

    pub fn keys<'d>(&mut self, values: impl IntoIterator<Item = &'d Datum>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        values.into_iter().map(|value| self.key(value)).collect()
    }

    /// A value for a cell of a frame. A vector is a tuple, so that rows can be grouped by it, but a map stays a dict.
    pub fn cell(&mut self, value: &Datum) -> PyResult<Bound<'py, PyAny>> {
        self.write(value, !holds_map(value))
    }

    fn write(&mut self, value: &Datum, is_frozen: bool) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        Ok(match value {
            Datum::Nil => py.None().into_bound(py),
            Datum::Bool(truth) => PyBool::new(py, *truth).to_owned().into_any(),
            Datum::Int(number) => PyInt::new(py, *number).into_any(),
            Datum::Float(number) => PyFloat::new(py, *number).into_any(),
            Datum::Rational(number) if number.is_integer() => py.get_type::<PyInt>().call1((number.to_string(),))?,
            Datum::Rational(number) => fraction_type(py)?.call1((number.to_string(),))?,
            Datum::Char(letter) => PyString::new(py, &letter.to_string()).into_any(),
            Datum::Str(text) => PyString::new(py, text).into_any(),
            Datum::Symbol(name) => PyString::new(py, name.name()).into_any(),
            Datum::Keyword(name) => match self.keywords.get(name) {
                Some(keyword) => keyword.clone(),
                None => self.keywords.entry(*name).or_insert(keyword_type(py)?.call1((name.name(),))?).clone(),
            },
            Datum::List(items) | Datum::Vector(items) if is_frozen => {
                PyTuple::new(py, self.keys(&items[..])?)?.into_any()
            }
            Datum::List(items) | Datum::Vector(items) => {
                let items = items.iter().map(|item| self.value(item)).collect::<PyResult<Vec<_>>>()?;
                PyList::new(py, items)?.into_any()
            }
            Datum::Set(members) => distinct(PyFrozenSet::new(py, self.keys(&members[..])?)?.into_any(), members.len())?,
            Datum::Map(entries) if is_frozen => {
                let pairs = entries.iter().map(|(key, value)| Ok((self.key(key)?, self.key(value)?)));
                PyTuple::new(py, pairs.collect::<PyResult<Vec<_>>>()?)?.into_any()
            }
            Datum::Map(entries) => {
                let dict = PyDict::new(py);
                entries.in_order().try_for_each(|(key, value)| dict.set_item(self.key(key)?, self.value(value)?))?;
                distinct(dict.into_any(), entries.len())?
            }
            Datum::Opaque(_) => opaque_type(py)?.call1((value.to_string(),))?,
        })
    }
}

fn holds_map(value: &Datum) -> bool {
    matches!(value, Datum::Map(_)) || value.as_slice().is_some_and(|items| items.iter().any(holds_map))
}

fn distinct(collection: Bound<PyAny>, count: usize) -> PyResult<Bound<PyAny>> {
    if collection.len()? == count {
        return Ok(collection);
    }
    Err(PyValueError::new_err("a map or a set has keys that Python takes for one, such as 1 and 1.0, or :a and \"a\""))
}
