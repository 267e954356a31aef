//! `--fabric-check=degrade`: keeping a job's libraries off the rails that have failed, within the ports that the
//! job has already selected.

use std::fmt;

use strum::VariantArray;

use crate::config::HostList;
use crate::settings::{Library, Selection, Variables};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum PortUse {
    /// The port has passed, and counts towards `steps.min_rails`.
    Rail,
    /// The job may use the port, but it does not count as a rail.
    Kept,
    Withdrawn,
}

impl PortUse {
    /// The character that follows the port's name in a task order.
    fn mark(self) -> char {
        match self {
            Self::Rail => '+',
            Self::Kept => '~',
            Self::Withdrawn => '-',
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WithdrawnPort {
    pub device: String,
    pub number: u8,
    pub usage: PortUse,
}

/// Nodes whose ports have the same names and uses.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    /// A Slurm host list.
    pub nodes: String,
    pub ports: Vec<WithdrawnPort>,
}

/// Which ports each node of a step keeps, and which it must stop using.
#[derive(Clone, Debug, PartialEq)]
pub struct Withdrawal {
    min_rails: usize,
    groups: Vec<NodeGroup>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WithdrawalError {
    #[error("a name on {nodes} cannot be written in a list of devices")]
    UnwritableName { nodes: String },
    #[error(
        "{nodes} would keep {rails} of the rails{}, and steps.min_rails is {min_rails}",
        within.map(|variable| format!(" within {variable}")).unwrap_or_default()
    )]
    TooFewRails { nodes: String, rails: usize, within: Option<&'static str>, min_rails: usize },
    #[error("{node} was not checked")]
    UnknownNode { node: String },
}

impl WithdrawnPort {
    fn is_withdrawn(&self) -> bool {
        self.usage == PortUse::Withdrawn
    }

    fn has_plain_name(&self) -> bool {
        // A card that is gone may be named by its PCI address, which is never written to a variable.
        let signs = if self.is_withdrawn() { "_-.:" } else { "_-." };
        self.device.chars().all(|character| character.is_ascii_alphanumeric() || signs.contains(character))
    }

    fn parse(text: &str) -> Option<Self> {
        let usage = *PortUse::VARIANTS.iter().find(|usage| text.ends_with(usage.mark()))?;
        let (device, number) = text.strip_suffix(usage.mark())?.rsplit_once(':')?;
        Some(Self { device: device.into(), number: number.parse().ok()?, usage })
    }
}

impl NodeGroup {
    fn host_list(&self) -> Option<HostList> {
        self.nodes.parse().ok()
    }

    fn is_writable(&self) -> bool {
        self.ports.iter().all(WithdrawnPort::has_plain_name)
            && !self.nodes.contains(char::is_whitespace)
            && self.host_list().is_some()
    }

    fn parse(text: &str) -> Option<Self> {
        let (nodes, ports) = text.split_once('=')?;
        Some(Self {
            nodes: nodes.into(),
            ports: ports.split(',').map(WithdrawnPort::parse).collect::<Option<_>>()?,
        })
    }
}

fn count_rails<'a>(ports: impl IntoIterator<Item = &'a WithdrawnPort>) -> usize {
    ports.into_iter().filter(|port| port.usage == PortUse::Rail).count()
}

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

/// The new value of the selection's variable on a node with these ports.
fn narrowed_list(selection: &Selection, ports: &[WithdrawnPort]) -> String {
    let mut entries: Vec<_> =
        remaining_ports(selection, ports).into_iter().map(|port| entry_for(selection, port)).collect();
    if selection.library == Library::Ucx {
        // UCX's list may also name network interfaces, which stay.
        let others = selection.included_entries().iter();
        let others =
            others.filter(|entry| !ports.iter().any(|port| entry.matches(&port.device, port.number)));
        entries.extend(others.map(|entry| entry.text.clone()));
    }
    entries.dedup();
    // Without the `=`, NCCL would take `mlx5_1` to match `mlx5_10` too.
    let exact = if selection.library == Library::Nccl { "=" } else { "" };
    format!("{exact}{}", entries.join(","))
}

impl Withdrawal {
    pub fn new(min_rails: usize, groups: Vec<NodeGroup>) -> Result<Self, WithdrawalError> {
        match groups.iter().find(|group| !group.is_writable()) {
            Some(group) => Err(WithdrawalError::UnwritableName { nodes: group.nodes.clone() }),
            None => Ok(Self { min_rails, groups }),
        }
    }

    pub fn fewest_rails(&self) -> usize {
        self.groups.iter().map(|group| count_rails(&group.ports)).min().unwrap_or(0)
    }

    /// The selections that would use a withdrawn port on some node. Each is narrowed on every node, so that the
    /// nodes still match.
    fn affected_selections(&self, variable: Variables<'_>) -> Vec<Selection> {
        let withdrawn =
            || self.groups.iter().flat_map(|group| &group.ports).filter(|port| port.is_withdrawn());
        Library::ALL
            .into_iter()
            .filter(|library| library.uses_rdma(variable))
            .map(|library| {
                library.selection_in(library.releases()[usize::from(library == Library::Nvshmem)], variable)
            })
            // A list for MORI can cost working ports, and a job that has no such list should not be refused for that.
            .filter(|selection| selection.library != Library::Mori || !selection.entries.is_empty())
            .filter(|selection| withdrawn().any(|port| selection.selects(&port.device, port.number)))
            .collect()
    }

