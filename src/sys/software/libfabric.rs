//! Asking a libfabric what it offers the job.

use anyhow::{Context, Result};
use fabric_check_core::doctor::software::{Libfabric, NvshmemProvider, Question};
use libloading::Library;

use crate::sys::transport::libfabric::abi::*;
use crate::sys::transport::libfabric::getinfo::GetInfo;

const NVSHMEM_API: u32 = version(1, 5);
const NVSHMEM_INJECT_BYTES: usize = 8;

/// The variables that NVSHMEM sets unless the job has. A question that is not about NVSHMEM has none.
pub fn nvshmem_defaults(question: &Question) -> Vec<(&'static str, &'static str)> {
    let Question::Libfabric { nvshmem_provider: Some(persona), .. } = question else { return Vec::new() };
    let of_provider: &[_] = match persona {
        NvshmemProvider::Cxi => &[("FI_CXI_DISABLE_HMEM_DEV_REGISTER", "1"), ("FI_CXI_OPTIMIZED_MRS", "0")],
        NvshmemProvider::Efa => &[("FI_EFA_USE_DEVICE_RDMA", "1")],
        NvshmemProvider::Verbs => &[("MLX5_SCATTER_TO_CQE", "0")],
    };
    [of_provider, &[("FI_HMEM_CUDA_USE_GDRCOPY", "1")]].concat()
}

/// The hints accept every mode, except for the two old registration modes that exclude all others.
fn provides(catalogue: &GetInfo, provider: &str, caps: u64) -> Option<bool> {
    let mut hints = catalogue.hints()?.with_provider(provider)?;
    hints.fields().caps = caps;
    hints.fields().mode = u64::MAX;
    hints.domain_attr().mr_mode = !(FI_MR_BASIC | FI_MR_SCALABLE);
    Some(!catalogue.offers(catalogue.version(), &hints).is_empty())
}

/// The hints and the tests of each offer are those of NVSHMEM's libfabric transport.
fn suits_nvshmem(catalogue: &GetInfo, persona: NvshmemProvider) -> Option<bool> {
    let (caps, mode, mr_mode) = match persona {
        NvshmemProvider::Cxi => (FI_FENCE | FI_ATOMIC, 0, FI_MR_ENDPOINT),
        NvshmemProvider::Verbs => (FI_ATOMIC, 0, FI_MR_VIRT_ADDR),
        NvshmemProvider::Efa => (FI_MSG | FI_SOURCE, FI_CONTEXT2, FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_HMEM),
    };
    let mut hints = catalogue.hints()?;
    hints.fields().caps = FI_RMA | FI_HMEM | caps;
    hints.fields().mode = mode;
    hints.domain_attr().mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | mr_mode;
    hints.domain_attr().threading = FI_THREAD_SAFE;
    hints.tx_attr().op_flags = FI_DELIVERY_COMPLETE;
    hints.ep_attr().r#type = FI_EP_RDM;
    Some(catalogue.offers(NVSHMEM_API, &hints).into_iter().any(|mut offer| {
        !offer.fields().nic.is_null()
            && (persona == NvshmemProvider::Efa || offer.tx_attr().inject_size >= NVSHMEM_INJECT_BYTES)
            && offer.domain_attr().mr_mode & FI_MR_PROV_KEY != 0
    }))
}

pub fn ask(
    library: &'static Library,
    wanted: &[String],
    nvshmem_provider: Option<NvshmemProvider>,
) -> Result<Libfabric> {
    let catalogue = GetInfo::new(library)?;
    let mut answer =
        Libfabric { version: catalogue.release(), built: catalogue.provider_names(), ..Libfabric::default() };
    // Before 1.7 the structures of `fi_info` were shorter, so reading them would overrun.
    if answer.version < (1, 7) {
        return Ok(answer);
    }
    let providers_with = |caps| {
        wanted.iter().filter(|provider| provides(&catalogue, provider, caps) == Some(true)).cloned().collect()
    };
    answer.usable = providers_with(0);
    answer.with_gpu_memory = providers_with(FI_HMEM);
    if let Some(persona) = nvshmem_provider {
        answer.suits_nvshmem = suits_nvshmem(&catalogue, persona).context("it is out of memory")?;
    }
    Ok(answer)
}
