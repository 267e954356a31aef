//! The job's environment variables, and what they say about its GPUs and how it would register their memory.

use fabric_check_contract::settings::{self, Change, JobSettings, nvshmem};

use super::gpu::GpuPath;
use super::layout::Vendor;

const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";
const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";

/// Each of these variables hides GPUs from a runtime, and renumbers the rest.
pub const GPU_MASK_VARIABLES: [&str; 4] = [ROCR_MASK, CUDA_MASK, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// The masks of the two lowest runtimes. HIP's masks only narrow what ROCr's has left.
pub(super) const BASE_GPU_MASKS: [&str; 2] = [ROCR_MASK, CUDA_MASK];

/// The GPUs that a task may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuAllocation {
    None,
    /// Slurm has given the task this many GPUs.
    Counted(usize),
    /// Slurm does not count the GPUs, so the task may use all that the runtime shows.
    Visible,
}

/// A process's environment variables, with the libraries' files of settings. A warden's is empty, so that no job's
/// setting can affect it.
#[derive(Clone, Debug, Default)]
pub struct Environment(JobSettings);

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl From<JobSettings> for Environment {
    fn from(settings: JobSettings) -> Self {
        Self(settings)
    }
}

fn gpus_in_mask(mask: &str) -> usize {
    // CUDA shows a process only one MIG instance.
    if mask.starts_with("MIG-") { 1 } else { mask.split_terminator(',').count() }
}

