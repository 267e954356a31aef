//! Paths in a node's file system, whose `/` may be a folder that holds a copy of it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;
const MAX_TEXT: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct Rooted {
    root: Arc<Path>,
    /// Absolute, as the node sees it.
    path: PathBuf,
    /// A folder that is known to be reached without links, which spares looking at it again.
    plain: Arc<Path>,
}

impl Rooted {
    pub fn at(root: &Path) -> Self {
        Self { root: root.into(), path: "/".into(), plain: Path::new("/").into() }
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        self.beside(self.path.join(path))
    }

    fn beside(&self, path: PathBuf) -> Self {
        Self { root: self.root.clone(), path, plain: self.plain.clone() }
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Itself first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().map(|path| self.beside(path.into()))
    }

    pub fn exists(&self) -> bool {
        self.on_host().is_ok_and(|path| path.exists())
    }

    /// A file that is closed to this user is not.
    pub fn is_absent(&self) -> bool {
        self.on_host().and_then(fs::metadata).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The same file, named without links.
    pub fn resolved(&self) -> Option<Self> {
        let path = Path::new("/").join(self.follow_links().ok()?);
        Some(Self { plain: path.as_path().into(), ..self.beside(path) })
    }

    /// For a folder in which much will be read.
    pub fn direct(self) -> Self {
        self.resolved().unwrap_or(self)
    }

    /// Whether this is the running system, whose drivers can be asked, and no copy.
    pub fn is_live(&self) -> bool {
        *self.root == *Path::new("/")
    }

    /// As the kernel would after a chroot. The result is relative to the root.
    fn follow_links(&self) -> io::Result<PathBuf> {
        fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
            path.components().rev().map(|part| part.as_os_str().to_owned())
        }
        let shared = self.path.iter().zip(self.plain.iter()).take_while(|(a, b)| a == b).count();
        let (mut done, mut links) = (self.path.iter().take(shared).skip(1).collect::<PathBuf>(), 0);
        let mut ahead: Vec<_> = reversed(&self.path.iter().skip(shared).collect::<PathBuf>()).collect();
        while let Some(part) = ahead.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => done.clear(),
                Some(Component::ParentDir) => _ = done.pop(),
                Some(Component::Normal(name)) => {
                    let on_host = self.root.join(&done).join(name);
                    if !fs::symlink_metadata(&on_host)?.is_symlink() {
                        done.push(name);
                    } else if links < MAX_LINKS {
                        links += 1;
                        ahead.extend(reversed(&fs::read_link(on_host)?));
                    } else {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                }
                _ => {}
            }
        }
        Ok(done)
    }

    pub fn on_host(&self) -> io::Result<PathBuf> {
        if self.is_live() {
            return Ok(self.path.clone());
        }
        Ok(self.root.join(self.follow_links()?))
    }

    /// The names in a folder, sorted; none if it cannot be read.
    pub fn entries(&self) -> Vec<String> {
        let entries = self.on_host().and_then(fs::read_dir).into_iter().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Only a regular file. A pipe could block, and opening a device could act on it.
    pub fn open(&self) -> io::Result<File> {
        let path = self.on_host()?;
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// The start of the file.
    pub fn bytes(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(MAX_TEXT).ok()?).trim().to_owned())
    }

    pub fn parsed<T: FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }
}
