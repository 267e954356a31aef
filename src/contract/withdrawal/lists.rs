//! The settings that keep each library off the withdrawn ports, within those that the job has already selected.
//!
//! The job's release of a library is often unknown, so the new settings are read back as every release would read them.

use super::ports::{NodeGroup, PortUse, Withdrawal, WithdrawalError, WithdrawnPort, count_rails};
use crate::settings::nvshmem::{self, MAPPING, MAPPING_SWITCH, NAME_FILTER};
use crate::settings::{Change, JobSettings, Library, Release, Selection, ucx};

pub type Setting = (&'static str, String);

/// The position of the first entry that asks for the port.
fn position_in(selection: &Selection, port: &WithdrawnPort) -> Option<usize> {
    selection.included_entries().iter().position(|entry| entry.matches(&port.device, port.number))
}

/// The selected ports that are not withdrawn, in the order of the job's own list.
fn remaining_ports<'a>(selection: &Selection, ports: &'a [WithdrawnPort]) -> Vec<&'a WithdrawnPort> {
    // MORI selects whole devices, so it loses a device with any one of its ports.
    let is_same = |port: &WithdrawnPort, other: &WithdrawnPort| {
        port.device == other.device && (selection.library == Library::Mori || port.number == other.number)
    };
    let mut remaining: Vec<_> = ports
        .iter()
        .filter(|port| selection.selects(&port.device, port.number))
        .filter(|port| !ports.iter().any(|other| other.is_withdrawn() && is_same(port, other)))
        .collect();
    remaining.sort_by_key(|port| position_in(selection, port));
    remaining
}

fn entry_for(selection: &Selection, port: &WithdrawnPort) -> String {
    let WithdrawnPort { device, number, .. } = port;
    // The fields after the port number in NCCL's list give the port's rail and plane, and must be kept.
    let rail_and_plane =
        position_in(selection, port).and_then(|at| selection.entries[at].text.splitn(3, ':').nth(2));
    match (selection.library, rail_and_plane) {
        (Library::Mori, _) => device.clone(),
        (Library::Nccl, Some(fields)) => format!("{device}:{number}:{fields}"),
        _ => format!("{device}:{number}"),
    }
}

fn narrowed_list(selection: &Selection, ports: &[WithdrawnPort]) -> String {
    let mut entries: Vec<_> =
        remaining_ports(selection, ports).into_iter().map(|port| entry_for(selection, port)).collect();
    if selection.library == Library::Ucx {
        // UCX's list may also name network interfaces, which stay.
        let others = selection.included_entries().iter().filter(|entry| entry.text != "all");
        let others = others.filter(|entry| !ports.iter().any(|port| entry.matches_name(&port.device)));
        entries.extend(others.map(|entry| entry.text.clone()));
    }
    entries.dedup();
    // Without the `=`, NCCL would take `mlx5_1` to match `mlx5_10` too.
    let exact = if selection.library == Library::Nccl { "=" } else { "" };
    format!("{exact}{}", entries.join(","))
}

/// NVSHMEM gives its ports to the local ranks in turn, so a shorter list would move every later GPU off its NIC. In
/// this mapping each port keeps its own ranks, and those of a port that is lost go to its neighbour.
///
/// There is none if a list does as well.
fn narrowed_mapping(selection: &Selection, ports: &[WithdrawnPort]) -> Option<String> {
    let ranks_of = |port: &WithdrawnPort| {
        let entry = selection.entries.iter().rfind(|entry| entry.matches(&port.device, port.number));
        if selection.variable == MAPPING { entry.map_or(0, |entry| entry.count) } else { port.gpus }
    };
    let remaining = remaining_ports(selection, ports);
    let mut counts = vec![0; ports.len()];
    for (own, port) in ports.iter().enumerate() {
        let candidates = (0..ports.len()).filter(|&other| remaining.contains(&&ports[other]));
        // GPUs and their NICs mostly come in pairs.
        let distance = |&other: &usize| {
            (other != own, ports[other].usage != PortUse::Rail, other.abs_diff(own), other / 2 != own / 2)
        };
        counts[candidates.min_by_key(distance)?] += ranks_of(port);
    }
    let used = ports.iter().zip(counts).filter(|&(_, count)| count > 0);
    let entries: Vec<_> =
        used.map(|(port, count)| format!("{}:{}:{count}", port.device, port.number)).collect();
    (remaining.len() > 1 && !entries.is_empty()).then(|| entries.join(","))
}