impl Environment {
    /// The exact value, as the newest release of its library reads it.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.value(name)
    }

    pub fn settings(&self) -> &JobSettings {
        &self.0
    }

    /// The names of the variables, and of the settings in the files.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names()
    }

    /// The environment variables alone, as a child process must get them.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.variables()
    }

    pub fn changed(&self, changes: impl IntoIterator<Item = Change>) -> Self {
        Self(self.0.changed(changes))
    }

    fn number(&self, name: &str) -> Option<i64> {
        settings::number(name, &|name| self.get(name).map(String::from))
    }

    fn boolean(&self, name: &str) -> Option<bool> {
        let value = self.get(name)?;
        if name.starts_with("NVSHMEM_") {
            return Some(nvshmem::is_on(name, &|_| Some(value.into())));
        } else if name == "NCCL_DMABUF_ENABLE" {
            return self.number(name).map(|number| number != 0);
        }
        match value.to_lowercase().as_str() {
            "0" | "n" | "no" | "off" | "false" | "loc" => Some(false),
            "1" | "y" | "yes" | "on" | "true" => Some(true),
            _ => None,
        }
    }

    pub fn gpu_allocation(&self, slurm_schedules_gpus: bool) -> GpuAllocation {
        if !slurm_schedules_gpus || self.get("SLURM_JOB_ID").is_none() {
            return GpuAllocation::Visible;
        }
        let on_node = self.get("SLURM_GPUS_ON_NODE").and_then(|count| count.parse().ok()).unwrap_or(0);
        // A task that is bound to some of its step's GPUs has only those in its mask.
        let in_masks = BASE_GPU_MASKS.iter().filter_map(|name| self.get(name)).map(gpus_in_mask);
        match in_masks.fold(on_node, usize::min) {
            0 => GpuAllocation::None,
            count => GpuAllocation::Counted(count),
        }
    }

    /// The variables to set, or with `None` to unset, so that a runtime shows exactly the GPUs from Slurm.
    pub fn gpu_mask_overrides(
        &self,
        vendor: Vendor,
        allocation: GpuAllocation,
    ) -> Vec<(&'static str, Option<&'static str>)> {
        match (allocation, vendor) {
            // Slurm counts in PCI order, and CUDA by default does not.
            (GpuAllocation::Counted(_), Vendor::Nvidia) => vec![("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"))],
            // Slurm puts the same list in every mask, and HIP would apply it again to what ROCr has left.
            (GpuAllocation::Counted(_), Vendor::Amd) if self.get(ROCR_MASK).is_some() => {
                let others = GPU_MASK_VARIABLES.into_iter().filter(|&name| name != ROCR_MASK);
                others.map(|name| (name, None)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The setting, as `NAME=VALUE`, that keeps the job's libraries from using `path`.
    pub fn setting_that_disables(&self, vendor: Vendor, path: GpuPath) -> Option<String> {
        // Each variable comes with the value that turns the path off.
        let for_any_path = [("NCCL_NET_GDR_LEVEL", false), ("UCX_IB_GPU_DIRECT_RDMA", false)];
        let for_this_path: &[_] = match (path, vendor) {
            (GpuPath::Peermem | GpuPath::Libfabric, _) => &[],
            (GpuPath::Dmabuf | GpuPath::DataDirect, Vendor::Amd) => &[
                ("NCCL_DMABUF_ENABLE", false),
                ("UCX_ROCM_COPY_DMABUF", false),
                ("FI_HMEM_ROCR_USE_DMABUF", false),
            ],
            (GpuPath::Dmabuf | GpuPath::DataDirect, Vendor::Nvidia) => &[
                ("NCCL_DMABUF_ENABLE", false),
                ("NVSHMEM_IB_DISABLE_DMABUF", true),
                ("UCX_CUDA_COPY_DMABUF", false),
                ("FI_HMEM_CUDA_USE_DMABUF", false),
            ],
        };
        let mut switches = for_this_path.iter().chain(&for_any_path);
        let (name, _) = switches.find(|(name, off)| self.boolean(name) == Some(*off))?;
        Some(format!("{name}={}", self.get(name)?))
    }

    /// The path that NCCL and RCCL would choose if both worked.
    pub fn preferred_path(&self, vendor: Vendor) -> GpuPath {
        if self.setting_that_disables(vendor, GpuPath::Dmabuf).is_some() {
            GpuPath::Peermem
        } else {
            GpuPath::Dmabuf
        }
    }

    /// The name of a variable which suggests that the job sends from any NIC to any other.
    pub fn cross_rail_variable(&self) -> Option<String> {
        self.names().find(|name| self.suggests_cross_rail_traffic(name)).map(String::from)
    }

    fn suggests_cross_rail_traffic(&self, name: &str) -> bool {
        ["NVSHMEM_", "ROCSHMEM_", "MORI_"].iter().any(|prefix| name.starts_with(prefix))
            || (name == "NCCL_CROSS_NIC" && self.number(name) == Some(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &str) -> Environment {
        let pairs = variables.split_whitespace().filter_map(|assignment| assignment.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_step_has_the_gpus_that_slurm_has_given_it() {
        for (variables, expected) in [
            ("", GpuAllocation::None),
            ("CUDA_VISIBLE_DEVICES=0,1", GpuAllocation::None),
            ("SLURM_GPUS_ON_NODE=4", GpuAllocation::Counted(4)),
            ("SLURM_GPUS_ON_NODE=4 ROCR_VISIBLE_DEVICES=2", GpuAllocation::Counted(1)),
            ("SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=MIG-a,MIG-b", GpuAllocation::Counted(1)),
            ("SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=", GpuAllocation::None),
        ] {
            let step = job(&format!("SLURM_JOB_ID=7 {variables}"));
            assert_eq!(
                (step.gpu_allocation(true), step.gpu_allocation(false)),
                (expected, GpuAllocation::Visible),
                "{variables}"
            );
        }
        assert_eq!(job("").gpu_allocation(true), GpuAllocation::Visible);
    }

    #[test]
    fn a_gpu_mask_is_unset_only_if_slurm_has_also_set_rocrs() {
        let dropped =
            |variables, allocation| job(variables).gpu_mask_overrides(Vendor::Amd, allocation).len();
        assert_eq!(dropped("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2", GpuAllocation::Counted(1)), 3);
        assert_eq!(dropped("CUDA_VISIBLE_DEVICES=2", GpuAllocation::Counted(1)), 0);
        assert_eq!(dropped("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1", GpuAllocation::Visible), 0);
    }

    #[test]
    fn the_setting_that_rules_a_path_out_is_named() {
        for (variables, vendor, expected) in [
            ("", Vendor::Nvidia, None),
            ("NCCL_DMABUF_ENABLE=0", Vendor::Nvidia, Some("NCCL_DMABUF_ENABLE=0")),
            ("NVSHMEM_IB_DISABLE_DMABUF=true", Vendor::Nvidia, Some("NVSHMEM_IB_DISABLE_DMABUF=true")),
            ("FI_HMEM_ROCR_USE_DMABUF=0", Vendor::Amd, Some("FI_HMEM_ROCR_USE_DMABUF=0")),
            ("NCCL_DMABUF_ENABLE=1 UCX_CUDA_COPY_DMABUF=no", Vendor::Amd, None),
        ] {
            let job = job(variables);
            assert_eq!(job.setting_that_disables(vendor, GpuPath::Dmabuf).as_deref(), expected);
            assert_eq!(job.setting_that_disables(vendor, GpuPath::Peermem), None);
            assert_eq!(job.preferred_path(vendor) == GpuPath::Dmabuf, expected.is_none());
        }
        assert!(job("NCCL_NET_GDR_LEVEL=LOC").setting_that_disables(Vendor::Amd, GpuPath::Peermem).is_some());
    }

    #[test]
    fn shmem_style_jobs_are_recognised() {
        assert_eq!(job("NVSHMEM_HCA_LIST=a").cross_rail_variable().as_deref(), Some("NVSHMEM_HCA_LIST"));
        assert_eq!(job("NCCL_CROSS_NIC=2 NCCL_DEBUG=INFO").cross_rail_variable(), None);
    }
}
