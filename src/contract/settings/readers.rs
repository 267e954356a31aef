//! Takes each question about a setting to the library that reads it.

use super::library::{Library, Release, Variables};
use super::selection::Selection;
use super::{mori, nccl, nvshmem, ucx};

/// The setting as its library reads an integer, or `None` if the library keeps its default.
pub fn number(name: &str, variable: Variables<'_>) -> Option<i64> {
    let text = variable(name)?;
    match Library::of_setting(name) {
        Some(Library::Nvshmem) => Some(nvshmem::number(&text)),
        Some(Library::Ucx) => ucx::number(name, &text),
        // RCCL's own settings are read as NCCL's are.
        Some(Library::Nccl) | None => nccl::number(&text),
        Some(Library::Mori) => text.trim().parse().ok(),
    }
}

impl Library {
    /// The releases that changed how settings are read, newest first. Each stands for those up to the next.
    pub fn releases(self) -> &'static [Release] {
        match self {
            Self::Nccl => nccl::CHANGES,
            Self::Ucx => ucx::CHANGES,
            Self::Nvshmem => nvshmem::CHANGES,
            Self::Mori => &[Release::OLDEST],
        }
    }

    pub fn uses_rdma(self, variable: Variables<'_>) -> bool {
        self != Self::Ucx || ucx::uses_rdma(variable)
    }

    pub fn selection_in(self, release: Release, variable: Variables<'_>) -> Selection {
        match self {
            Self::Nccl => nccl::selection(release, variable),
            Self::Ucx => ucx::selection(release, variable),
            Self::Nvshmem => nvshmem::selection(release, variable),
            Self::Mori => mori::selection(variable),
        }
    }

    /// What the newest release selects.
    pub fn selection(self, variable: Variables<'_>) -> Selection {
        self.selection_in(Release::NEWEST, variable)
    }
}

#[cfg(test)]
mod tests {
    use super::Library::*;

    #[test]
    fn each_list_has_its_own_grammar() {
        let ports = [("a_0", 1), ("a_1", 1), ("a_1", 2), ("a_10", 1)];
        for (library, list, newest, oldest) in [
            (Nccl, "a_1", "-+++", "-+++"),
            (Nccl, "=a_1:2,a_0::3", "+-+-", "--+-"),
            (Nccl, "^=a_1", "+--+", "+--+"),
            (Nccl, "a_0:1 # the first", "+---", "+---"),
            (Nccl, "a_0, a_1", "+---", "+---"),
            (Nccl, "a_*", "----", "----"),
            (Nccl, "^", "----", "----"),
            (Ucx, "a_1", "-++-", "----"),
            (Ucx, "a_[0-1]:1,eth0", "++--", "----"),
            (Ucx, "^a_[1-10]", "+---", "----"),
            (Ucx, "all", "++++", "++++"),
            (Nvshmem, "a_1:2:4,=a_0", "++++", "--+-"),
            (Mori, "a_0 , a_1", "+++-", "+++-"),
            (Mori, "a_1:1", "----", "----"),
            (Mori, "^a_1", "+--+", "+--+"),
            (Mori, "^", "++++", "++++"),
        ] {
            let releases = library.releases();
            let marks = [releases[0], releases[releases.len() - 1]].map(|release| {
                let variable = |name: &str| (name == library.variable()).then(|| list.into());
                let selection = library.selection_in(release, &variable);
                ports
                    .map(|(device, number)| if selection.selects(device, number) { "+" } else { "-" })
                    .concat()
            });
            assert_eq!(marks, [newest, oldest], "{}={list}", library.variable());
        }
    }
}
