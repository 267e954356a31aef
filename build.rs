//! Generates the types of libibverbs, libibumad and PMIx. Their functions are looked up at run time.

use std::env;
use std::path::Path;

const CARGO_CONFIG: &str = include_str!(".cargo/config.toml");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    Ok(verbs().and_then(|()| umad()).and_then(|()| pmix())?)
}

fn write(builder: bindgen::Builder, file: &str, package: &str) -> Result<(), String> {
    let bindings = builder
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| format!("{error}: install {package}, or run `make deps`"))?;
    let path = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join(file);
    bindings.write_to_file(path).map_err(|error| error.to_string())
}

fn verbs() -> Result<(), String> {
    let builder = bindgen::Builder::default()
        .header_contents("wrapper.h", "#include <infiniband/verbs.h>")
        .allowlist_function("_?ibv_.*")
        .allowlist_type("ibv_.*|ib_uverbs_query_port_flags")
        .allowlist_var("IBV_.*")
        .derive_default(true);
    write(builder, "verbs.rs", "libibverbs-dev")
}

fn umad() -> Result<(), String> {
    let builder = bindgen::Builder::default()
        .header_contents(
            "wrapper.h",
            "#include <infiniband/umad.h>\n#include <infiniband/umad_sa.h>\n#include <infiniband/umad_sm.h>",
        )
        .allowlist_item("umad_.*|UMAD_.*|ib_user_mad")
        .derive_default(true);
    write(builder, "umad.rs", "libibumad-dev")
}

fn pmix_folder(variable: &str, in_pkg_config: &str) -> Result<String, String> {
    println!("cargo::rerun-if-env-changed={variable}");
    let named = env::var(variable).ok();
    // The project's own default is right only on Debian for x86_64, and cargo cannot make it depend on the machine.
    let is_default = |folder: &String| CARGO_CONFIG.contains(&format!("{variable} = \"{folder}\""));
    let chosen = named.clone().filter(|folder| !is_default(folder));
    chosen
        .or_else(|| pkg_config::get_variable("pmix", in_pkg_config).ok())
        .or(named.filter(|folder| Path::new(folder).is_dir()))
        .ok_or(
            "pkg-config does not know PMIx: install libpmix-dev, or set PMIX_INCLUDE_DIR and PMIX_LIB_DIR"
                .into(),
        )
}

fn pmix() -> Result<(), String> {
    println!("cargo::rustc-env=PMIX_LIB_DIR={}", pmix_folder("PMIX_LIB_DIR", "libdir")?);
    let builder = bindgen::Builder::default()
        .header_contents("wrapper.h", "#include <pmix.h>")
        .clang_arg(format!("-I{}", pmix_folder("PMIX_INCLUDE_DIR", "includedir")?))
        .allowlist_type("pmix_(info|op_cbfunc|proc|scope|status|value)_t")
        .allowlist_var("PMIX_.*");
    write(builder, "pmix.rs", "libpmix-dev")
}
