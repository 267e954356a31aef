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
const MAX_TEXT_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct RootedPath {
    root: Arc<Path>,
    /// The absolute path, as the node itself sees it.
    path: PathBuf,
    /// A path that is known to hold no symbolic link. Whatever `path` shares with it is not resolved again.
    link_free: Arc<Path>,
}

impl RootedPath {
    pub fn at(root: &Path) -> Self {
        Self { root: root.into(), path: "/".into(), link_free: Path::new("/").into() }
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        self.with_path(self.path.join(path))
    }

    fn with_path(&self, path: PathBuf) -> Self {
        Self { root: self.root.clone(), path, link_free: self.link_free.clone() }
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The path itself comes first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().map(|path| self.with_path(path.into()))
    }

    pub fn exists(&self) -> bool {
        self.host_path().is_ok_and(|path| path.exists())
    }

    /// A file that is closed to this user does not count as absent.
    pub fn is_absent(&self) -> bool {
        self.host_path().and_then(fs::metadata).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The same file, named without links.
    pub fn resolved(&self) -> Option<Self> {
        let path = Path::new("/").join(self.follow_links().ok()?);
        Some(Self { link_free: path.as_path().into(), ..self.with_path(path) })
    }

    /// Resolves a folder once, so that reading many files in it does not repeat the work.
    pub fn resolved_or_same(self) -> Self {
        self.resolved().unwrap_or(self)
    }

    /// Whether this is the running system, whose drivers can be asked, rather than a copy.
    pub fn is_live(&self) -> bool {
        *self.root == *Path::new("/")
    }

    /// Follows links as the kernel would after a chroot, so none leads outside the root. The result is relative to
    /// the root.
    fn follow_links(&self) -> io::Result<PathBuf> {
        fn reversed(path: &Path) -> impl Iterator<Item = OsString> {
            path.components().rev().map(|part| part.as_os_str().to_owned())
        }
        let known_parts = self.path.iter().zip(self.link_free.iter()).take_while(|(a, b)| a == b).count();
        let mut resolved: PathBuf = self.path.iter().take(known_parts).skip(1).collect();
        let mut remaining: Vec<_> =
            reversed(&self.path.iter().skip(known_parts).collect::<PathBuf>()).collect();
        let mut links = 0;
        while let Some(part) = remaining.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => resolved.clear(),
                Some(Component::ParentDir) => _ = resolved.pop(),
                Some(Component::Normal(name)) => {
                    let on_host = self.root.join(&resolved).join(name);
                    if !fs::symlink_metadata(&on_host)?.is_symlink() {
                        resolved.push(name);
                    } else if links < MAX_LINKS {
                        links += 1;
                        remaining.extend(reversed(&fs::read_link(on_host)?));
                    } else {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                }
                _ => {}
            }
        }
        Ok(resolved)
    }

    pub fn host_path(&self) -> io::Result<PathBuf> {
        if self.is_live() {
            return Ok(self.path.clone());
        }
        Ok(self.root.join(self.follow_links()?))
    }

    /// The names in a folder, sorted. A folder that cannot be read has none.
    pub fn entries(&self) -> Vec<String> {
        let entries = self.host_path().and_then(fs::read_dir).into_iter().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Opens only a regular file, since a pipe could block, and opening a device could act on it.
    pub fn open(&self) -> io::Result<File> {
        let path = self.host_path()?;
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// A longer file is cut off at `limit`.
    pub fn bytes(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(MAX_TEXT_BYTES).ok()?).trim().to_owned())
    }

    pub fn parsed<T: FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }
}
