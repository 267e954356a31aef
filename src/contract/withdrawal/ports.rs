//! Which ports each node keeps, and the text in which that travels to the tasks.

use std::fmt;

use strum::VariantArray;

use crate::config::HostList;
use crate::settings::Release;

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
    /// How many of the step's GPUs go with the port. Each GPU counts for one port only.
    pub gpus: usize,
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
    pub(super) min_rails: usize,
    pub(super) groups: Vec<NodeGroup>,
    /// The newest release of NVSHMEM that the application loads on any node, if that is known.
    pub(super) nvshmem_release: Option<Release>,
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
    #[error("some release of {library} would still take the failed rail")]
    NotHeeded { library: &'static str },
    #[error("NVSHMEM's transport libfabric takes no list of devices; unset NVSHMEM_REMOTE_TRANSPORT")]
    TransportWithoutList,
    #[error("{file} outranks NVSHMEM's variables, and {reason}")]
    Outranked { file: String, reason: String },
    #[error(
        "{culprit} would give {library} the failed rail back; set {library}'s variables before srun instead"
    )]
    Undone { culprit: String, library: &'static str },
    #[error(
        "the lists of devices cannot be passed into this container of {runtime}; use pyxis, or `apptainer exec`"
    )]
    UnknownContainer { runtime: String },
    #[error(
        "the container's image could give the failed rail back, and this step's command cannot be given the lists inside it"
    )]
    ContainerOutOfReach,
}

impl WithdrawnPort {
    pub(super) fn is_withdrawn(&self) -> bool {
        self.usage == PortUse::Withdrawn
    }

    fn has_plain_name(&self) -> bool {
        // A card that is gone may be named by its PCI address, which is never written to a variable.
        let signs = if self.is_withdrawn() { "_-.:" } else { "_-." };
        self.device.chars().all(|character| character.is_ascii_alphanumeric() || signs.contains(character))
    }

    fn parse(text: &str) -> Option<Self> {
        let usage = *PortUse::VARIANTS.iter().find(|usage| text.ends_with(usage.mark()))?;
        let port = text.strip_suffix(usage.mark())?;
        let (port, gpus) = port.split_once('/').unwrap_or((port, "0"));
        let (device, number) = port.rsplit_once(':')?;
        Some(Self {
            device: device.into(),
            number: number.parse().ok()?,
            usage,
            gpus: gpus.parse::<u8>().ok()?.into(),
        })
    }
}

impl NodeGroup {
    pub(super) fn host_list(&self) -> Option<HostList> {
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

pub(super) fn count_rails<'a>(ports: impl IntoIterator<Item = &'a WithdrawnPort>) -> usize {
    ports.into_iter().filter(|port| port.usage == PortUse::Rail).count()
}

impl Withdrawal {
    pub fn new(
        min_rails: usize,
        groups: Vec<NodeGroup>,
        nvshmem_release: Option<Release>,
    ) -> Result<Self, WithdrawalError> {
        match groups.iter().find(|group| !group.is_writable()) {
            Some(group) => Err(WithdrawalError::UnwritableName { nodes: group.nodes.clone() }),
            None => Ok(Self { min_rails, groups, nvshmem_release }),
        }
    }

    pub fn fewest_rails(&self) -> usize {
        self.groups.iter().map(|group| count_rails(&group.ports)).min().unwrap_or(0)
    }

    /// Reads what `Display` writes: `1 n[1,3]=rxe0:1+,rxe1:1- n2=rxe1:1+,rxe0:1-`. After a `/`, the first word may have
    /// NVSHMEM's release, and a port may have its number of GPUs.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut head = words.next()?.split('/');
        let min_rails = head.next()?.parse().ok()?;
        Self::new(
            min_rails,
            words.map(NodeGroup::parse).collect::<Option<_>>()?,
            head.next().and_then(Release::parse),
        )
        .ok()
    }
}

impl fmt::Display for WithdrawnPort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpus = if self.gpus > 0 { format!("/{}", self.gpus) } else { String::new() };
        write!(out, "{}:{}{gpus}{}", self.device, self.number, self.usage.mark())
    }
}

impl fmt::Display for Withdrawal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.min_rails)?;
        if let Some(release) = self.nvshmem_release {
            write!(out, "/{release}")?;
        }
        for NodeGroup { nodes, ports } in &self.groups {
            write!(
                out,
                " {nodes}={}",
                ports.iter().map(WithdrawnPort::to_string).collect::<Vec<_>>().join(",")
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withdrawal_is_read_as_it_is_printed() {
        for text in ["1 n[1-2]=mlx5_0:1+,0000:5d:00.0:1-,store:1~", "2/3.7.2 n1=a:1/2+,b:2- n2=a:1+"] {
            assert_eq!(Withdrawal::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(["1 n1=a,b:1+", "1 n1=0000:5d:00.0:1+"].map(Withdrawal::parse), [None, None]);
    }
}