    /// Checks that every node keeps enough rails. Each task checks all nodes, so that all tasks agree.
    pub fn check(&self, variable: Variables<'_>) -> Result<(), WithdrawalError> {
        let selections = self.affected_selections(variable);
        for group in &self.groups {
            self.require_enough(group, count_rails(&group.ports), None)?;
            for selection in &selections {
                let rails = count_rails(remaining_ports(selection, &group.ports));
                self.require_enough(group, rails, Some(selection.library.variable()))?;
            }
        }
        Ok(())
    }

    fn require_enough(
        &self,
        group: &NodeGroup,
        rails: usize,
        within: Option<&'static str>,
    ) -> Result<(), WithdrawalError> {
        if rails >= self.min_rails {
            return Ok(());
        }
        Err(WithdrawalError::TooFewRails {
            nodes: group.nodes.clone(),
            rails,
            within,
            min_rails: self.min_rails,
        })
    }

    /// The names and values of the variables to set for a task on `node`. salloc's command runs on no node of the job,
    /// and gets the device names of the first group.
    pub fn variables(
        &self,
        node: Option<&str>,
        variable: Variables<'_>,
    ) -> Result<Vec<(&'static str, String)>, WithdrawalError> {
        self.check(variable)?;
        let group = self
            .groups
            .iter()
            .find(|group| node.is_none_or(|node| group.host_list().is_some_and(|hosts| hosts.contains(node))))
            .ok_or_else(|| WithdrawalError::UnknownNode { node: node.unwrap_or("the job").into() })?;
        let setting =
            |selection: &Selection| (selection.library.variable(), narrowed_list(selection, &group.ports));
        Ok(self.affected_selections(variable).iter().map(setting).collect())
    }

    /// Reads what `Display` writes: `1 n[1,3]=rxe0:1+,rxe1:1- n2=rxe1:1+,rxe0:1-`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let min_rails = words.next()?.parse().ok()?;
        Self::new(min_rails, words.map(NodeGroup::parse).collect::<Option<_>>()?).ok()
    }
}

impl fmt::Display for Withdrawal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.min_rails)?;
        for NodeGroup { nodes, ports } in &self.groups {
            let ports =
                ports.iter().map(|port| format!("{}:{}{}", port.device, port.number, port.usage.mark()));
            write!(out, " {nodes}={}", ports.collect::<Vec<_>>().join(","))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const EXAMPLE: &str = "1 n[1-2]=mlx5_0:1+,mlx5_1:1-,mlx5_10:1+,mlx5_2:2+,store:1~";

    /// The new value of the variable `name`, in a job whose only variable is `setting`.
    fn narrowed(name: &str, setting: &str) -> String {
        let variable = |wanted: &str| Some(setting.strip_prefix(wanted)?.strip_prefix('=')?.to_owned());
        match Withdrawal::parse(EXAMPLE).unwrap().variables(Some("n2"), &variable) {
            Ok(variables) => BTreeMap::from_iter(variables).remove(name).unwrap_or("as it was".into()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_withdrawal_is_read_as_it_is_printed() {
        assert_eq!(Withdrawal::parse(EXAMPLE).unwrap().to_string(), EXAMPLE);
        assert_eq!(Withdrawal::parse("1 n1=a,b:1+"), None);
    }

    #[test]
    fn a_node_whose_port_is_gone_is_narrowed_like_the_others() {
        let withdrawal = Withdrawal::parse("1 n1=a:1+,b:1- n2=a:1+,0000:5d:00.0:1- n3=a:1+").unwrap();
        let nccl = |node| {
            BTreeMap::from_iter(withdrawal.variables(Some(node), &|_| None).unwrap())["NCCL_IB_HCA"].clone()
        };
        assert_eq!(["n1", "n2", "n3"].map(nccl), ["=a:1"; 3]);
        assert_eq!(Withdrawal::parse("1 n1=0000:5d:00.0:1+"), None);
    }

    #[test]
    fn ucx_keeps_its_devices_if_it_uses_no_rdma() {
        let is_kept = |list| narrowed("UCX_NET_DEVICES", &format!("UCX_TLS={list}")) == "as it was";
        assert_eq!(
            ["tcp,sm,self", "^ib", "rc_x,sm", "^tcp", "all"].map(is_kept),
            [true, true, false, false, false]
        );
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
            (nccl, "^mlx5_1", "as it was"),
            (
                nccl,
                "=mlx5_1,store",
                "n[1-2] would keep 0 of the rails within NCCL_IB_HCA, and steps.min_rails is 1",
            ),
            (ucx, "all", "mlx5_0:1,mlx5_10:1,mlx5_2:2,store:1"),
            (ucx, "eth0,mlx5_1:1,mlx5_0:1", "mlx5_0:1,eth0"),
            (ucx, "^store:1,eth0", "mlx5_0:1,mlx5_10:1,mlx5_2:2"),
            (ucx, "eth0", "as it was"),
            (ucx, "mlx5_[0-1]:1", "mlx5_0:1"),
            ("MORI_RDMA_DEVICES", "mlx5_2,mlx5_1,mlx5_0", "mlx5_2,mlx5_0"),
            ("MORI_RDMA_DEVICES", "", "as it was"),
            (nvshmem, "mlx5_1,mlx5_2", "mlx5_2:2"),
            (nvshmem, "^mlx5_0:1", "mlx5_10:1,mlx5_2:2,store:1"),
        ] {
            assert_eq!(narrowed(name, &format!("{name}={value}")), expected, "{name}={value}");
        }
        assert_eq!(narrowed(nvshmem, "NVSHMEM_HCA_PE_MAPPING=mlx5_0:1:2,mlx5_1:1:2"), "mlx5_0:1");
    }
}
