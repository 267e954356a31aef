//! Each reason for a role, and how `inspect` puts it.

use crate::pure::topology::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Configured(Role),
    IdleFunction,
    SubnetManagementOnly,
    MarkedForNvlink,
    WiredForNvlink,
    BesideGpu,
    MainKind,
    AsFast,
    DownBesideGpu,
    DownAmongRails,
    NoLink,
    DefaultRoute,
    LesserKind,
    FarFromGpus,
}

impl Reason {
    pub fn role(self) -> Role {
        self.meaning().0
    }

    pub fn words(self) -> &'static str {
        self.meaning().1
    }

    fn meaning(self) -> (Role, &'static str) {
        match self {
            Self::Configured(role) => (role, "the configuration says so"),
            Self::IdleFunction => (Role::Unused, "an idle virtual function"),
            Self::SubnetManagementOnly => (Role::Unused, "a sub-device that carries no data"),
            Self::MarkedForNvlink => (Role::NvlinkManagement, "its product data say so"),
            Self::WiredForNvlink => (Role::NvlinkManagement, "a ConnectX-7 wired with two PCIe lanes"),
            Self::BesideGpu => (Role::Rail, "shares a PCIe switch with a GPU"),
            Self::MainKind => (Role::Rail, "the node's main kind of NIC"),
            Self::AsFast => (Role::Rail, "as fast as the main kind of NIC"),
            Self::DownBesideGpu => (Role::Rail, "no link, but a GPU's nearest NIC"),
            Self::DownAmongRails => (Role::Rail, "no link, but a rail on most like cards"),
            Self::NoLink => (Role::Unused, "no link"),
            Self::DefaultRoute => (Role::Management, "carries the default route"),
            Self::LesserKind => (Role::Storage, "slower than the rails, or on another network"),
            Self::FarFromGpus => (Role::Storage, "every GPU has a nearer NIC"),
        }
    }
}
