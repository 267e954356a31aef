//! Generates the libibverbs types. Its functions are looked up at run time.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "program")]
    bindgen::Builder::default()
        .header_contents("wrapper.h", "#include <infiniband/verbs.h>")
        .allowlist_function("_?ibv_.*")
        .allowlist_type("ibv_.*|ib_uverbs_query_port_flags")
        .allowlist_var("IBV_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| format!("{error}: install libibverbs-dev, or run `make deps`"))?
        .write_to_file(std::path::Path::new(&std::env::var("OUT_DIR")?).join("verbs.rs"))?;
    Ok(())
}
