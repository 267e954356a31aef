//! Where a node keeps its files. Nodes may share `/var/lib`, so each has a folder under its host's name.
//!
//! Slurm's name for the node would not do: the timer and `history` could learn it only from the controller.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{self, FsType};

use super::identity::name_under;

pub const FOLDER: &str = "/var/lib/fabric-check";
pub const BASELINE: &str = "baseline.json";
pub(super) const CABLES: &str = "cables.json";
pub(super) const HISTORY: &str = "history.json";
pub(super) const JOURNAL: &str = "journal.json";
const FILES: [&str; 3] = [BASELINE, HISTORY, JOURNAL];
const NODES: &str = "nodes";

/// File systems that one machine mounts at a time. The last three are XFS, ZFS and ramfs.
const LOCAL_FILE_SYSTEMS: [FsType; 8] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    FsType(0x5846_5342),
    FsType(0x2fc1_2fc1),
    FsType(0x8584_58f6),
];

#[derive(Clone)]
pub struct StatePath {
    root: PathBuf,
    /// Versions up to 0.2.0 kept their files here. Both folders are relative to the root.
    common: PathBuf,
    own: PathBuf,
}

impl StatePath {
    /// A copy of a node that has no host name uses the common folder.
    pub fn under(root: &Path) -> Self {
        let common = PathBuf::from(FOLDER.trim_start_matches('/'));
        let name = name_under(root).filter(|name| !name.is_empty());
        let own = name.map_or(common.clone(), |name| common.join(NODES).join(name.replace(['/', '\0'], "_")));
        Self { root: root.into(), common, own }
    }

    /// A folder that is this node's alone, whatever its name.
    pub(super) fn at(folder: PathBuf) -> Self {
        Self { root: folder, common: PathBuf::new(), own: PathBuf::new() }
    }

    pub fn own(&self) -> PathBuf {
        self.root.join(&self.own)
    }

    pub(super) fn common(&self) -> PathBuf {
        self.root.join(&self.common)
    }

    /// The folder that has the node's files now, relative to the root.
    pub fn current_in_root(&self) -> &Path {
        if self.has_files_to_move() { &self.common } else { &self.own }
    }

    pub(super) fn current(&self) -> PathBuf {
        self.root.join(self.current_in_root())
    }

    /// The old files do not say who wrote them. Where other nodes could have, their history could drain this node for
    /// a card that it never had, so they are nobody's.
    pub(super) fn has_files_to_move(&self) -> bool {
        !self.own().exists() && self.old_files().next().is_some() && !self.may_be_shared()
    }

    /// An old journal that stays where it is, since other nodes may have written it too.
    pub fn shared_journal(&self) -> Option<PathBuf> {
        Some(self.common().join(JOURNAL)).filter(|path| path.exists() && self.may_be_shared())
    }

    fn old_files(&self) -> impl Iterator<Item = &'static str> {
        FILES.into_iter().filter(|name| self.common().join(name).is_file())
    }

    /// Where a copy of a node is stored says nothing about the node.
    fn may_be_shared(&self) -> bool {
        let is_local = |found: statfs::Statfs| LOCAL_FILE_SYSTEMS.contains(&found.filesystem_type());
        self.root == Path::new("/") && !statfs::statfs(&self.common()).is_ok_and(is_local)
    }

    pub(super) fn create_own(&self) -> io::Result<()> {
        create_readable(&self.own())
    }

    /// The node's folder appears with all the old files in it, so a crash loses none. The caller holds the common
    /// folder's lock.
    pub(super) fn move_old_files(&self) -> io::Result<()> {
        let common = self.common();
        // A short host name has no dot.
        let draft = self.own().with_extension("new");
        let _ = fs::remove_dir_all(&draft);
        create_readable(&draft)?;
        let names: Vec<_> = self.old_files().collect();
        names.iter().try_for_each(|name| fs::hard_link(common.join(name), draft.join(name)))?;
        fs::rename(draft, self.own())?;
        names.iter().try_for_each(|name| fs::remove_file(common.join(name)))
    }
}

/// Every user can read the new folders, whatever the umask is. Another node may be making the same ones.
fn create_readable(folder: &Path) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    folder.parent().map(create_readable).transpose()?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_folder_of(host: &str) -> PathBuf {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("proc/sys/kernel")).unwrap();
        fs::write(root.path().join("proc/sys/kernel/hostname"), host).unwrap();
        StatePath::under(root.path()).own
    }

    #[test]
    fn no_host_name_leads_out_of_the_folder() {
        assert_eq!(
            ["gpu7.example.org\n", "/etc/a", "../a", ""].map(own_folder_of),
            ["/nodes/gpu7", "/nodes/_etc_a", "", ""]
                .map(|end| PathBuf::from(format!("var/lib/fabric-check{end}")))
        );
    }
}
