//! Files: the two ways in which a program can read them, and the places in their data that a fault leads back to.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::{IndexMap, IndexSet};

use super::Session;
use crate::data::{self, Budget, Data, Frame, Rows};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};
use crate::value::Value;

pub type DataFiles = IndexMap<PathBuf, Data>;

#[derive(Clone, Default)]
pub struct Files {
    pub allowed: bool,
    /// The name of the latest source, whose folder holds the files that it names.
    program: String,
    bound: IndexMap<Symbol, Data>,
    streams: Vec<Arc<Mutex<Rows>>>,
    /// What `read-data` has read.
    read: Arc<Mutex<DataFiles>>,
    /// Every path that a program has opened, in this session or a copy of it.
    opened: Arc<Mutex<IndexSet<PathBuf>>>,
}

impl Session {
    /// Lets programs use `load-file` and `read-data`, on any file that the process can read. A relative path is taken
    /// from the folder in the name of the program's source, or else from the working folder.
    pub fn allow_files(&mut self) {
        self.files.allowed = true;
    }

    /// The files that `load-file` and `read-data` have opened so far, here and in the models compiled here.
    pub fn files_read(&self) -> Vec<PathBuf> {
        locked(&self.files.opened).iter().cloned().collect()
    }

    /// Binds the value in a file. To use a stray cell of it, to test a 0, or to look up a key that it lacks is a fault.
    pub fn bind_data(&mut self, name: &str, data: Data) -> Result<()> {
        let value = self.load_data(name, data)?;
        self.bind_value(name, value);
        Ok(())
    }

    /// Binds a host's value, with the checks of [`Session::bind_data`].
    pub fn bind_checked(&mut self, name: &str, value: &Datum) -> Result<()> {
        let budget = Budget { bytes: self.options.limits.max_memory, watcher: &*self.watcher };
        self.bind_data(name, Data::of_host(name, value, budget)?)
    }

    /// Binds a host's table as a vector of maps, with those checks too.
    pub fn bind_frame(&mut self, name: &str, frame: &Frame) -> Result<()> {
        let budget = Budget { bytes: self.options.limits.max_memory, watcher: &*self.watcher };
        let (value, data) = self.runtime.load_frame(name, frame, budget)?;
        self.files.bound.insert(Symbol::new(name), data);
        self.bind_value(name, value);
        Ok(())
    }

    /// Reads the file at `path` and binds its value, under this session's limit on memory and its watcher.
    pub fn bind_file(&mut self, name: &str, path: &Path) -> Result<()> {
        self.bind_data(name, self.read_file(path)?)
    }

    /// Reads a file that holds one object, such as Stan's data, and offers its entries as [`Session::bind_keys`] does.
    pub fn bind_keys_of_file(&mut self, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        let map = self.load_data(&name, self.read_file(path)?)?;
        self.offer_keys(&name, map)
    }

    /// The cells under `heading` of each bound file whose rows have it, with the name that the file is bound to.
    pub fn columns(&self, heading: &str) -> Vec<(&'static str, Vec<Datum>)> {
        let (heap, key) = (self.runtime.heap(), Symbol::new(&data::key_name(heading)));
        let cells_of = |(&name, _): (&Symbol, &Data)| {
            let rows = self.runtime.global(name).filter(|rows| rows.is_sequential())?;
            let cell = |row: Value| row.is_map().then(|| heap.lookup(row, Value::keyword(key))).flatten();
            heap.walk(rows).find_map(cell)?;
            // Unlike an export, a sketch takes a cell that is unlike the rest of its column.
            Some((name.name(), heap.walk(rows).map(|row| heap.sketch(cell(row).unwrap_or_default())).collect()))
        };
        self.files.bound.iter().filter(|(_, data)| data.keys().any(|own| own == key)).filter_map(cells_of).collect()
    }

    fn read_file(&self, path: &Path) -> Result<Data> {
        let bytes = self.options.limits.max_memory.saturating_sub(self.runtime.bytes());
        Data::read_within(path, Budget { bytes, watcher: &*self.watcher })
    }

    /// Gives the value, and keeps the rest under `name`, to lead faults back to the file.
    fn load_data(&mut self, name: &str, mut data: Data) -> Result<Value> {
        let budget = Budget { bytes: self.options.limits.max_memory, watcher: &*self.watcher };
        let value = self.runtime.load(data.take_tape(), budget)?;
        self.files.bound.insert(Symbol::new(name), data);
        Ok(value)
    }

    /// Binds rows of CSV or JSON Lines as a stream, with the checks of [`Session::bind_data`].
    pub fn bind_rows(&mut self, name: &str, mut rows: Rows) {
        rows.stop_with(self.watcher.clone());
        let rows = Arc::new(Mutex::new(rows));
        self.files.streams.push(rows.clone());
        let stream = self.runtime.open_stream(Some(Box::new(move || locked(&rows).next_marked())));
        self.bind_value(name, stream);
    }

    /// Adds to a fault of a run the place in this session's data files that may have caused it.
    pub fn explain(&self, fault: Fault) -> Fault {
        // After a call to stop, a stream may still be waiting for its next row.
        let streams = self.files.streams.iter().filter_map(|rows| rows.try_lock().ok());
        let fault = streams.fold(fault, |fault, rows| rows.explain(fault));
        self.files.all().iter().fold(fault, |fault, data| data.explain(fault))
    }

    pub(super) fn name_program(&mut self, source: &Source) {
        self.files.program = source.name().into();
    }

    /// Does `work` for a program that may read files, and leads its fault back to the data.
    pub(super) fn with_data<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        if self.files.allowed {
            let files = self.files.clone();
            self.runtime.set_file_reader(Some(Arc::new(move |path, budget| {
                let path = files.locate(&files.program, path);
                let mut data = Data::read_within(&path, budget)?;
                let tape = data.take_tape();
                locked(&files.read).insert(path, data);
                Ok(tape)
            })));
        }
        work(self).map_err(|fault| self.explain(fault))
    }
}

impl Files {
    fn all(&self) -> Vec<Data> {
        self.bound.values().chain(locked(&self.read).values()).cloned().collect()
    }

    /// What `read-data` has read, which the session then forgets.
    pub fn take_read(&self) -> DataFiles {
        std::mem::take(&mut locked(&self.read))
    }

    pub fn add_read(&self, read: &DataFiles) {
        locked(&self.read).extend(read.clone());
    }

    pub fn load(&self, path: &str, from: &Span) -> Result<Arc<Source>> {
        data::read_source(&self.locate(from.source().name(), path))
    }

    /// Where `path` leads from the file called `program`. It is noted as opened.
    fn locate(&self, program: &str, path: &str) -> PathBuf {
        let neighbour = Path::new(program).parent().map(|folder| folder.join(path));
        let path = neighbour.filter(|neighbour| neighbour.exists()).unwrap_or_else(|| path.into());
        locked(&self.opened).insert(path.clone());
        path
    }

    /// Keeps what is read from now on apart from the session that this was cloned from.
    pub fn detach(&mut self) {
        let read = locked(&self.read).clone();
        self.read = Arc::new(Mutex::new(read));
    }
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
