//! Verbs providers, wherever libibverbs would find them.

use std::collections::BTreeMap;
use std::env;

use fabric_check_core::inspect::drivers::provider_of;
use fabric_check_core::inspect::facts::{PortFacts, Provider};

use crate::sys::node::rooted::Rooted;

const LISTS: [&str; 2] = ["etc/libibverbs.d", "usr/local/etc/libibverbs.d"];
const SYSTEM_FOLDERS: [&str; 5] =
    ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib", "/usr/local/lib"];

/// The lines of every file in a folder.
fn lines_in(folder: &Rooted) -> Vec<String> {
    let texts = folder.entries().into_iter().filter_map(|name| folder.join(name).text());
    texts.flat_map(|text| text.lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>()).collect()
}

/// Providers stay unknown on a node without rdma-core's own list: its jobs bring their libraries.
pub fn find_all(root: &Rooted, ports: &mut [PortFacts]) {
    if !LISTS.iter().any(|list| root.join(list).exists()) {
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

/// libibverbs tries a path that its list gives, its own folder, and then wherever the loader looks.
fn find(root: &Rooted, name: &str) -> Option<String> {
    let prefix = format!("lib{name}-rdmav");
    let listed = LISTS.iter().flat_map(|list| lines_in(&root.join(list)));
    let listed =
        listed.filter_map(|line| Some(line.strip_prefix("driver")?.trim().rsplit_once('/')?.0.to_owned()));
    let of_job = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let configured = lines_in(&root.join("etc/ld.so.conf.d"));
    let main = root.join("etc/ld.so.conf").text().unwrap_or_default();
    let searched = of_job.split(':').chain(configured.iter().map(String::as_str)).chain(main.lines());
    let searched = searched.chain(SYSTEM_FOLDERS).filter(|folder| folder.starts_with('/'));
    let mut folders = listed.chain(searched.flat_map(|it| [format!("{it}/libibverbs"), it.to_owned()]));
    folders.find_map(|folder| {
        let entries = root.join(&folder).entries();
        let file =
            entries.iter().find(|it| it.starts_with(&prefix) && root.join(&folder).join(it).exists())?;
        Some(format!("{folder}/{file}"))
    })
}
