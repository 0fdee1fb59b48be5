//! A file that takes the place of another only once it is complete.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

use super::place::folder;

const PREFIX: &str = ".verger-";

pub enum Draft {
    /// It has no name until it is complete, so nothing is left of it however the process ends.
    #[cfg(target_os = "linux")]
    Nameless(File),
    /// For the file systems that cannot do that.
    Named(NamedTempFile),
}

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Draft> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = nameless::create(folder(path)) {
            return Ok(Draft::Nameless(file));
        }
        // Opened by hand, so that it gets the usual permissions and not those of a secret.
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        Builder::new().prefix(PREFIX).make_in(folder(path), create).map(Draft::Named)
    }

    pub fn file(&self) -> &File {
        match self {
            #[cfg(target_os = "linux")]
            Draft::Nameless(file) => file,
            Draft::Named(file) => file.as_file(),
        }
    }

    pub fn replace(self, path: &Path) -> io::Result<()> {
        self.file().sync_data()?;
        if let Ok(old) = fs::metadata(path) {
            self.file().set_permissions(old.permissions())?;
        }
        let named = match self {
            #[cfg(target_os = "linux")]
            Draft::Nameless(file) => Builder::new()
                .prefix(PREFIX)
                .make_in(folder(path), |name| nameless::link(&file, name))?
                .into_temp_path(),
            Draft::Named(file) => file.into_temp_path(),
        };
        named.persist(path).map_err(|refusal| refusal.error)
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, fs, io};

    pub fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc it could never be given a name.
        fs::metadata(descriptor(&file))?;
        Ok(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}
