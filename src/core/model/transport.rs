//! Which library drives a port, and what follows from that.

use std::fmt;
use std::time::Duration;

use fabric_check_contract::config::TransportChoice;
use serde::{Deserialize, Serialize};

use super::environment::BASE_GPU_MASKS;
use super::fabric::LinkLayer;
use super::gpu::GpuPath;
use super::port_problem::PortProblem;
use crate::wording::bytes;

/// The NICs of these providers have no reliable connections, so only libfabric can drive them.
const CONNECTIONLESS_PROVIDERS: [&str; 2] = ["cxi", "efa"];

/// These providers send through the kernel's sockets.
const SOCKET_PROVIDERS: [&str; 4] = ["tcp", "sockets", "udp", "net"];

/// The packet pools that efa pins for one endpoint take well under this many bytes.
const EFA_PINNED_BYTES: u64 = 128 << 20;

/// By default Slingshot's retry handler sends a packet again after 0, 4, 8 and 12 s, and holds it for 2 s at first.
const SLINGSHOT_RETRY_TIME: Duration = Duration::from_secs(26);

/// The library that drives a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    #[default]
    Verbs,
    /// The text is the provider's name.
    Libfabric(String),
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verbs => out.write_str("verbs"),
            Self::Libfabric(provider) => write!(out, "libfabric:{provider}"),
        }
    }
}

impl From<&str> for Transport {
    fn from(name: &str) -> Self {
        name.strip_prefix("libfabric:").map_or(Self::Verbs, |provider| Self::Libfabric(provider.into()))
    }
}

/// A report stores a transport by its name. An all-gather has one for each port of each node, and so keeps the
/// compact form that is derived above.
pub mod by_name {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Transport;

    pub fn serialize<S: Serializer>(transport: &Transport, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(transport)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Transport, D::Error> {
        Ok(String::deserialize(input)?.as_str().into())
    }
}

impl Transport {
    pub fn choose(choice: &TransportChoice, layer: LinkLayer) -> Self {
        let native = match layer {
            LinkLayer::Slingshot => Some("cxi"),
            LinkLayer::Efa => Some("efa"),
            LinkLayer::Unknown | LinkLayer::Ethernet | LinkLayer::InfiniBand => None,
        };
        let provider = match choice {
            TransportChoice::Verbs => None,
            TransportChoice::Auto => native,
            TransportChoice::Libfabric(named) => named.as_deref().or(native).or(Some("verbs")),
        };
        provider.map_or(Self::Verbs, |provider| Self::Libfabric(provider.into()))
    }

    fn has_provider(&self, providers: &[&str]) -> bool {
        matches!(self, Self::Libfabric(provider) if providers.contains(&provider.as_str()))
    }

    pub fn is_connectionless(&self) -> bool {
        self.has_provider(&CONNECTIONLESS_PROVIDERS)
    }

    /// A socket provider could only copy GPU memory through host memory, which says nothing about GPUDirect.
    pub fn is_on_sockets(&self) -> bool {
        self.has_provider(&SOCKET_PROVIDERS)
    }

    /// Slurm grants access to a Slingshot network for each step, and only to the job's user. A warden has none.
    pub fn is_granted_by_step(&self) -> bool {
        self.has_provider(&["cxi"])
    }

    /// How long the fabric retries a packet by a schedule of its own. A shorter silence may yet end in a pass.
    pub fn retries_for(&self) -> Option<Duration> {
        self.has_provider(&["cxi"]).then_some(SLINGSHOT_RETRY_TIME)
    }

    /// libfabric's verbs provider connects through the kernel's RDMA CM, which sends a lost request again only after
    /// 4 s, and a lost packet after up to 2 s. One lost packet can thus outlast the wait for an answer.
    pub fn is_slow_to_resend(&self) -> bool {
        self.has_provider(&["verbs"])
    }

    /// cxi offers GPU memory even if it was built without GPU support, so a failure to register that memory
    /// is no evidence against the node.
    pub fn always_offers_gpu_memory(&self) -> bool {
        self.has_provider(&["cxi"])
    }

    /// Without an event queue, efa aborts on an error that belongs to no operation.
    pub fn needs_an_event_queue(&self) -> bool {
        self.has_provider(&["efa"])
    }

    /// The bytes that a provider pins only once traffic starts, when a low memlock limit can look like a dead
    /// rail. The verbs provider goes through rxm, whose pools grow as efa's do.
    pub fn bytes_pinned_under_traffic(&self) -> u64 {
        if self.has_provider(&["efa", "verbs"]) { EFA_PINNED_BYTES } else { 0 }
    }

    /// efa pins its pools only when traffic starts. If it cannot, it gives no error, and the rail looks dead.
    pub fn check_memlock(&self, limit: u64) -> Result<(), PortProblem> {
        if !self.has_provider(&["efa"]) || limit >= EFA_PINNED_BYTES {
            return Ok(());
        }
        let limit = bytes(limit);
        let needed = bytes(EFA_PINNED_BYTES);
        Err(PortProblem::Unfinished(format!(
            "not tested: the locked-memory limit (memlock) is {limit}, and EFA needs {needed}; try `ulimit -l unlimited`"
        )))
    }

