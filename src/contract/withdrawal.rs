//! Keeping a job's libraries off the rails that have failed, within what the job has already selected.

use std::fmt;

use crate::config::HostList;
use crate::selection::{Library, Selection, Variables};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It has passed, and counts towards `steps.min_rails`.
    Rail,
    Kept,
    Withdrawn,
}

const MARKS: [(Use, char); 3] = [(Use::Rail, '+'), (Use::Kept, '~'), (Use::Withdrawn, '-')];

/// A device, a port, and what becomes of it.
type Port = (String, u8, Use);

/// Nodes whose ports have the same names and fates.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    /// A host list.
    pub nodes: String,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Withdrawal {
    min_rails: usize,
    kinds: Vec<Kind>,
}

impl Selection {
    /// The variable's new value, and the rails in it.
    fn narrowed(&self, ports: &[Port]) -> (String, usize) {
        // MORI names no ports, so a device goes with any of its own.
        let is_whole = self.library == Library::Mori;
        let goes_with = |port: &Port, other: &Port| port.0 == other.0 && (is_whole || port.1 == other.1);
        let stays = |port: &&Port| !ports.iter().any(|it| it.2 == Use::Withdrawn && goes_with(port, it));
        let mut selected: Vec<_> =
            ports.iter().filter(stays).filter(|it| self.selects(&it.0, it.1)).collect();
        let listed = || self.entries.iter().filter(|_| !self.excludes);
        selected.sort_by_key(|port| listed().position(|entry| self.names(entry, &port.0, port.1)));
        let entry = |port: &&Port| {
            // NCCL's further fields give a port's rail and plane.
            let own =
                listed().find(|entry| self.library == Library::Nccl && self.names(entry, &port.0, port.1));
            let further = own.and_then(|entry| entry.splitn(3, ':').nth(2)).map(|it| format!(":{it}"));
            if is_whole {
                port.0.clone()
            } else {
                format!("{}:{}{}", port.0, port.1, further.unwrap_or_default())
            }
        };
        // UCX also takes network interfaces.
        let is_foreign = |entry: &&String| !ports.iter().any(|port| self.names(entry, &port.0, port.1));
        let foreign = listed().filter(|_| self.library == Library::Ucx).filter(is_foreign).cloned();
        let mut list: Vec<_> = selected.iter().map(entry).chain(foreign).collect();
        list.dedup();
        let exact = if self.library == Library::Nccl { "=" } else { "" };
        (format!("{exact}{}", list.join(",")), selected.iter().filter(|port| port.2 == Use::Rail).count())
    }
}

impl Kind {
    fn rails(&self) -> usize {
        self.ports.iter().filter(|port| port.2 == Use::Rail).count()
    }
}

impl Withdrawal {
    pub fn new(min_rails: usize, kinds: Vec<Kind>) -> Result<Self, String> {
        // A card that is gone may go by its PCI address, which is never written to a variable.
        let is_plain = |(name, _, usage): &Port| {
            let signs = if *usage == Use::Withdrawn { "_-.:" } else { "_-." };
            name.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
        };
        let can_name = |kind: &&Kind| {
            kind.ports.iter().all(is_plain)
                && !kind.nodes.contains(char::is_whitespace)
                && HostList::try_from(kind.nodes.clone()).is_ok()
        };
        match kinds.iter().find(|kind| !can_name(kind)) {
            Some(kind) => Err(format!("a name on {} cannot be written in a list of devices", kind.nodes)),
            None => Ok(Self { min_rails, kinds }),
        }
    }

    pub fn fewest_rails(&self) -> usize {
        self.kinds.iter().map(Kind::rails).min().unwrap_or(0)
    }

    /// Those that would use a withdrawn port on some node. They are narrowed on all, so that nodes match.
    fn affected(&self, variable: Variables<'_>) -> Vec<Selection> {
        let withdrawn = || self.kinds.iter().flat_map(|kind| &kind.ports).filter(|it| it.2 == Use::Withdrawn);
        let selections =
            Library::ALL.into_iter().filter(|it| it.uses_rdma(variable)).map(|it| it.selection(variable));
        // A list for MORI can cost working ports, which a job that has none should not be refused for.
        let selections = selections.filter(|it| it.library != Library::Mori || !it.entries.is_empty());
        selections.filter(|selection| withdrawn().any(|port| selection.selects(&port.0, port.1))).collect()
    }

