//! Finding the libfabric domain that drives a port, and opening it.

use std::ffi::c_int;
use std::net::IpAddr;
use std::ptr;

use anyhow::bail;
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::transport::Transport;
use fabric_check_core::transport::address::LibfabricProtocol;
use fabric_check_core::transport::addressing::ip_network;
use fabric_check_core::transport::domain::{DomainOffer, DomainQuery};
use nix::sys::resource::{Resource, getrlimit};

use super::abi::*;
use super::error::open_problem;
use super::getinfo::{FiInfo, GetInfo};
use super::object::{Object, call_op};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::library::{self, function_table};
use crate::sys::transport::error::CallError;
use crate::sys::transport::ip_addresses::interface_addresses;
use crate::sys::transport::layout::MESSAGE_SIZE;

const OLDEST_API: u32 = version(1, 15);
/// No later version of the API has anything of use here, so none is asked for.
pub(super) const FIRST_API_WITH_DMABUF: u32 = version(1, 20);
/// These are asked for in turn. A worker in host memory asks for `FI_HMEM` too, so that it speaks the same
/// protocol as a worker in GPU memory.
const PREFERRED_CAPS: [u64; 4] = [FI_RMA | FI_HMEM, FI_TAGGED | FI_HMEM, FI_RMA, FI_TAGGED];
const SUPPORTED_MR_MODES: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
/// Some providers offer thousands of entries, and pin a buffer for each.
const MAX_RECEIVE_QUEUE_SIZE: usize = 512;

function_table!(@declare Api {
    fi_fabric: fn(*mut fi_fabric_attr, *mut *mut fid_fabric, VoidPtr) -> c_int;
});

/// A domain is slow to find and to open, so a worker keeps it from round to round.
pub struct Domain {
    pub(super) object: Object<fid_domain>,
    pub(super) fabric: Object<fid_fabric>,
    pub(super) info: FiInfo,
    pub(super) caps: ProviderCaps,
}

// SAFETY: the `fi_info` is owned, and tied to no thread.
unsafe impl Send for Domain {}

/// What the provider supports, and what it requires of us.
#[derive(Clone)]
pub(super) struct ProviderCaps {
    pub transport: Transport,
    /// The library's major and minor version.
    pub release: (u32, u32),
    /// The version that `fi_getinfo` was asked for.
    pub api_version: u32,
    /// Without `FI_RMA`, tagged messages carry the transfers.
    pub rma: bool,
    /// The provider has `FI_HMEM`.
    pub gpu_memory: bool,
    /// With `FI_MR_VIRT_ADDR` a peer names remote memory by its address, and otherwise by its offset.
    pub virtual_addresses: bool,
    /// With `FI_MR_ENDPOINT` each memory region must be bound to the endpoint.
    pub binds_regions: bool,
    pub protocol: LibfabricProtocol,
    pub network: Network,
}

impl Domain {
    /// Uses whichever libfabric the environment leads to, as the job will.
    pub fn open(port: &Port, provider: &str, sysfs: &Sysfs) -> Result<Self, PortProblem> {
        let (getinfo, api) =
            load_library(provider).map_err(|error| PortProblem::NoProvider(format!("{error:#}")))?;
        if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK) {
            port.transport.check_memlock(limit)?;
        }
        let api_version = getinfo.version().min(FIRST_API_WITH_DMABUF);
        let interfaces = sysfs.interface_names(&port.id);
        let addresses = interface_addresses(|name| interfaces.iter().any(|interface| interface == name));
        let query = DomainQuery {
            device: &port.id.device,
            interfaces: &interfaces,
            addresses: &addresses.iter().map(|address| address.ip).collect::<Vec<_>>(),
            shares_device: sysfs.ports_of(&port.id.device).len() > 1,
        };
        let found = PREFERRED_CAPS.into_iter().find_map(|granted| {
            let offers = usable_offers(&getinfo, api_version, provider, granted)?;
            Some((granted, offer_for_port(offers, &query)?))
        });
        let Some((granted, mut info)) = found else {
            let cause = format!("libfabric's {provider} provider offers nothing for this device");
            return Err(port.transport.missing_domain_problem(cause));
        };
        info.rx_attr().size = info.rx_attr().size.min(MAX_RECEIVE_QUEUE_SIZE);

