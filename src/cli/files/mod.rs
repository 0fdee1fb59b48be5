//! Output files, which are written whole or not at all, and never over an input.

mod draft;
mod place;

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use verger::Fault;

use super::failure::{Failure, Outcome};
use draft::Draft;
use place::Place;

pub struct OutputFile {
    /// As the user gave it.
    name: PathBuf,
    place: Place,
    way: Way,
}

/// How the contents reach their place.
enum Way {
    /// It is where standard output or standard error goes, so it is written through that.
    Standard(File),
    /// A pipe, a device or an open descriptor cannot be replaced, only added to.
    Append,
    /// A complete draft takes the file's name.
    Replace,
    /// A complete draft is copied into the file, which has other names too or lies in a folder that cannot be written.
    Overwrite,
}

impl OutputFile {
    /// Checks, before any long work, that `path` can be written and is none of `inputs`.
    pub fn new(path: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome<OutputFile> {
        let place = Place::of(path);
        let way = Way::to(path, &place);
        let way = way.map_err(|error| failure(path, &error))?;
        let file = OutputFile { name: path.to_owned(), place, way };
        file.spare(inputs)?;
        Ok(file)
    }

    /// Has each write give the name to a new file, so that no reader and no kill ever meets a part of one.
    pub fn replaced(self) -> Outcome<OutputFile> {
        if !matches!(self.way, Way::Replace | Way::Overwrite) {
            return Err(Failure::Usage(format!("{} cannot be replaced: name a plain file", self.name.display())));
        }
        Ok(OutputFile { way: Way::Replace, ..self })
    }

    /// Checks that it is none of `inputs`.
    pub fn spare(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome<&OutputFile> {
        let is_device = fs::metadata(&self.name).is_ok_and(|found| !found.is_file());
        let is_stream = is_device || matches!(self.way, Way::Standard(_)) && self.place.is_descriptor;
        if is_stream || !inputs.into_iter().any(|input| self.place.is(&Place::of(input.as_ref()))) {
            return Ok(self);
        }
        Err(Failure::Usage(format!("will not write over {}, which this command also uses", self.name.display())))
    }

    /// Has `write` give the contents. A file changes only once they are complete.
    pub fn write(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Outcome {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            write(&mut out)?;
            out.flush()
        };
        let written = match &self.way {
            Way::Standard(stream) => fill(stream),
            Way::Append => File::options().append(true).open(&self.name).and_then(|device| fill(&device)),
            Way::Replace => Draft::beside(&self.place.path).and_then(|draft| {
                fill(draft.file())?;
                draft.replace(&self.place.path)
            }),
            Way::Overwrite => tempfile::tempfile().and_then(|mut draft| {
                fill(&draft)?;
                draft.rewind()?;
                io::copy(&mut draft, &mut File::create(&self.name)?).map(drop)
            }),
        };
        written.map_err(|error| failure(&self.name, &error))
    }
}

impl Way {
    fn to(name: &Path, place: &Place) -> io::Result<Way> {
        let found = match fs::metadata(name) {
            Ok(found) => found,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) => return Draft::beside(&place.path).map(|_| Way::Replace),
        };
        if let Some(stream) = place::standard_stream(&found) {
            Ok(Way::Standard(stream))
        } else if found.is_dir() {
            Err(io::ErrorKind::IsADirectory.into())
        } else if found.permissions().readonly() {
            Err(io::ErrorKind::PermissionDenied.into())
        } else if place.is_descriptor || !found.is_file() {
            Ok(Way::Append)
        } else if !place::has_other_names(&found) && Draft::beside(&place.path).is_ok() {
            Ok(Way::Replace)
        } else {
            File::options().write(true).open(name).map(|_| Way::Overwrite)
        }
    }
}

fn failure(name: &Path, error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Fault::new(format!("cannot write {}: {error}", name.display())).into(),
    }
}
