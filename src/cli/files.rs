//! Output files, which are written whole or not at all, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use verger::Fault;

use super::failure::{Failure, Outcome};

pub struct OutputFile {
    /// As the user gave it.
    name: PathBuf,
    /// With links followed.
    place: PathBuf,
}

impl OutputFile {
    /// Checks, before any long work, that `path` can be written and is none of `inputs`.
    pub fn new(path: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome<OutputFile> {
        let file = OutputFile { name: path.to_owned(), place: resolve(path) };
        file.spare(inputs)?;
        let probe = match fs::metadata(&file.place) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if found.permissions().readonly() => Err(io::ErrorKind::PermissionDenied.into()),
            _ if file.is_device() => Ok(()),
            _ => file.draft().map(drop),
        };
        probe.map_err(|error| file.failure(&error))?;
        Ok(file)
    }

    /// Checks that it is none of `inputs`.
    pub fn spare(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome<&OutputFile> {
        if self.is_device() || inputs.into_iter().all(|input| resolve(input.as_ref()) != self.place) {
            return Ok(self);
        }
        Err(Failure::Usage(format!("will not write over {}, which this command also uses", self.name.display())))
    }

    /// Has `write` fill a draft beside the file, which takes its place only once it is complete.
    pub fn write(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Outcome {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            write(&mut out)?;
            out.flush()
        };
        let written = if self.is_device() {
            File::options().append(true).open(&self.name).and_then(|device| fill(&device))
        } else {
            self.draft().and_then(|draft| {
                fill(draft.as_file())?;
                draft.as_file().sync_data()?;
                if let Ok(old) = fs::metadata(&self.place) {
                    draft.as_file().set_permissions(old.permissions())?;
                }
                draft.persist(&self.place).map(drop).map_err(|refusal| refusal.error)
            })
        };
        written.map_err(|error| self.failure(&error))
    }

    /// A pipe or a device cannot be replaced, only written to.
    fn is_device(&self) -> bool {
        fs::metadata(&self.name).is_ok_and(|found| !found.is_file())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        // Opened by hand, so that it gets the usual permissions and not those of a secret.
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        tempfile::Builder::new().prefix(".verger-").make_in(folder(&self.place), create)
    }

    fn failure(&self, error: &io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::OutputClosed,
            _ => Fault::new(format!("cannot write {}: {error}", self.name.display())).into(),
        }
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The one name of a file, which need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_folder = || Some(fs::canonicalize(folder(path)).ok()?.join(path.file_name()?));
    fs::canonicalize(path).ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}
