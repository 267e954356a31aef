//! Finding the domain that drives a port, and opening it.

use std::ffi::c_int;
use std::net::IpAddr;
use std::ptr;

use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::transport::Transport;
use fabric_check_core::transport::addressing::ip_network;
use fabric_check_core::transport::domain::{DomainOffer, DomainQuery};
use nix::sys::resource::{Resource, getrlimit};

use super::abi::*;
use super::getinfo::{Catalogue, Description};
use super::objects::{Object, operate};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::library::{self, function_table};
use crate::sys::transport::layout::MESSAGE;
use crate::sys::transport::{CallError, interface_addresses};

const OLDEST: u32 = version(1, 15);
/// The newest interface that has something of use here: registration by dma-buf.
pub(super) const WITH_DMABUF: u32 = version(1, 20);
/// A worker in host memory asks as one in a GPU's does, so that the two speak one protocol.
const CAPABILITIES: [u64; 4] = [FI_RMA | FI_HMEM, FI_TAGGED | FI_HMEM, FI_RMA, FI_TAGGED];
const MEMORY_MODES: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
/// Some providers pin a buffer for each, and offer thousands.
const MAX_RECEIVES: usize = 512;

function_table!(@declare Api {
    fi_fabric: fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Opaque) -> c_int;
});

/// It is slow to find and to open, so a worker keeps it from round to round.
pub struct Domain {
    pub(super) object: Object<fid_domain>,
    pub(super) fabric: Object<fid_fabric>,
    pub(super) offer: Description,
    pub(super) terms: CrewSettings,
}

// SAFETY: the offer is owned, and tied to no thread.
unsafe impl Send for Domain {}

/// What the provider has agreed to, and demands.
#[derive(Clone)]
pub(super) struct CrewSettings {
    pub transport: Transport,
    pub release: (u32, u32),
    pub interface: u32,
    pub rma: bool,
    pub gpu_memory: bool,
    pub virtual_addresses: bool,
    pub binds_regions: bool,
    pub protocol: [u32; 3],
    pub network: Network,
}

fn offers(catalogue: &Catalogue, interface: u32, provider: &str, caps: u64) -> Option<Vec<Description>> {
    let mut hints = catalogue.hints()?.naming_provider(provider)?;
    (hints.info().caps, hints.info().mode) = (caps, FI_CONTEXT | FI_CONTEXT2);
    hints.ep_attr().r#type = FI_EP_RDM;
    hints.tx_attr().op_flags = FI_DELIVERY_COMPLETE;
    let domain = hints.domain_attr();
    (domain.threading, domain.data_progress, domain.mr_mode) =
        (FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL, MEMORY_MODES);
    let mut offers = catalogue.offers(interface, &hints);
    // efa-direct needs receives to be posted before it is written to, and is not what most jobs use.
    offers.retain_mut(|it| it.ep_attr().max_msg_size >= MESSAGE as usize && it.fabric_name() != "efa-direct");
    Some(offers)
}

fn load(provider: &str) -> Result<(Catalogue, Api), String> {
    let found = library::load("libfabric.so.1").and_then(|it| Ok((Catalogue::of(it)?, Api::find(it)?)));
    let (catalogue, api) = found.map_err(|error| format!("{error:#}"))?;
    let (major, minor) = catalogue.release();
    if catalogue.version() < OLDEST {
        Err(format!("libfabric {major}.{minor} is older than 1.15"))
    } else if !catalogue.built().iter().any(|name| name.eq_ignore_ascii_case(provider)) {
        // Up to 2.0, efa leaves the list when it cannot open the devices.
        let doubt = if provider == "efa" { ", or that could open no device" } else { "" };
        Err(format!("libfabric {major}.{minor} was built without the {provider} provider{doubt}"))
    } else {
        Ok((catalogue, api))
    }
}

impl Domain {
    /// Uses whichever libfabric the environment leads to, as the job will.
    pub fn open(port: &Port, provider: &str, sysfs: &Sysfs) -> Result<Self, PortProblem> {
        let (catalogue, api) = load(provider).map_err(PortProblem::NoProvider)?;
        if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK) {
            port.transport.check_memlock(limit)?;
        }
        let interface = catalogue.version().min(WITH_DMABUF);
        let names = sysfs.interface_names(&port.id);
        let own = interface_addresses(|name| names.iter().any(|it| it == name));
        let wanted = DomainQuery {
            device: &port.id.device,
            interfaces: &names,
            addresses: &own.iter().map(|entry| entry.0).collect::<Vec<_>>(),
            shares_device: sysfs.ports_of(&port.id.device).len() > 1,
        };
        let find = |caps| {
            let mut offers = offers(&catalogue, interface, provider, caps)?;
            let describe =
                |it: &mut Description| DomainOffer { domain: it.domain_name(), address: it.ip_address() };
            let chosen = wanted.choose(&offers.iter_mut().map(describe).collect::<Vec<_>>())?;
            Some((caps, offers.swap_remove(chosen)))
        };
        let absence = || {
            port.transport
                .without_a_domain(format!("libfabric's {provider} provider offers nothing for this device"))
        };
        let (caps, mut offer) = CAPABILITIES.into_iter().find_map(find).ok_or_else(absence)?;
        offer.rx_attr().size = offer.rx_attr().size.min(MAX_RECEIVES);

        let on_network = |address: IpAddr| {
            let mapped = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped(),
                IpAddr::V6(address) => address,
            };
            ip_network(mapped, &interface_addresses(|_| true))
        };
        let modes = offer.domain_attr().mr_mode;
        let terms = CrewSettings {
            transport: port.transport.clone(),
            release: catalogue.release(),
            interface,
            rma: caps & FI_RMA != 0,
            gpu_memory: caps & FI_HMEM != 0,
            virtual_addresses: modes & FI_MR_VIRT_ADDR != 0,
            binds_regions: modes & FI_MR_ENDPOINT != 0,
            protocol: [offer.ep_attr().protocol, offer.ep_attr().protocol_version, offer.info().addr_format],
            network: offer.ip_address().map_or(Network::Flat, on_network),
        };
        Self::of_offer(&api, offer, terms).map_err(|error| refusal(&port.transport, error))
    }

    fn of_offer(api: &Api, mut offer: Description, terms: CrewSettings) -> Result<Self, CallError> {
        let none = ptr::null_mut();
        // SAFETY: the offer is the library's own, and the fabric is in a later field than the domain.
        let (object, fabric) = unsafe {
            let fabric =
                Object::open("fi_fabric", |made| (api.fi_fabric)(offer.fabric_attr(), made, none) as isize)?;
            let open =
                |made| operate!(fabric.as_ptr(), ops.domain(fabric.as_ptr(), offer.as_ptr(), made, none));
            (Object::open("fi_domain", open)?, fabric)
        };
        Ok(Self { object, fabric, offer, terms })
    }
}

/// Slingshot refuses in many ways a process to which no service has been granted.
pub(super) fn refusal(transport: &Transport, error: CallError) -> PortProblem {
    use libc::{EACCES, EINVAL, ENOSYS, EPERM};
    match error.errno {
        EACCES | EPERM => PortProblem::NoAccess(error.to_string()),
        EINVAL | ENOSYS if transport.is_granted_by_step() => PortProblem::NoAccess(error.to_string()),
        _ => error.into(),
    }
}