    /// The ways to register GPU memory, in the order in which a job would try them.
    pub fn gpu_paths(&self, preferred: GpuPath) -> &'static [GpuPath] {
        match self {
            Self::Verbs if preferred == GpuPath::Dmabuf => &[GpuPath::Dmabuf, GpuPath::Peermem],
            Self::Verbs => &[GpuPath::Peermem, GpuPath::Dmabuf],
            _ if self.has_provider(&["efa", "verbs"]) => &[GpuPath::Libfabric, GpuPath::Dmabuf],
            // Other providers would mistake a dma-buf's descriptor for an address.
            Self::Libfabric(_) => &[GpuPath::Libfabric],
        }
    }

    /// The variables to set, or with `None` to unset, so that a worker uses its own port and no other device.
    pub fn environment(&self, for_gpu: bool) -> Vec<(&'static str, Option<&str>)> {
        let Self::Libfabric(provider) = self else { return Vec::new() };
        let mut variables = vec![
            ("FI_PROVIDER", Some(provider.as_str())),
            // Two endpoints on one node would otherwise bypass the NIC through shared memory.
            ("FI_EFA_ENABLE_SHM_TRANSFER", Some("0")),
            // A job that turns GPUDirect off, or demands what its NIC lacks, must not make the node look broken.
            ("FI_HMEM_DISABLE_P2P", None),
            ("FI_EFA_USE_DEVICE_RDMA", None),
            // libfabric starts every GPU runtime that it finds.
            ("FI_HMEM", (!for_gpu).then_some("system")),
            // Queues are sized for this many peers. The default makes them too large for some devices.
            ("FI_UNIVERSE_SIZE", Some("64")),
            // Under tcp and verbs, rxm would fill 70 MB of the job's memory with buffers that RMA never uses.
            ("FI_OFI_RXM_MSG_RX_SIZE", Some("128")),
            ("FI_OFI_RXM_BUFFER_SIZE", Some("2048")),
            // The PSM library, which libfabric may link, leaves a file behind when a process is stopped.
            ("IPATH_NO_BACKTRACE", Some("1")),
        ];
        let device_lists =
            ["FI_CXI_DEVICE_NAME", "FI_EFA_IFACE", "FI_TCP_IFACE", "FI_VERBS_IFACE", "FI_VERBS_DEVICE_NAME"];
        variables.extend(device_lists.map(|name| (name, None)));
        if self.gpu_paths(GpuPath::Libfabric).len() > 1 {
            // A cached registration would stand in for the path that is being tried.
            variables.push(("FI_MR_CACHE_MAX_COUNT", Some("0")));
        }
        if !for_gpu {
            variables.extend(BASE_GPU_MASKS.map(|mask| (mask, Some(""))));
        }
        variables
    }

    /// The problem of a port that the provider does not list. On the provider's own hardware it is a lack of
    /// access, which leaves a rail unchecked.
    pub fn missing_domain_problem(&self, message: String) -> PortProblem {
        if self.is_connectionless() {
            PortProblem::NoAccess(message)
        } else {
            PortProblem::Unsupported(message)
        }
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::config::Config;

    use super::*;

    #[test]
    fn the_hardware_chooses_unless_the_site_does() {
        let chosen = |setting: &str| {
            let config: Config = toml::from_str(&format!("transport = '{setting}'")).unwrap();
            let layers = [LinkLayer::InfiniBand, LinkLayer::Slingshot, LinkLayer::Efa];
            layers.map(|layer| Transport::choose(&config.transport, layer).to_string()).join(" ")
        };
        assert_eq!(chosen("auto"), "verbs libfabric:cxi libfabric:efa");
        assert_eq!(chosen("verbs"), "verbs verbs verbs");
        assert_eq!(chosen("libfabric"), "libfabric:verbs libfabric:cxi libfabric:efa");
        assert_eq!(chosen("libfabric:tcp"), "libfabric:tcp libfabric:tcp libfabric:tcp");
    }

    #[test]
    fn a_workers_environment_suits_its_provider_whatever_the_jobs_was() {
        let setting = |provider: &str, name| {
            let transport = Transport::Libfabric(provider.into());
            let found = transport.environment(true).into_iter().find(|&(variable, _)| variable == name);
            found.map(|(_, value)| value.unwrap_or("unset").to_owned())
        };
        assert_eq!(setting("efa", "FI_MR_CACHE_MAX_COUNT").unwrap(), "0");
        // With no cache, cxi pins for every transfer, and from 2.5 on may open no domain.
        assert_eq!(setting("cxi", "FI_MR_CACHE_MAX_COUNT"), None);
        for name in ["FI_HMEM", "FI_HMEM_DISABLE_P2P", "FI_EFA_USE_DEVICE_RDMA"] {
            assert_eq!(setting("efa", name).unwrap(), "unset");
        }
    }
}
