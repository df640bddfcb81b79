//! Keeps an index from one run to the next.
//!
//! An index is written without waiting for the disk, so after a crash it may be anything. It is therefore believed only
//! if it has a **seal**: a second file that is emptied before the index is opened, and filled in once that is closed and
//! on the disk. The seal describes the very file, so a copy of the folder is not believed either. It is also the lock
//! that keeps a second process away.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Is raised when the index's tables change, so that older files are rebuilt.
const LAYOUT: u32 = 2;

pub struct IndexFile {
    path: PathBuf,
    seal: File,
}

impl IndexFile {
    /// Takes the file for this process, and removes it unless it is sealed.
    pub fn claim(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let mut seal = open_private(&seal_path(path))?;
        seal.try_lock()?;
        let mut sealed = Vec::new();
        seal.read_to_end(&mut sealed)?;
        let file = Self { path: path.to_owned(), seal };
        if !file.description().is_ok_and(|description| description.as_bytes() == sealed) {
            file.empty()?;
        }
        if !sealed.is_empty() {
            file.seal.set_len(0)?;
            file.seal.sync_all()?;
        }
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn empty(&self) -> io::Result<()> {
        open_private(&self.path)?.set_len(0)
    }

    /// The index has been closed, and is whole.
    pub fn seal(self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()?;
        self.seal.write_all_at(self.description()?.as_bytes(), 0)
    }

    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.path)?;
        fs::remove_file(seal_path(&self.path))
    }

    fn description(&self) -> io::Result<String> {
        let file = fs::metadata(&self.path)?;
        Ok(format!("{LAYOUT} {} {} {}.{}\n", file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn seal_path(index: &Path) -> PathBuf {
    index.with_extension("seal")
}
