//! The layers of the nodes' root file system, which `tests/lab/lab` builds and caches.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, mem};

use nix::fcntl::{Flock, FlockArg};

use super::{TESTS, suite};

/// Gives the folder that `lab` prints.
fn build(command: &str, argument: Option<&str>) -> Option<PathBuf> {
    let mut lab = Command::new(format!("{TESTS}/lab/lab"));
    lab.args([command, &suite()]).args(argument);
    // cargo would take these variables for a change of its own settings, and build everything again.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            lab.env_remove(name);
        }
    }
    let built = lab.stderr(Stdio::inherit()).output().unwrap();
    built.status.success().then(|| String::from_utf8(built.stdout).unwrap().trim_end().into())
}

/// Builds the layers that every node has, once. With `NATIVE_SUITE` set they hold the release build, which runs on any
/// suite's C library.
pub fn base() -> &'static Path {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    let lock_and_build = || {
        // The lock is held until this process ends, since a second run would replace the files under its clusters.
        let lock = fs::File::create(format!("{}/native.lock", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        let lock = Flock::lock(lock, FlockArg::LockExclusiveNonblock);
        mem::forget(
            lock.expect("the native tests are already running in this folder; wait for that run to end"),
        );
        build("native", env::var("NATIVE_SUITE").is_err().then_some(env!("CARGO_BIN_EXE_fabric-check")))
    };
    FOLDER.get_or_init(lock_and_build).as_deref().expect("`tests/lab/lab native` failed, and has said why")
}

/// `name` is one of the layers of `tests/lab/lib/layers.sh`.
pub fn software(name: &str) -> PathBuf {
    build("layer", Some(name)).expect("`tests/lab/lab layer` failed, and has said why")
}