        let mr_mode = info.domain_attr().mr_mode;
        let caps = ProviderCaps {
            transport: port.transport.clone(),
            release: getinfo.release(),
            api_version,
            rma: granted & FI_RMA != 0,
            gpu_memory: granted & FI_HMEM != 0,
            virtual_addresses: mr_mode & FI_MR_VIRT_ADDR != 0,
            binds_regions: mr_mode & FI_MR_ENDPOINT != 0,
            protocol: LibfabricProtocol {
                id: info.ep_attr().protocol,
                version: info.ep_attr().protocol_version,
                address_format: info.fields().addr_format,
            },
            network: info.ip_address().map_or(Network::Flat, network_of),
        };
        Self::open_fabric_and_domain(&api, info, caps).map_err(|error| open_problem(&port.transport, error))
    }

    fn open_fabric_and_domain(api: &Api, mut info: FiInfo, caps: ProviderCaps) -> Result<Self, CallError> {
        let no_context = ptr::null_mut();
        // SAFETY: the `fi_info` is the library's own.
        let fabric = unsafe {
            Object::open("fi_fabric", |opened| {
                (api.fi_fabric)(info.fabric_attr(), opened, no_context) as isize
            })
        }?;
        // SAFETY: the `fi_info` is the library's own, and the fabric is in a later field than the domain.
        let object = unsafe {
            Object::open("fi_domain", |opened| {
                call_op!(fabric.as_ptr(), ops.domain(fabric.as_ptr(), info.as_ptr(), opened, no_context))
            })
        }?;
        Ok(Self { object, fabric, info, caps })
    }
}

/// Fails unless the library is recent enough and has the provider.
fn load_library(provider: &str) -> anyhow::Result<(GetInfo, Api)> {
    let library = library::load("libfabric.so.1")?;
    let getinfo = GetInfo::new(library)?;
    let api = Api::find(library)?;
    let (major, minor) = getinfo.release();
    if getinfo.version() < OLDEST_API {
        bail!("libfabric {major}.{minor} is older than 1.15");
    }
    if !getinfo.provider_names().iter().any(|name| name.eq_ignore_ascii_case(provider)) {
        // Up to libfabric 2.0, efa is missing from the list when it cannot open the devices.
        let other_cause = if provider == "efa" { ", or that provider could open no device" } else { "" };
        bail!("libfabric {major}.{minor} was built without the {provider} provider{other_cause}");
    }
    Ok((getinfo, api))
}

/// Returns the provider's reliable-datagram endpoints that have these capabilities, on any device.
fn usable_offers(getinfo: &GetInfo, api_version: u32, provider: &str, caps: u64) -> Option<Vec<FiInfo>> {
    let mut hints = getinfo.hints()?.with_provider(provider)?;
    hints.fields().caps = caps;
    hints.fields().mode = FI_CONTEXT | FI_CONTEXT2;
    hints.ep_attr().r#type = FI_EP_RDM;
    hints.tx_attr().op_flags = FI_DELIVERY_COMPLETE;
    hints.domain_attr().threading = FI_THREAD_DOMAIN;
    hints.domain_attr().data_progress = FI_PROGRESS_MANUAL;
    hints.domain_attr().mr_mode = SUPPORTED_MR_MODES;
    let mut offers = getinfo.offers(api_version, &hints);
    // efa-direct needs receives to be posted before it is written to, and is not what most jobs use.
    offers.retain_mut(|offer| {
        offer.ep_attr().max_msg_size >= MESSAGE_SIZE as usize && offer.fabric_name() != "efa-direct"
    });
    Some(offers)
}

fn offer_for_port(mut offers: Vec<FiInfo>, query: &DomainQuery) -> Option<FiInfo> {
    let summaries: Vec<_> = offers
        .iter_mut()
        .map(|offer| DomainOffer { domain: offer.domain_name(), address: offer.ip_address() })
        .collect();
    Some(offers.swap_remove(query.choose(&summaries)?))
}

fn network_of(address: IpAddr) -> Network {
    let gid = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    ip_network(gid, &interface_addresses(|_| true))
}
