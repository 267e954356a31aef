//! An open HCA: its device context and its protection domain.

use std::ffi::OsString;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStringExt;

use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::gid::Gid;
use nix::net::if_::if_indextoname;

use super::bindings::*;
use super::handle::{Handle, check_status};
use super::{Api, DmabufApi, QueryApi, with_device_list};
use crate::sys::os::library;
use crate::sys::transport::error::CallError;

/// `ibv_query_gid_table` needs room for every filled slot of every port, and passes the size in 16 bits.
const MAX_GIDS: usize = u16::MAX as usize / size_of::<ibv_gid_entry>();

pub(super) struct Device {
    pub protection_domain: Handle<ibv_pd>,
    pub context: Handle<ibv_context>,
    pub api: Api,
    pub dmabuf_api: Option<DmabufApi>,
    /// This is `None` if the device does not say.
    pub has_atomics: Option<bool>,
}

pub(super) enum OpenError {
    Library(anyhow::Error),
    NotListed,
    Call(CallError),
}

impl From<OpenError> for PortProblem {
    fn from(error: OpenError) -> Self {
        match error {
            // A missing library or provider is inconclusive, since a containerised application may bring its own.
            OpenError::Library(error) => {
                Self::Unfinished(format!("{error:#}; install libibverbs 32 or later"))
            }
            OpenError::NotListed => Self::Unfinished(
                "libibverbs does not list the device: install its provider, and check /dev/infiniband".into(),
            ),
            OpenError::Call(
                error @ CallError { errno: libc::EPERM | libc::EACCES | libc::ENOENT | libc::ENOSYS, .. },
            ) => Self::CannotOpen(format!("the job cannot use the device: {error}")),
            OpenError::Call(error) => error.into(),
        }
    }
}

impl Device {
    /// Uses whichever libibverbs the environment leads to, as the job will.
    pub fn open(name: &str) -> Result<Self, OpenError> {
        let library = library::load("libibverbs.so.1").map_err(OpenError::Library)?;
        let api = Api::find(library).map_err(OpenError::Library)?;
        let dmabuf_api = DmabufApi::find(library).ok();
        let context = open_context(&api, name)?;
        // SAFETY: the context is live, and the two calls are counterparts.
        let protection_domain =
            unsafe { Handle::new("ibv_alloc_pd", (api.ibv_alloc_pd)(context.as_ptr()), api.ibv_dealloc_pd) }
                .map_err(OpenError::Call)?;
        let has_atomics = QueryApi::find(library).ok().and_then(|api| has_atomics(&api, &context));
        Ok(Self { protection_domain, context, api, dmabuf_api, has_atomics })
    }

    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr, CallError> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the exported call fills a prefix of the struct.
        let status =
            unsafe { (self.api.ibv_query_port)(self.context.as_ptr(), port, (&raw mut attributes).cast()) };
        check_status("ibv_query_port", status).map(|()| attributes)
    }

    pub fn is_active(&self, port: u8) -> bool {
        self.query_port(port)
            .is_ok_and(|attributes| LinkState::from_code(attributes.state) == LinkState::Active)
    }

    /// Returns the filled slots of the port's GID table.
    fn gid_table(&self, port: u8) -> Result<Vec<ibv_gid_entry>, CallError> {
        let mut table = vec![ibv_gid_entry::default(); MAX_GIDS];
        // SAFETY: the table has room for `MAX_GIDS` entries of the size that is stated.
        let count = unsafe {
            (self.api._ibv_query_gid_table)(
                self.context.as_ptr(),
                table.as_mut_ptr(),
                MAX_GIDS,
                0,
                size_of::<ibv_gid_entry>(),
            )
        };
        let Ok(filled) = usize::try_from(count) else {
            return Err(CallError { call: "ibv_query_gid_table", errno: i32::try_from(-count).unwrap_or(0) });
        };
        table.truncate(filled);
        table.retain(|entry| entry.port_num == u32::from(port));
        Ok(table)
    }

    /// The network interface of a RoCE GID, which can be a VLAN or a bond.
    pub fn gid_interface(&self, port: u8, index: u8) -> Option<OsString> {
        let entry =
            self.gid_table(port).ok()?.into_iter().find(|entry| entry.gid_index == u32::from(index))?;
        let name = if_indextoname(entry.ndev_ifindex).ok().filter(|name| !name.is_empty())?;
        Some(OsString::from_vec(name.into_bytes()))
    }

    pub fn query_gids(&self, port: u8) -> Result<Vec<Gid>, CallError> {
        let gids = self.gid_table(port)?.into_iter().map(|entry| Gid {
            index: entry.gid_index,
            // SAFETY: every view of the union is plain bytes.
            value: Ipv6Addr::from(unsafe { entry.gid.raw }),
            roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2,
        });
        Ok(gids.collect())
    }

    pub fn query_pkey(&self, port: u8, index: u16) -> Result<u16, CallError> {
        let mut pkey = 0;
        // SAFETY: the context is live, and `pkey` is writable.
        let status =
            unsafe { (self.api.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut pkey) };
        check_status("ibv_query_pkey", status).map(|()| u16::from_be(pkey))
    }
}

fn has_atomics(api: &QueryApi, context: &Handle<ibv_context>) -> Option<bool> {
    let mut attributes = ibv_device_attr::default();
    // SAFETY: the context is live, and `attributes` is writable.
    let status = unsafe { (api.ibv_query_device)(context.as_ptr(), &mut attributes) };
    (status == 0).then_some(attributes.atomic_cap != IBV_ATOMIC_NONE)
}

fn open_context(api: &Api, name: &str) -> Result<Handle<ibv_context>, OpenError> {
    let context = with_device_list(api, |devices| {
        let &(_, device) = devices
            .iter()
            .find(|(listed, _)| listed.to_bytes() == name.as_bytes())
            .ok_or(OpenError::NotListed)?;
        // SAFETY: the device is live, and the two calls are counterparts.
        unsafe { Handle::new("ibv_open_device", (api.ibv_open_device)(device), api.ibv_close_device) }
            .map_err(OpenError::Call)
    });
    context.map_err(OpenError::Call)?
}
