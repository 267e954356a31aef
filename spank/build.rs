//! Generates the bindings for one Slurm release: the system's, or that under `SLURM_INCLUDE_DIR`.

use std::env;
use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    // Slurm unloads plugins, and Rust's runtime may have left thread-exit handlers in this one.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    bindgen::Builder::default()
        .header_contents(
            "wrapper.h",
            "#include <slurm/slurm.h>\n#include <slurm/slurmdb.h>\n#include <slurm/spank.h>",
        )
        .clang_args(env::var("SLURM_INCLUDE_DIR").iter().map(|folder| format!("-I{folder}")))
        .allowlist_function("spank_.*|slurm_spank_log")
        .allowlist_type("slurm_conf_t|slurmdb_cluster_rec_t")
        .allowlist_var("SLURM_VERSION_NUMBER")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| format!("{error}: install libslurm-dev, or set SLURM_INCLUDE_DIR"))?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("slurm.rs"))?;
    Ok(())
}