/// The settings on which a library's choice now rests. They are set even where they need no change, since a container
/// or a file that we do not see could otherwise replace them.
fn present_settings(library: Library, job: &JobSettings) -> Vec<Setting> {
    let variable = |name: &str| job.value(name).map(String::from);
    let names: &[_] = match library {
        Library::Ucx if !library.uses_rdma(&variable) => &[ucx::TRANSPORTS],
        Library::Nvshmem => &[library.variable(), MAPPING, MAPPING_SWITCH, NAME_FILTER],
        _ => &[library.variable()],
    };
    // Any list would outrank the job's mapping.
    let keeps_mapping = |name| name == Library::Nvshmem.variable() && variable(MAPPING).is_some();
    names
        .iter()
        .filter_map(|&name| Some((name, variable(name).or(keeps_mapping(name).then(String::new))?)))
        .collect()
}

impl Withdrawal {
    fn releases_of(&self, library: Library) -> &[Release] {
        match &self.nvshmem_release {
            Some(release) if library == Library::Nvshmem => std::slice::from_ref(release),
            _ => library.releases(),
        }
    }

    /// Whether some release of the library could take a withdrawn port of the group.
    fn uses_withdrawn_port(&self, library: Library, job: &JobSettings, group: &NodeGroup) -> bool {
        self.releases_of(library).iter().any(|&release| {
            let selection = job.selection_in(library, release);
            let mut withdrawn = group.ports.iter().filter(|port| port.is_withdrawn());
            // A list for MORI can cost working ports, and a job with no sign of MORI should not be refused for that.
            (library != Library::Mori || selection.has_list || has_other_settings(library, job))
                && library.uses_rdma(&|name| job.value_in(name, release).map(String::from))
                && withdrawn.any(|port| selection.selects(&port.device, port.number))
        })
    }

    /// A list that would use a withdrawn port on some node is narrowed on every node, so that the nodes still match.
    fn needs_narrowing(&self, library: Library, job: &JobSettings) -> bool {
        let is_affected =
            |job: &JobSettings| self.groups.iter().any(|group| self.uses_withdrawn_port(library, job, group));
        is_affected(job) || is_affected(&job.overridden(&present_settings(library, job)))
    }

    /// Whether NVSHMEM will assign its NICs by local rank only because of this withdrawal.
    pub fn changes_nvshmems_assignment(&self, job: &JobSettings) -> bool {
        !has_mapping_switch(job)
            && self.may_need_mapping_switch()
            && self.needs_narrowing(Library::Nvshmem, job)
    }

    fn may_need_mapping_switch(&self) -> bool {
        self.nvshmem_release.is_none_or(|release| release >= nvshmem::FIRST_TO_NEED_SWITCH)
    }

    fn settings_of(
        &self,
        library: Library,
        job: &JobSettings,
        group: &NodeGroup,
    ) -> Result<Vec<Setting>, WithdrawalError> {
        if !self.needs_narrowing(library, job) {
            return Ok(present_settings(library, job));
        }
        let selection = job.intended_selection(library);
        let rails = count_rails(remaining_ports(&selection, &group.ports));
        self.require_enough(group, rails, Some(selection.variable))?;
        let list = (library.variable(), narrowed_list(&selection, &group.ports));
        if library != Library::Nvshmem || !(has_mapping_switch(job) || self.may_need_mapping_switch()) {
            return Ok(vec![list]);
        }
        let switch = (MAPPING_SWITCH, "1".into());
        Ok(match narrowed_mapping(&selection, &group.ports) {
            Some(mapping) => vec![(list.0, String::new()), (MAPPING, mapping), switch],
            None => vec![list, switch],
        })
    }

