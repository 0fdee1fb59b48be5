//! Where a path leads.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

/// As in Linux.
const MOST_LINKS: usize = 40;

pub struct Place {
    /// With every link followed. The file need not exist yet.
    pub path: PathBuf,
    /// Whether the way there leads through a descriptor that is open, as `/dev/stdout` does.
    pub is_descriptor: bool,
}

impl Place {
    pub fn of(path: &Path) -> Place {
        let mut place = Place { path: path.to_owned(), is_descriptor: false };
        for _ in 0..MOST_LINKS {
            let (Ok(folder), Some(name)) = (fs::canonicalize(folder(&place.path)), place.path.file_name()) else {
                break;
            };
            place.is_descriptor |=
                folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd");
            place.path = folder.join(name);
            match fs::read_link(&place.path) {
                Ok(target) => place.path = folder.join(target),
                Err(_) => break,
            }
        }
        place
    }

    pub fn is(&self, other: &Place) -> bool {
        let both = fs::metadata(&self.path).ok().zip(fs::metadata(&other.path).ok());
        self.path == other.path || both.is_some_and(|(own, other)| is_same_file(&own, &other))
    }
}

pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub use system::{has_other_names, is_same_file, standard_stream};

#[cfg(unix)]
mod system {
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    use super::{File, Metadata};

    pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
        one.dev() == other.dev() && one.ino() == other.ino()
    }

    pub fn has_other_names(file: &Metadata) -> bool {
        file.nlink() > 1
    }

    /// Standard output or standard error, if it goes to `file`.
    pub fn standard_stream(file: &Metadata) -> Option<File> {
        let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let mut streams = streams.into_iter().flatten().map(File::from);
        streams.find(|stream| stream.metadata().is_ok_and(|stream| is_same_file(&stream, file)))
    }
}

#[cfg(not(unix))]
mod system {
    use super::{File, Metadata};

    pub fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
        false
    }

    pub fn has_other_names(_: &Metadata) -> bool {
        false
    }

    pub fn standard_stream(_: &Metadata) -> Option<File> {
        None
    }
}
