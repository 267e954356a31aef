//! The ports that a library's settings select.

use super::library::Library;

/// One port with a link, as libibverbs shows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActivePort<'a> {
    pub device: &'a str,
    pub number: u8,
    pub is_ethernet: bool,
}

/// One entry of a list of devices.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The entry as it is written.
    pub text: String,
    pub name: String,
    pub(super) name_is_prefix: bool,
    pub(super) ports: Ports,
    /// How many of the node's processes `NVSHMEM_HCA_PE_MAPPING` gives the port. In other lists it is 1.
    pub count: usize,
}

/// Which of a device's ports an entry means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ports {
    All,
    Number(i32),
    None,
}

/// NVSHMEM's test of a device's name, which comes before its list.
#[derive(Clone, Debug, PartialEq)]
pub struct NameFilter {
    pub(super) part: String,
    pub(super) excludes: bool,
}

/// What one release of a library selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub library: Library,
    /// The setting that holds the list.
    pub variable: &'static str,
    /// Without a list, every port is selected. A list with no entries selects none.
    pub has_list: bool,
    /// The list names the ports to leave out.
    pub excludes: bool,
    pub entries: Vec<Entry>,
    pub filter: Option<NameFilter>,
    /// Of InfiniBand and RoCE ports, the library keeps only those that are more.
    pub keeps_to_one_link_layer: bool,
    pub(super) max_ports: usize,
}

impl Entry {
    /// An entry that is a device's whole name, up to any colon.
    pub(super) fn new(text: &str, ports: Ports) -> Self {
        let name = text.split(':').next().unwrap_or_default().into();
        Self { text: text.into(), name, name_is_prefix: false, ports, count: 1 }
    }

    pub fn matches_name(&self, device: &str) -> bool {
        if self.name_is_prefix { device.starts_with(&self.name) } else { device == self.name }
    }

    pub fn matches(&self, device: &str, number: u8) -> bool {
        self.matches_name(device) && [Ports::All, Ports::Number(number.into())].contains(&self.ports)
    }
}

impl Ports {
    /// NCCL and NVSHMEM keep -1 for an entry with no port.
    pub(super) fn numbered(number: i32) -> Self {
        if number == -1 { Self::All } else { Self::Number(number) }
    }
}

impl NameFilter {
    pub fn allows(&self, device: &str) -> bool {
        device.contains(&self.part) != self.excludes
    }
}

impl Selection {
    pub(super) fn everything(library: Library) -> Self {
        Self {
            library,
            variable: library.variable(),
            has_list: false,
            excludes: false,
            entries: Vec::new(),
            filter: None,
            keeps_to_one_link_layer: false,
            max_ports: usize::MAX,
        }
    }

    /// The entries with which the job asks for ports. A list that excludes has none.
    pub fn included_entries(&self) -> &[Entry] {
        if self.excludes { &[] } else { &self.entries }
    }

    /// Whether the list selects the port by its whole name, and not just by a prefix or by excluding others.
    pub fn lists_by_name(&self, device: &str, number: u8) -> bool {
        self.selects(device, number)
            && self
                .included_entries()
                .iter()
                .any(|entry| entry.name == device && entry.matches(device, number))
    }

    /// Whether the library may take the port. Whether it does can also depend on the others: see [`Self::choose`].
    pub fn selects(&self, device: &str, number: u8) -> bool {
        let last_entry = self.entries.iter().rfind(|entry| entry.matches(device, number));
        let is_listed = last_entry.is_some_and(|entry| entry.count > 0);
        self.filter.as_ref().is_none_or(|filter| filter.allows(device))
            && (!self.has_list || is_listed != self.excludes)
    }

    /// The ports that the library takes, of all the node's in the order of libibverbs.
    pub fn choose<'a>(&self, ports: &[ActivePort<'a>]) -> Vec<ActivePort<'a>> {
        let selected = ports.iter().copied().filter(|port| self.selects(port.device, port.number));
        let mut chosen: Vec<_> = selected.take(self.max_ports).collect();
        if self.keeps_to_one_link_layer {
            let most_are_ethernet = 2 * chosen.iter().filter(|port| port.is_ethernet).count() > chosen.len();
            chosen.retain(|port| port.is_ethernet == most_are_ethernet);
        }
        chosen
    }
}
