//! The ports that a job's variables select, as NCCL, UCX, NVSHMEM and MORI each read them.

/// NCCL reads no more of its list.
const MAX_NCCL_ENTRIES: usize = 32;
/// Nor does UCX make more of a range.
const MAX_UCX_RANGE: usize = 128;

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Nccl,
    Ucx,
    Nvshmem,
    Mori,
}

/// What a library's variable selects, as that library reads it.
pub struct Selection {
    pub library: Library,
    pub excludes: bool,
    by_prefix: bool,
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

    /// What all its variables start with.
    pub fn prefix(self) -> &'static str {
        self.variable().split_inclusive('_').next().unwrap_or_default()
    }

    /// A list of RDMA ports would leave UCX nothing to use, if it is kept to TCP.
    pub fn uses_rdma(self, variable: Variables<'_>) -> bool {
        let Some(list) = variable("UCX_TLS").filter(|it| self == Self::Ucx && !it.is_empty()) else {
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
        let own = variable(self.variable()).filter(|text| !text.is_empty());
        // NVSHMEM ignores its mapping once it has a list, so the list must keep within it.
        let mapping = || variable("NVSHMEM_HCA_PE_MAPPING").filter(|_| self == Self::Nvshmem);
        let text = own.or_else(mapping).unwrap_or_default();
        let rest = text.strip_prefix('^').unwrap_or(&text);
        let exact = rest.strip_prefix('=').filter(|_| self == Self::Nccl);
        let words = exact.unwrap_or(rest).split(',');
        let words = words.map(|word| if self == Self::Mori { word.trim_matches([' ', '\t']) } else { word });
        let words = words.filter(|word| !word.is_empty() && !word.starts_with(':'));
        let mut entries: Vec<_> = match self {
            Self::Nccl => words.take(MAX_NCCL_ENTRIES).map(String::from).collect(),
            Self::Ucx => words.flat_map(|word| expanded(word).unwrap_or_else(|| vec![word.into()])).collect(),
            Self::Nvshmem | Self::Mori => words.map(String::from).collect(),
        };
        if self == Self::Ucx && entries.iter().any(|entry| entry == "all") {
            entries.clear();
        }
        // Only to NCCL does a lone `^` exclude everything.
        let excludes = text.starts_with('^') && (self == Self::Nccl || !entries.is_empty());
        Selection { library: self, excludes, by_prefix: self == Self::Nccl && exact.is_none(), entries }
    }
}

/// UCX's `mlx5_[0-7]:1`, if the word is such a range.
fn expanded(word: &str) -> Option<Vec<String>> {
    let (start, rest) = word.split_once('[')?;
    let (range, end) = rest.split_once(']')?;
    let (first, last) = range.split_once('-')?;
    let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
    let names = (first..=last).take(MAX_UCX_RANGE).map(|number| format!("{start}{number}{end}"));
    (first <= last).then(|| names.collect())
}

/// As C's `atoi`, which stops at the first character that is no digit.
fn leading_number(text: &str) -> u32 {
    let digits = text.trim_start().split(|c: char| !c.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

impl Selection {
    pub fn names(&self, entry: &str, device: &str, number: u8) -> bool {
        match self.library {
            Library::Mori => entry == device,
            Library::Ucx => entry == device || entry == format!("{device}:{number}"),
            Library::Nccl | Library::Nvshmem => {
                let mut fields = entry.split(':');
                let (name, port) =
                    (fields.next().unwrap_or_default(), fields.next().filter(|it| !it.is_empty()));
                let has_name = if self.by_prefix { device.starts_with(name) } else { device == name };
                has_name && port.is_none_or(|port| leading_number(port) == u32::from(number))
            }
        }
    }

    /// It has the port by its whole name, and not just by a prefix or by excluding others.
    pub fn spells_out(&self, device: &str, number: u8) -> bool {
        let is_it =
            |entry: &String| entry.split(':').next() == Some(device) && self.names(entry, device, number);
        !self.excludes && self.entries.iter().any(is_it)
    }

    pub fn selects(&self, device: &str, number: u8) -> bool {
        (self.entries.is_empty() || self.entries.iter().any(|entry| self.names(entry, device, number)))
            != self.excludes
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
