//! Asking a libfabric what it offers the job.

use anyhow::{Context, Result};
use fabric_check_core::doctor::examiner::{Libfabric, Persona, Question};
use libloading::Library;

use crate::sys::transport::libfabric::abi::*;
use crate::sys::transport::libfabric::getinfo::Catalogue;

const NVSHMEM_API: u32 = version(1, 5);
const NVSHMEM_INJECT_BYTES: usize = 8;

/// What NVSHMEM sets, if the job has not.
pub fn defaults(question: &Question) -> impl Iterator<Item = (&'static str, &'static str)> {
    let Question::Libfabric { as_nvshmem: Some(persona), .. } = question else {
        return Vec::new().into_iter();
    };
    let own: &[_] = match persona {
        Persona::Cxi => &[("FI_CXI_DISABLE_HMEM_DEV_REGISTER", "1"), ("FI_CXI_OPTIMIZED_MRS", "0")],
        Persona::Efa => &[("FI_EFA_USE_DEVICE_RDMA", "1")],
        Persona::Verbs => &[("MLX5_SCATTER_TO_CQE", "0")],
    };
    [own, &[("FI_HMEM_CUDA_USE_GDRCOPY", "1")]].concat().into_iter()
}

/// To a caller that accepts every mode, but for the two old ones that exclude all others.
fn provides(catalogue: &Catalogue, provider: &str, caps: u64) -> Option<bool> {
    let mut hints = catalogue.hints()?.naming_provider(provider)?;
    (hints.info().caps, hints.info().mode) = (caps, u64::MAX);
    hints.domain_attr().mr_mode = !(FI_MR_BASIC | FI_MR_SCALABLE);
    Some(!catalogue.offers(catalogue.version(), &hints).is_empty())
}

fn suits_nvshmem(catalogue: &Catalogue, persona: Persona) -> Option<bool> {
    let (caps, mode, mr_mode) = match persona {
        Persona::Cxi => (FI_FENCE | FI_ATOMIC, 0, FI_MR_ENDPOINT),
        Persona::Verbs => (FI_ATOMIC, 0, FI_MR_VIRT_ADDR),
        Persona::Efa => (FI_MSG | FI_SOURCE, FI_CONTEXT2, FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_HMEM),
    };
    let mut hints = catalogue.hints()?;
    (hints.info().caps, hints.info().mode) = (FI_RMA | FI_HMEM | caps, mode);
    hints.domain_attr().mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | mr_mode;
    hints.domain_attr().threading = FI_THREAD_SAFE;
    (hints.tx_attr().op_flags, hints.ep_attr().r#type) = (FI_DELIVERY_COMPLETE, FI_EP_RDM);
    Some(catalogue.offers(NVSHMEM_API, &hints).into_iter().any(|mut offer| {
        !offer.info().nic.is_null()
            && (persona == Persona::Efa || offer.tx_attr().inject_size >= NVSHMEM_INJECT_BYTES)
            && offer.domain_attr().mr_mode & FI_MR_PROV_KEY != 0
    }))
}

pub fn ask(library: &'static Library, wanted: &[String], as_nvshmem: Option<Persona>) -> Result<Libfabric> {
    let catalogue = Catalogue::of(library)?;
    let mut answer =
        Libfabric { version: catalogue.release(), built: catalogue.built(), ..Libfabric::default() };
    // Its descriptions were shorter until then.
    if answer.version < (1, 7) {
        return Ok(answer);
    }
    let providing =
        |caps| wanted.iter().filter(|it| provides(&catalogue, it, caps) == Some(true)).cloned().collect();
    (answer.usable, answer.with_gpu_memory) = (providing(0), providing(FI_HMEM));
    answer.suits_nvshmem =
        as_nvshmem.map_or(Some(false), |it| suits_nvshmem(&catalogue, it)).context("it is out of memory")?;
    Ok(answer)
}
