//! The ports that a job's variables select, as NCCL, UCX, NVSHMEM and MORI each read them.

/// NCCL ignores the entries of its list after this many.
const MAX_NCCL_ENTRIES: usize = 32;
/// UCX expands a range to at most this many names.
const MAX_UCX_RANGE: usize = 128;

/// Looks up one of the job's environment variables.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Nccl,
    Ucx,
    Nvshmem,
    Mori,
}

/// What a library's variable selects, as that library reads it.
pub struct Selection {
    pub library: Library,
    /// The list starts with `^`, so it names the ports to leave out.
    pub excludes: bool,
    matches_prefixes: bool,
    pub entries: Vec<String>,
}

impl Library {
    pub const ALL: [Self; 4] = [Self::Nccl, Self::Ucx, Self::Nvshmem, Self::Mori];

    pub fn variable(self) -> &'static str {
        match self {
            Self::Nccl => "NCCL_IB_HCA",
            Self::Ucx => "UCX_NET_DEVICES",
            Self::Nvshmem => "NVSHMEM_HCA_LIST",
            Self::Mori => "MORI_RDMA_DEVICES",
        }
    }

    /// The start of the names of all the library's variables.
    pub fn prefix(self) -> &'static str {
        self.variable().split_inclusive('_').next().unwrap_or_default()
    }

    /// False for a UCX that `UCX_TLS` keeps to TCP, which a list of RDMA ports would leave with nothing to use.
    pub fn uses_rdma(self, variable: Variables<'_>) -> bool {
        let Some(list) = variable("UCX_TLS").filter(|list| self == Self::Ucx && !list.is_empty()) else {
            return true;
        };
        let is_rdma = |name: &str| {
            let family = name.trim_start_matches('\\').split(['_', ':']).next();
            matches!(family, Some("all" | "ib" | "rc" | "ud" | "dc" | "srd" | "gga"))
        };
        match list.strip_prefix('^') {
            Some(excluded) => excluded.split(',').all(|name| name != "ib"),
            None => list.split(',').any(is_rdma),
        }
    }

    pub fn selection(self, variable: Variables<'_>) -> Selection {
        let own_list = variable(self.variable()).filter(|text| !text.is_empty());
        // NVSHMEM ignores its mapping once it has a list, so a list that we write must keep within the mapping.
        let mapping = || variable("NVSHMEM_HCA_PE_MAPPING").filter(|_| self == Self::Nvshmem);
        let text = own_list.or_else(mapping).unwrap_or_default();
        let list = text.strip_prefix('^').unwrap_or(&text);
        let exact_list = list.strip_prefix('=').filter(|_| self == Self::Nccl);
        let entries = self.entries(exact_list.unwrap_or(list));
        Selection {
            library: self,
            // Only NCCL takes a lone `^` to exclude everything.
            excludes: text.starts_with('^') && (self == Self::Nccl || !entries.is_empty()),
            matches_prefixes: self == Self::Nccl && exact_list.is_none(),
            entries,
        }
    }

    /// An empty result selects every port.
    fn entries(self, list: &str) -> Vec<String> {
        let words = list
            .split(',')
            .map(|word| if self == Self::Mori { word.trim_matches([' ', '\t']) } else { word })
            .filter(|word| !word.is_empty() && !word.starts_with(':'));
        match self {
            Self::Nccl => words.take(MAX_NCCL_ENTRIES).map(String::from).collect(),
            Self::Ucx if words.clone().any(|word| word == "all") => Vec::new(),
            Self::Ucx => {
                words.flat_map(|word| expand_range(word).unwrap_or_else(|| vec![word.into()])).collect()
            }
            Self::Nvshmem | Self::Mori => words.map(String::from).collect(),
        }
    }
}

/// The names in a range of UCX's, such as `mlx5_[0-7]:1`, or `None` if the word is no range.
fn expand_range(word: &str) -> Option<Vec<String>> {
    let (prefix, rest) = word.split_once('[')?;
    let (range, suffix) = rest.split_once(']')?;
    let (first, last) = range.split_once('-')?;
    let first: u32 = first.parse().ok()?;
    let last: u32 = last.parse().ok()?;
    let names = (first..=last).take(MAX_UCX_RANGE).map(|number| format!("{prefix}{number}{suffix}"));
    (first <= last).then(|| names.collect())
}

/// Reads a number as C's `atoi` does, which stops at the first character that is no digit.
fn leading_number(text: &str) -> u32 {
    let digits = text.trim_start().split(|character: char| !character.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

impl Selection {
    /// Whether one entry of the list matches the port.
    pub fn entry_matches(&self, entry: &str, device: &str, number: u8) -> bool {
        match self.library {
            Library::Mori => entry == device,
            Library::Ucx => entry == device || entry == format!("{device}:{number}"),
            Library::Nccl | Library::Nvshmem => {
                let mut fields = entry.split(':');
                let name = fields.next().unwrap_or_default();
                let port = fields.next().filter(|port| !port.is_empty());
                let has_name = if self.matches_prefixes { device.starts_with(name) } else { device == name };
                has_name && port.is_none_or(|port| leading_number(port) == u32::from(number))
            }
        }
    }

    /// Whether the list selects the port by its whole name, and not just by a prefix or by excluding others.
    pub fn lists_by_name(&self, device: &str, number: u8) -> bool {
        let is_whole_name = |entry: &String| {
            entry.split(':').next() == Some(device) && self.entry_matches(entry, device, number)
        };
        !self.excludes && self.entries.iter().any(is_whole_name)
    }

    pub fn selects(&self, device: &str, number: u8) -> bool {
        let is_listed = self.entries.is_empty()
            || self.entries.iter().any(|entry| self.entry_matches(entry, device, number));
        is_listed != self.excludes
    }
}

#[cfg(test)]
mod tests {
    use crate::selection::Library::*;

    #[test]
    fn each_list_has_its_own_grammar() {
        let ports = [("a_0", 1), ("a_1", 1), ("a_1", 2), ("a_10", 1)];
        for (library, list, expected) in [
            (Nccl, "a_1", "-+++"),
            (Nccl, "=a_1:2,a_0::3", "+-+-"),
            (Nccl, "^=a_1", "+--+"),
            (Nccl, "a_0:1 # the first", "+---"),
            (Nccl, "a_0, a_1", "+---"),
            (Nccl, "a_*", "----"),
            (Nccl, "^", "----"),
            (Ucx, "a_1", "-++-"),
            (Ucx, "a_[0-1]:1,eth0", "++--"),
            (Ucx, "^a_[1-10]", "+---"),
            (Ucx, "all", "++++"),
            (Nvshmem, "a_1:2:4,=a_0", "--+-"),
            (Mori, "a_0 , a_1", "+++-"),
            (Mori, "a_1:1", "----"),
            (Mori, "^a_1", "+--+"),
            (Mori, "^", "++++"),
        ] {
            let selection = library.selection(&|name| (name == library.variable()).then(|| list.into()));
            let marks =
                ports.map(|(device, number)| if selection.selects(device, number) { "+" } else { "-" });
            assert_eq!(marks.concat(), expected, "{}={list}", library.variable());
        }
    }
}
