//! The parts of `make bench` that need the library's private code, and so are compiled into its unit tests.

mod cluster;
mod data_path;
mod scale;

fn figure(name: &str, value: f64) {
    println!("figure {name} {value}");
}

/// Nearly all that the hooks do in a step without the flag. Only a process's first reading is as cold as srun's.
#[test]
#[ignore = "make bench"]
fn reading_the_settings() {
    let (path, start) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/slurm/fabric-check.toml"), std::time::Instant::now());
    fabric_check_contract::load(Some(path.as_ref())).unwrap();
    figure("settings", start.elapsed().as_secs_f64() * 1e3);
}