    fn settings_for(&self, group: &NodeGroup, job: &JobSettings) -> Result<Vec<Setting>, WithdrawalError> {
        let settings = Library::ALL.into_iter().map(|library| self.settings_of(library, job, group));
        Ok(settings.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The first library that would use a withdrawn port on some node, if these changes came after the new settings.
    pub(super) fn undone_by(
        &self,
        job: &JobSettings,
        later: &[Change],
    ) -> Result<Option<Library>, WithdrawalError> {
        for group in &self.groups {
            let job = job.overridden(&self.settings_for(group, job)?).changed(later.iter().cloned());
            let undone =
                Library::ALL.into_iter().find(|&library| self.uses_withdrawn_port(library, &job, group));
            if undone.is_some() {
                return Ok(undone);
            }
        }
        Ok(None)
    }

    /// Checks that every node keeps enough rails, and loses the others. Each task checks all nodes, so that all agree.
    pub fn check(&self, job: &JobSettings) -> Result<(), WithdrawalError> {
        for group in &self.groups {
            self.require_enough(group, count_rails(&group.ports), None)?;
        }
        if job.value("NVSHMEM_REMOTE_TRANSPORT").is_some_and(|name| name.eq_ignore_ascii_case("libfabric")) {
            return Err(WithdrawalError::TransportWithoutList);
        }
        match self.undone_by(job, &[])? {
            Some(library) => Err(WithdrawalError::NotHeeded { library: library.name() }),
            None => Ok(()),
        }
    }

    fn require_enough(
        &self,
        group: &NodeGroup,
        rails: usize,
        within: Option<&'static str>,
    ) -> Result<(), WithdrawalError> {
        // A list with no ports would select them all.
        if rails >= self.min_rails.max(1) {
            return Ok(());
        }
        Err(WithdrawalError::TooFewRails {
            nodes: group.nodes.clone(),
            rails,
            within,
            min_rails: self.min_rails,
        })
    }

    /// The settings for a task on `node`. salloc's command runs on no node of the job, and gets the device names of
    /// the first group.
    pub fn settings(&self, node: Option<&str>, job: &JobSettings) -> Result<Vec<Setting>, WithdrawalError> {
        self.check(job)?;
        let group = self
            .groups
            .iter()
            .find(|group| node.is_none_or(|node| group.host_list().is_some_and(|hosts| hosts.contains(node))))
            .ok_or_else(|| WithdrawalError::UnknownNode { node: node.unwrap_or("the job").into() })?;
        self.settings_for(group, job)
    }
}

/// Whether the job has any of the library's settings apart from its list.
fn has_other_settings(library: Library, job: &JobSettings) -> bool {
    job.names().any(|name| name.starts_with(library.prefix()) && name != library.variable())
}

fn has_mapping_switch(job: &JobSettings) -> bool {
    nvshmem::is_on(MAPPING_SWITCH, &|name| job.value(name).map(String::from))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const EXAMPLE: &str = "1 n[1-2]=mlx5_0:1+,mlx5_1:1-,mlx5_10:1+,mlx5_2:2+,store:1~";

    fn settings(
        withdrawal: &str,
        node: &str,
        variables: &str,
    ) -> Result<BTreeMap<&'static str, String>, String> {
        let pairs = variables.split(' ').filter_map(|variable| variable.split_once('='));
        let job = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let settings = Withdrawal::parse(withdrawal).unwrap().settings(Some(node), &job);
        settings.map(BTreeMap::from_iter).map_err(|error| error.to_string())
    }

    /// The new value of the variable `name`, in a job with these variables.
    fn narrowed(name: &str, variables: &str) -> String {
        settings(EXAMPLE, "n2", variables)
            .map_or_else(|error| error, |mut all| all.remove(name).unwrap_or("unset".into()))
    }

    #[test]
    fn a_node_whose_port_is_gone_is_narrowed_like_the_others() {
        let withdrawal = "1 n1=a:1+,b:1- n2=a:1+,0000:5d:00.0:1- n3=a:1+";
        let nccl = |node| settings(withdrawal, node, "").unwrap()["NCCL_IB_HCA"].clone();
        assert_eq!(["n1", "n2", "n3"].map(nccl), ["=a:1"; 3]);
    }

    #[test]
    fn ucx_keeps_its_devices_if_it_uses_no_rdma() {
        let is_kept = |list| narrowed("UCX_NET_DEVICES", &format!("UCX_TLS={list}")) == "unset";
        assert_eq!(
            ["tcp,sm,self", "^ib", "rc_x,sm", "^tcp", "all"].map(is_kept),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn mori_gets_a_list_if_the_job_has_any_of_its_variables() {
        let lists = ["MORI_RDMA_TC=104", ""].map(|variables| narrowed("MORI_RDMA_DEVICES", variables));
        assert_eq!(lists, ["mlx5_0,mlx5_10,mlx5_2,store", "unset"]);
    }

    #[test]
    fn each_librarys_selection_is_read_as_it_reads_it_and_never_widened() {
        let nccl = "NCCL_IB_HCA";
        let ucx = "UCX_NET_DEVICES";
        let nvshmem = "NVSHMEM_HCA_LIST";
        for (name, value, expected) in [
            (nccl, "", "=mlx5_0:1,mlx5_10:1,mlx5_2:2,store:1"),
            (nccl, "mlx5_1", "=mlx5_10:1"),
            (nccl, "mlx5:1", "=mlx5_0:1,mlx5_10:1"),
            (nccl, "^=mlx5_0,store", "=mlx5_10:1,mlx5_2:2"),
            (nccl, "=mlx5_2::1,mlx5_1:1:0,mlx5_0", "=mlx5_2:2:1,mlx5_0:1"),
            (nccl, "^mlx5_1", "^mlx5_1"),
            // An older NCCL takes this for port 0, and so leaves nothing out.
            (nccl, "^mlx5_1:", "=mlx5_0:1,mlx5_2:2,store:1"),
            (
                nccl,
                "=mlx5_1,store",
                "n[1-2] would keep 0 of the rails within NCCL_IB_HCA, and steps.min_rails is 1",
            ),
            (ucx, "all", "mlx5_0:1,mlx5_10:1,mlx5_2:2,store:1"),
            (ucx, "eth0,mlx5_1:1,mlx5_0:1", "mlx5_0:1,eth0"),
            (ucx, "^store:1,eth0", "mlx5_0:1,mlx5_10:1,mlx5_2:2"),
            (ucx, "eth0", "eth0"),
            (ucx, "mlx5_[0-1]:1", "mlx5_0:1"),
            ("MORI_RDMA_DEVICES", "mlx5_2,mlx5_1,mlx5_0", "mlx5_2,mlx5_0"),
            ("MORI_RDMA_DEVICES", "", ""),
            (nvshmem, "mlx5_1,mlx5_2", "mlx5_2:2"),
            (nvshmem, "^mlx5_0:1", "mlx5_10:1,mlx5_2:2,store:1"),
        ] {
            assert_eq!(narrowed(name, &format!("{name}={value}")), expected, "{name}={value}");
        }
        assert_eq!(narrowed(nvshmem, "NVSHMEM_HCA_PE_MAPPING=mlx5_0:1:2,mlx5_1:1:2"), "mlx5_0:1");
        assert!(narrowed(nvshmem, "NVSHMEM_REMOTE_TRANSPORT=libfabric").contains("takes no list"));
    }

    #[test]
    fn nvshmem_gets_its_switch_and_a_mapping_unless_it_is_known_to_be_old() {
        let nvshmem = |release: &str, variables| {
            let withdrawal = format!("1{release} n1=a:1/1+,b:1/1+,c:1/1-,d:1/1+,store:1~");
            let settings = settings(&withdrawal, "n1", variables).unwrap().into_iter();
            let own = settings
                .filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("NVSHMEM_")?)));
            own.collect::<Vec<_>>().join(" ")
        };
        let mapped = |mapping| format!("ENABLE_NIC_PE_MAPPING=1 HCA_LIST= HCA_PE_MAPPING={mapping}");
        assert_eq!(nvshmem("/3.7.2", ""), "HCA_LIST=a:1,b:1,d:1,store:1");
        assert_eq!(nvshmem("/3.7.2", "NVSHMEM_HCA_LIST=a"), "HCA_LIST=a");
        assert_eq!(nvshmem("/3.8", ""), mapped("a:1:1,b:1:1,d:1:2"));
        assert_eq!(nvshmem("", "NVSHMEM_HCA_LIST=a,d"), mapped("a:1:2,d:1:2"));
        assert_eq!(nvshmem("", "NVSHMEM_HCA_LIST=a"), "ENABLE_NIC_PE_MAPPING=1 HCA_LIST=a:1");
        let own_mapping = "NVSHMEM_ENABLE_NIC_PE_MAPPING=1 NVSHMEM_HCA_PE_MAPPING=a:1:4,b:1:2,c:1:2";
        assert_eq!(nvshmem("/3.7.2", own_mapping), mapped("a:1:4,b:1:4"));
    }
}