    /// Whether every node keeps enough rails. Each task asks this of all nodes, so that all agree.
    pub fn check(&self, variable: Variables<'_>) -> Result<(), String> {
        let selections = self.affected(variable);
        for kind in &self.kinds {
            let within =
                |it: &Selection| (it.narrowed(&kind.ports).1, format!(" within {}", it.library.variable()));
            let mut counts = [(kind.rails(), String::new())].into_iter().chain(selections.iter().map(within));
            if let Some((rails, within)) = counts.find(|entry| entry.0 < self.min_rails) {
                let (nodes, wanted) = (&kind.nodes, self.min_rails);
                return Err(format!(
                    "{nodes} would keep {rails} of the rails{within}, and steps.min_rails is {wanted}"
                ));
            }
        }
        Ok(())
    }

    /// What to set for a task on `node`.
    pub fn variables(
        &self,
        node: &str,
        variable: Variables<'_>,
    ) -> Result<Vec<(&'static str, String)>, String> {
        self.check(variable)?;
        let is_own = |kind: &&Kind| HostList::try_from(kind.nodes.clone()).is_ok_and(|it| it.contains(node));
        let own = self.kinds.iter().find(is_own).ok_or_else(|| format!("{node} was not checked"))?;
        let setting = |it: &Selection| (it.library.variable(), it.narrowed(&own.ports).0);
        Ok(self.affected(variable).iter().map(setting).collect())
    }

    /// Reads what `Display` writes: `1 n[1,3]=rxe0:1+,rxe1:1- n2=rxe1:1+,rxe0:1-`.
    pub fn parse(text: &str) -> Option<Self> {
        let port = |text: &str| {
            let (usage, rest) =
                MARKS.iter().find_map(|&(usage, mark)| Some((usage, text.strip_suffix(mark)?)))?;
            let (device, number) = rest.rsplit_once(':')?;
            Some((device.into(), number.parse().ok()?, usage))
        };
        let kind = |text: &str| {
            let (nodes, ports) = text.split_once('=')?;
            Some(Kind { nodes: nodes.into(), ports: ports.split(',').map(port).collect::<Option<_>>()? })
        };
        let mut words = text.split(' ');
        Self::new(words.next()?.parse().ok()?, words.map(kind).collect::<Option<_>>()?).ok()
    }
}

impl fmt::Display for Withdrawal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = |usage| MARKS.iter().filter(|it| it.0 == usage).map(|it| it.1).collect::<String>();
        write!(out, "{}", self.min_rails)?;
        self.kinds.iter().try_for_each(|kind| {
            let ports =
                kind.ports.iter().map(|(device, number, usage)| format!("{device}:{number}{}", mark(*usage)));
            write!(out, " {}={}", kind.nodes, ports.collect::<Vec<_>>().join(","))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = "1 n[1-2]=mlx5_0:1+,mlx5_1:1-,mlx5_10:1+,mlx5_2:2+,store:1~";

    /// What `name` becomes, when `setting` is set.
    fn narrowed(name: &str, setting: &str) -> String {
        let variable = |wanted: &str| Some(setting.strip_prefix(wanted)?.strip_prefix('=')?.to_owned());
        match Withdrawal::parse(EXAMPLE).unwrap().variables("n2", &variable) {
            Ok(set) => set.into_iter().find(|it| it.0 == name).map_or("as it was".into(), |it| it.1),
            Err(why) => why,
        }
    }

    #[test]
    fn it_survives_its_text() {
        assert_eq!(Withdrawal::parse(EXAMPLE).unwrap().to_string(), EXAMPLE);
        assert_eq!(Withdrawal::parse("1 n1=a,b:1+"), None);
    }

    #[test]
    fn a_node_whose_port_is_gone_is_narrowed_like_the_others() {
        let withdrawal = Withdrawal::parse("1 n1=a:1+,b:1- n2=a:1+,0000:5d:00.0:1- n3=a:1+").unwrap();
        let nccl = |node| withdrawal.variables(node, &|_| None).unwrap().remove(0).1;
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
        let (nccl, ucx, nvshmem) = ("NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST");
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
