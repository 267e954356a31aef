//! The job's variables, and what they say about GPUs: which it holds, and how it would register their memory.

use super::gpu::GpuPath;
use super::layout::Vendor;

/// Each hides GPUs from a runtime, and renumbers the rest.
pub const GPU_MASK_VARIABLES: [&str; 4] =
    ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuAllocation {
    None,
    /// Slurm has given the task this many.
    Counted(usize),
    /// Whichever the runtime shows.
    Visible,
}

/// A process's variables. A warden has none.
#[derive(Clone, Debug, Default)]
pub struct Environment(Vec<(String, String)>);

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        let mut variables: Vec<_> = variables.into_iter().collect();
        // Of two with one name, the first counts.
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        Self(variables)
    }
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.untrimmed(name).map(str::trim)
    }

    /// In a list of devices, a space is part of a name.
    pub fn untrimmed(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| entry.1.as_str())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.0.as_str())
    }

    fn switch(&self, name: &str) -> Option<bool> {
        match self.get(name)?.to_lowercase().as_str() {
            "0" | "n" | "no" | "off" | "false" | "loc" => Some(false),
            "1" | "y" | "yes" | "on" | "true" => Some(true),
            _ => None,
        }
    }

    /// `scheduled` is whether Slurm hands out the site's GPUs.
    pub fn gpu_allocation(&self, scheduled: bool) -> GpuAllocation {
        if !scheduled || self.get("SLURM_JOB_ID").is_none() {
            return GpuAllocation::Visible;
        }
        // A task that is bound to some of its step's GPUs has them in its mask. CUDA shows a process
        // only one MIG instance.
        let shown =
            |mask: &str| if mask.starts_with("MIG-") { 1 } else { mask.split_terminator(',').count() };
        let masks = GPU_MASK_VARIABLES[..2].iter().filter_map(|name| self.get(name)).map(shown);
        let count = self.get("SLURM_GPUS_ON_NODE").and_then(|count| count.parse().ok()).unwrap_or(0);
        match masks.fold(count, usize::min) {
            0 => GpuAllocation::None,
            count => GpuAllocation::Counted(count),
        }
    }

    /// What to set or unset so that a runtime shows exactly the GPUs that Slurm has given.
    pub fn gpu_mask_overrides(
        &self,
        vendor: Vendor,
        holding: GpuAllocation,
    ) -> Vec<(&'static str, Option<&'static str>)> {
        match (holding, vendor) {
            // Slurm counts in PCI order, and CUDA by default does not.
            (GpuAllocation::Counted(_), Vendor::Nvidia) => vec![("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"))],
            // Slurm puts one list in every mask, and HIP applies its own to what ROCr's has left.
            (GpuAllocation::Counted(_), Vendor::Amd) if self.get(GPU_MASK_VARIABLES[0]).is_some() => {
                GPU_MASK_VARIABLES[1..].iter().map(|&name| (name, None)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The setting that keeps the job's libraries from using `path`.
    pub fn rules_out(&self, vendor: Vendor, path: GpuPath) -> Option<String> {
        let any_path = [("NCCL_NET_GDR_LEVEL", false), ("UCX_IB_GPU_DIRECT_RDMA", false)];
        let dmabuf: &[_] = match (path, vendor) {
            (GpuPath::Peermem | GpuPath::Libfabric, _) => &[],
            (GpuPath::Dmabuf, Vendor::Amd) => &[
                ("NCCL_DMABUF_ENABLE", false),
                ("UCX_ROCM_COPY_DMABUF", false),
                ("FI_HMEM_ROCR_USE_DMABUF", false),
            ],
            (GpuPath::Dmabuf, Vendor::Nvidia) => &[
                ("NCCL_DMABUF_ENABLE", false),
                ("NVSHMEM_IB_DISABLE_DMABUF", true),
                ("UCX_CUDA_COPY_DMABUF", false),
                ("FI_HMEM_CUDA_USE_DMABUF", false),
            ],
        };
        let set = dmabuf.iter().chain(&any_path).find(|(name, value)| self.switch(name) == Some(*value));
        set.map(|(name, _)| format!("{name}={}", self.get(name).unwrap_or_default()))
    }

    /// As NCCL and RCCL choose, where both paths work.
    pub fn preferred_path(&self, vendor: Vendor) -> GpuPath {
        if self.rules_out(vendor, GpuPath::Dmabuf).is_some() { GpuPath::Peermem } else { GpuPath::Dmabuf }
    }

    /// A variable which suggests that any NIC may send to any other.
    pub fn cross_rail_variable(&self) -> Option<String> {
        let suggests = |name: &&String| {
            ["NVSHMEM_", "ROCSHMEM_", "MORI_"].iter().any(|prefix| name.starts_with(prefix))
                || (*name == "NCCL_CROSS_NIC" && self.get(name) == Some("1"))
        };
        self.0.iter().map(|entry| &entry.0).find(suggests).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &str) -> Environment {
        let pairs = variables.split_whitespace().filter_map(|word| word.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_step_holds_what_slurm_has_given_it() {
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
    fn a_mask_is_dropped_only_where_another_of_slurms_remains() {
        let dropped = |variables, holding| job(variables).gpu_mask_overrides(Vendor::Amd, holding).len();
        assert_eq!(dropped("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2", GpuAllocation::Counted(1)), 3);
        assert_eq!(dropped("CUDA_VISIBLE_DEVICES=2", GpuAllocation::Counted(1)), 0);
        assert_eq!(dropped("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1", GpuAllocation::Visible), 0);
    }

    #[test]
    fn the_setting_that_rules_a_path_out_is_named() {
        let (amd, nvidia) = (Vendor::Amd, Vendor::Nvidia);
        for (variables, vendor, expected) in [
            ("", nvidia, None),
            ("NCCL_DMABUF_ENABLE=0", nvidia, Some("NCCL_DMABUF_ENABLE=0")),
            ("NVSHMEM_IB_DISABLE_DMABUF=true", nvidia, Some("NVSHMEM_IB_DISABLE_DMABUF=true")),
            ("FI_HMEM_ROCR_USE_DMABUF=0", amd, Some("FI_HMEM_ROCR_USE_DMABUF=0")),
            ("NCCL_DMABUF_ENABLE=1 UCX_CUDA_COPY_DMABUF=no", amd, None),
        ] {
            let job = job(variables);
            assert_eq!(job.rules_out(vendor, GpuPath::Dmabuf).as_deref(), expected);
            assert_eq!(job.rules_out(vendor, GpuPath::Peermem), None);
            assert_eq!(job.preferred_path(vendor) == GpuPath::Dmabuf, expected.is_none());
        }
        assert!(job("NCCL_NET_GDR_LEVEL=LOC").rules_out(amd, GpuPath::Peermem).is_some());
    }

    #[test]
    fn shmem_style_jobs_are_recognised() {
        assert_eq!(job("NVSHMEM_HCA_LIST=a").cross_rail_variable().as_deref(), Some("NVSHMEM_HCA_LIST"));
        assert_eq!(job("NCCL_CROSS_NIC=2 NCCL_DEBUG=INFO").cross_rail_variable(), None);
    }
}
