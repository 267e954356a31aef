//! Where an AMD GPU's buffers lie. When a NIC cannot reach the GPU directly, amdgpu does not refuse a dma-buf. It moves
//! the buffer to host memory, and transfers then pass without GPUDirect.
#![forbid(unsafe_code)]

use std::fs;

/// Without these options, a kernel may never let a NIC reach a dma-buf in the GPU's own memory.
const KERNEL_OPTIONS: [&str; 2] = ["CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"];

/// The KiB that this process has in AMD GPUs' own memory, as DRM's usage statistics give them. Linux has those from
/// 5.14 on.
pub fn kib_in_vram() -> Option<u64> {
    let descriptors = fs::read_dir("/proc/self/fdinfo").ok()?.flatten();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    texts.filter_map(|text| parse_kib_in_vram(&text)).reduce(u64::saturating_add)
}

fn parse_kib_in_vram(fdinfo: &str) -> Option<u64> {
    let value = |key| fdinfo.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let size = ["drm-resident-vram:", "drm-memory-vram:", "vram mem:"].into_iter().find_map(value)?;
    let (number, unit) = size.split_once(' ').unwrap_or((size, ""));
    let number: u64 = number.parse().ok()?;
    match unit {
        "" => Some(number >> 10),
        "KiB" | "kB" => Some(number),
        "MiB" => number.checked_mul(1024),
        _ => None,
    }
}

/// Names the options that the running kernel was built without, if it has a configuration file in `/boot`.
pub fn missing_kernel_options() -> Option<String> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    options_missing_from(&fs::read_to_string(format!("/boot/config-{}", release.trim())).ok()?)
}

/// A kernel that no longer has an option at all behaves as if it were on.
fn options_missing_from(config: &str) -> Option<String> {
    let is_off = |option: &&str| config.contains(&format!("# {option} is not set"));
    let missing: Vec<_> = KERNEL_OPTIONS.into_iter().filter(is_off).collect();
    (!missing.is_empty()).then(|| missing.join(" and "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernels_way_of_giving_the_size_is_read() {
        for (fdinfo, expected) in [
            ("drm-total-vram:\t9 MiB\ndrm-resident-vram:\t2 MiB\n", Some(2048)),
            ("drm-resident-vram:\t0\n", Some(0)),
            ("drm-driver:\tamdgpu\ndrm-memory-vram:\t2060 KiB\ndrm-memory-gtt: \t4 KiB\n", Some(2060)),
            ("vram mem:\t12 kB\n", Some(12)),
            ("pos:\t0\nflags:\t02\n", None),
        ] {
            assert_eq!(parse_kib_in_vram(fdinfo), expected, "{fdinfo}");
        }
    }

    #[test]
    fn only_an_option_that_is_turned_off_is_missing() {
        let config = "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n";
        assert_eq!(options_missing_from(config).unwrap(), "CONFIG_DMABUF_MOVE_NOTIFY");
        assert_eq!(options_missing_from("CONFIG_PCI_P2PDMA=y\n"), None);
    }
}
