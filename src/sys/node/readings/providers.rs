//! Verbs providers, wherever libibverbs would find them.

use std::collections::BTreeMap;
use std::env;

use fabric_check_core::inspect::drivers::provider_of;
use fabric_check_core::inspect::facts::{PortFacts, Provider};

use crate::sys::node::rooted::RootedPath;

const DRIVER_LISTS: [&str; 2] = ["etc/libibverbs.d", "usr/local/etc/libibverbs.d"];
const SYSTEM_FOLDERS: [&str; 5] =
    ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib", "/usr/local/lib"];

/// The lines of every file in a folder.
fn lines_in(folder: &RootedPath) -> Vec<String> {
    let texts = folder.entries().into_iter().filter_map(|name| folder.join(name).text());
    texts.flat_map(|text| text.lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>()).collect()
}

/// A node without rdma-core's driver list has jobs that bring their own libraries, so its providers stay unknown.
pub fn find_all(root: &RootedPath, ports: &mut [PortFacts]) {
    if !DRIVER_LISTS.iter().any(|list| root.join(list).exists()) {
        return;
    }
    let mut found = BTreeMap::new();
    for port in ports {
        let Some(name) = port.card.driver.as_ref().and_then(|driver| provider_of(&driver.name)) else {
            continue;
        };
        let path = found.entry(name).or_insert_with(|| find(root, name)).clone();
        port.provider = Some(Provider { name: name.into(), path });
    }
}

/// libibverbs tries a path that its driver list gives, its own folder, and then wherever the loader looks.
fn find(root: &RootedPath, name: &str) -> Option<String> {
    let mut folders = listed_folders(root);
    for folder in loader_folders(root) {
        folders.extend([format!("{folder}/libibverbs"), folder]);
    }
    let prefix = format!("lib{name}-rdmav");
    folders.iter().find_map(|folder| {
        let is_provider = |file: &String| file.starts_with(&prefix) && root.join(folder).join(file).exists();
        let file = root.join(folder).entries().into_iter().find(is_provider)?;
        Some(format!("{folder}/{file}"))
    })
}

/// The folders in lines such as `driver /vendor/libbnxt_re`.
fn listed_folders(root: &RootedPath) -> Vec<String> {
    let folder_in = |line: String| {
        let (folder, _) = line.strip_prefix("driver")?.trim().rsplit_once('/')?;
        Some(folder.to_owned())
    };
    DRIVER_LISTS.iter().flat_map(|list| lines_in(&root.join(list))).filter_map(folder_in).collect()
}

fn loader_folders(root: &RootedPath) -> Vec<String> {
    let library_path = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> = library_path.split(':').map(String::from).collect();
    folders.extend(lines_in(&root.join("etc/ld.so.conf.d")));
    folders.extend(root.join("etc/ld.so.conf").text().unwrap_or_default().lines().map(String::from));
    folders.extend(SYSTEM_FOLDERS.map(String::from));
    folders.retain(|folder| folder.starts_with('/'));
    folders
}
