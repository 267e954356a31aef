//! Generates the bindings for one Slurm release: that which `packaging/find-slurm` finds.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, str};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    // Slurm unloads plugins, and Rust's runtime may have left thread-exit handlers in this one.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    let Err(error) = find_headers().and_then(|folder| generate(&folder)) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn find_headers() -> Result<String> {
    let project = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    println!("cargo::rerun-if-changed=../packaging/find-slurm");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    if env::var_os("SLURM_INCLUDE_DIR").is_none_or(|folder| folder.is_empty()) {
        // Another PATH may have another srun.
        println!("cargo::rerun-if-env-changed=PATH");
    }
    let found = Command::new(project.join("packaging/find-slurm"))
        .arg("headers")
        .current_dir(project)
        .output()
        .map_err(|error| format!("cannot run packaging/find-slurm, which needs bash: {error}"))?;
    if !found.status.success() {
        return Err(String::from_utf8_lossy(&found.stderr).trim_end().into());
    }
    Ok(str::from_utf8(&found.stdout)?.trim_end().into())
}

fn generate(headers: &str) -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // clang ignores -I for /usr/include, and would then prefer another release in /usr/local/include.
    let link = out.join("slurm");
    let _ = fs::remove_file(&link);
    symlink(format!("{headers}/slurm"), link)?;
    bindgen::Builder::default()
        .header_contents(
            "wrapper.h",
            "#include <slurm/slurm.h>\n#include <slurm/slurmdb.h>\n#include <slurm/spank.h>",
        )
        .clang_arg(format!("-I{}", out.display()))
        .allowlist_function("spank_.*|slurm_spank_log")
        .allowlist_type("slurm_conf_t|slurmdb_cluster_rec_t")
        .allowlist_var("SLURM_VERSION_NUMBER")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| format!("cannot read Slurm's headers in {headers}: {error}"))?
        .write_to_file(out.join("slurm.rs"))?;
    Ok(())
}
