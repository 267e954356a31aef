//! Each reason for a role, and how `inspect` puts it.

use crate::model::layout::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Configured(Role),
    IdleFunction,
    LeftToVirtualFunctions,
    SubnetManagementOnly,
    MarkedForNvlink,
    WiredForNvlink,
    BesideGpu,
    MainKind,
    FurtherPort,
    AsFast,
    DownBesideGpu,
    DownMainKind,
    DownAmongRails,
    NoLink,
    DefaultRoute,
    LesserKind,
    OnFrontEndCard,
    FarFromGpus,
    BeyondTheGpus,
}

impl Reason {
    pub fn role(self) -> Role {
        self.meaning().0
    }

    /// A storage network could be behind such a rail just as well.
    pub fn is_weak(self) -> bool {
        matches!(self, Self::FurtherPort | Self::AsFast)
    }

    pub fn words(self) -> &'static str {
        self.meaning().1
    }

    fn meaning(self) -> (Role, &'static str) {
        match self {
            Self::Configured(role) => (role, "the configuration says so"),
            Self::IdleFunction => (Role::Unused, "an idle virtual function"),
            Self::LeftToVirtualFunctions => (Role::Unused, "jobs use its virtual functions"),
            Self::SubnetManagementOnly => (Role::Unused, "a sub-device that carries no data"),
            Self::MarkedForNvlink => (Role::NvlinkManagement, "its product data say so"),
            Self::WiredForNvlink => (Role::NvlinkManagement, "a ConnectX-7 wired with two PCIe lanes"),
            Self::BesideGpu => (Role::Rail, "shares a PCIe switch with a GPU"),
            Self::MainKind => (Role::Rail, "the node's main kind of NIC"),
            Self::FurtherPort => (Role::Rail, "a further port of the main kind of NIC"),
            Self::AsFast => (Role::Rail, "as fast as the main kind of NIC"),
            Self::DownBesideGpu => (Role::Rail, "no link, but a GPU's nearest NIC"),
            Self::DownMainKind => (Role::Rail, "no link, but the node's main kind of NIC"),
            Self::DownAmongRails => (Role::Rail, "no link, but a rail on most like cards"),
            Self::NoLink => (Role::Unused, "no link"),
            Self::DefaultRoute => (Role::Management, "carries the default route"),
            Self::LesserKind => (Role::Storage, "slower than the rails, or on another network"),
            Self::OnFrontEndCard => (Role::Storage, "on the card that carries the default route"),
            Self::BeyondTheGpus => (Role::Storage, "of another model, and every GPU has a rail"),
            Self::FarFromGpus => (Role::Storage, "every GPU has a nearer NIC"),
        }
    }
}
