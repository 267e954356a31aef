//! Asks an InfiniBand subnet manager for path records.

#[cfg(test)]
mod tests;

use std::net::Ipv6Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use fabric_check_core::warden::confirm::path_query::PathQuery;

use super::umad::bindings::*;
use super::umad::{Agent, read_addresses};
use crate::sys::os::clock::all_with_timeout;

/// The bits of a path record's component mask for its DGID, its SGID and its number of paths.
const COMPONENTS: u64 = 1 << 2 | 1 << 3 | 1 << 12;

/// A query that gets no answer gives `false`, as one about a port of another fabric does.
pub fn have_paths(queries: Vec<PathQuery>, timeout: Duration) -> Vec<bool> {
    let asks = queries.iter().cloned().map(|query| move || has_path(&query, timeout));
    let answers = all_with_timeout(timeout, asks);
    let accept = |(query, answer): (&PathQuery, Option<Result<bool>>)| {
        let answer =
            answer.map_or(Err("no answer".into()), |result| result.map_err(|error| format!("{error:#}")));
        answer.inspect_err(|why| tracing::warn!("cannot ask the subnet manager of {}: {why}", query.port))
            == Ok(true)
    };
    queries.iter().zip(answers).map(accept).collect()
}

fn has_path(query: &PathQuery, timeout: Duration) -> Result<bool> {
    let (gid, administrator) = read_addresses(&query.port)?;
    let address = ib_mad_addr { grh_present: query.grh_required.into(), ..administrator };
    let answer = Agent::open(&query.port)?.ask(path_request(gid, query.destination), address, timeout)?;
    // The upper byte has the subnet administrator's own status.
    match u16::from_be(answer.mad_hdr.status) {
        0 => Ok(true),
        status if u32::from(status) == UMAD_SA_STATUS_NO_RECORDS << 8 => Ok(false),
        status => bail!("it answers with status {status:#06x}"),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the header declares these small constants in enums")]
fn path_request(source: Ipv6Addr, destination: Ipv6Addr) -> umad_sa_packet {
    let mad_hdr = umad_hdr {
        base_version: UMAD_BASE_VERSION as u8,
        mgmt_class: UMAD_CLASS_SUBN_ADM as u8,
        class_version: UMAD_SA_CLASS_VERSION as u8,
        method: UMAD_METHOD_GET as u8,
        // The kernel makes the upper half unique to the agent.
        tid: 1u64.to_be(),
        attr_id: (UMAD_SA_ATTR_PATH_REC as u16).to_be(),
        ..Default::default()
    };
    let mut request = umad_sa_packet { mad_hdr, comp_mask: COMPONENTS.to_be(), ..Default::default() };
    request.data[8..24].copy_from_slice(&destination.octets());
    request.data[24..40].copy_from_slice(&source.octets());
    // A Get fails if more than one record matches, so the number of paths is 1.
    request.data[49] = 1;
    request
}
