//! Each reason for a role, with the text that `fabric-check inspect` shows for it.

use crate::model::layout::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Configured(Role),
    IdleVirtualFunction,
    LeftToVirtualFunctions,
    SubnetManagementOnly,
    MarkedForNvlink,
    WiredForNvlink,
    BesideGpu,
    MainKind,
    FurtherPort,
    AsFastAsMainKind,
    DownBesideGpu,
    DownMainKind,
    DownAmongRails,
    NoLink,
    DefaultRoute,
    SlowerOrOtherNetwork,
    OnFrontEndCard,
    FarFromGpus,
    ExtraCard,
}

impl Reason {
    pub fn role(self) -> Role {
        let (role, _) = self.role_and_text();
        role
    }

    /// A rail with one of these reasons could just as well be on a storage network.
    pub fn is_uncertain(self) -> bool {
        matches!(self, Self::FurtherPort | Self::AsFastAsMainKind)
    }

    pub fn text(self) -> &'static str {
        let (_, text) = self.role_and_text();
        text
    }

    fn role_and_text(self) -> (Role, &'static str) {
        match self {
            Self::Configured(role) => (role, "the configuration says so"),
            Self::IdleVirtualFunction => (Role::Unused, "an idle virtual function"),
            Self::LeftToVirtualFunctions => (Role::Unused, "jobs use its virtual functions"),
            Self::SubnetManagementOnly => (Role::Unused, "a sub-device that carries no data"),
            Self::MarkedForNvlink => (Role::NvlinkManagement, "its product data say so"),
            Self::WiredForNvlink => (Role::NvlinkManagement, "a ConnectX-7 wired with two PCIe lanes"),
            Self::BesideGpu => (Role::Rail, "shares a PCIe switch with a GPU"),
            Self::MainKind => (Role::Rail, "the node's main kind of NIC"),
            Self::FurtherPort => (Role::Rail, "a further port of the main kind of NIC"),
            Self::AsFastAsMainKind => (Role::Rail, "as fast as the main kind of NIC"),
            Self::DownBesideGpu => (Role::Rail, "no link, but a GPU's nearest NIC"),
            Self::DownMainKind => (Role::Rail, "no link, but the node's main kind of NIC"),
            Self::DownAmongRails => (Role::Rail, "no link, but a rail on most cards of this model"),
            Self::NoLink => (Role::Unused, "no link"),
            Self::DefaultRoute => (Role::Management, "carries the default route"),
            Self::SlowerOrOtherNetwork => (Role::Storage, "slower than the rails, or on another network"),
            Self::OnFrontEndCard => (Role::Storage, "on the card that carries the default route"),
            Self::ExtraCard => (Role::Storage, "of another model, and every GPU has a rail"),
            Self::FarFromGpus => (Role::Storage, "every GPU has a nearer NIC"),
        }
    }
}
