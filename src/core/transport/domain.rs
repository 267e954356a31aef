//! Which library drives a port, and what follows from that.

use std::net::IpAddr;

/// One of a provider's offers.
pub struct DomainOffer {
    pub domain: String,
    pub address: Option<IpAddr>,
}

/// A port for which a domain is sought.
pub struct DomainQuery<'a> {
    pub device: &'a str,
    pub interfaces: &'a [String],
    /// Those of its interfaces.
    pub addresses: &'a [IpAddr],
    /// Its device has another port, and so only an address tells their offers apart.
    pub shares_device: bool,
}

impl DomainQuery<'_> {
    /// Providers name a domain after the device (cxi, verbs), that with `-rdm` (efa), or the interface (tcp).
    pub fn choose(&self, candidates: &[DomainOffer]) -> Option<usize> {
        let rank = |(index, it): (usize, &DomainOffer)| {
            let is_of_device = it.domain.strip_suffix("-rdm").unwrap_or(&it.domain) == self.device;
            let is_on_port = it.address.is_some_and(|address| self.addresses.contains(&address));
            let fits =
                self.interfaces.contains(&it.domain) || is_of_device && (is_on_port || !self.shares_device);
            let reach = match it.address {
                Some(IpAddr::V4(address)) => (address.is_link_local(), false),
                Some(IpAddr::V6(address)) => (address.is_unicast_link_local(), true),
                None => (true, true),
            };
            fits.then_some((!is_on_port, reach, index))
        };
        candidates.iter().enumerate().filter_map(rank).min().map(|best| best.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain_of(device: &str, shares_device: bool, offers: &str) -> Option<usize> {
        let candidate = |offer: &str| {
            let (domain, address) = offer.split_once('=').unwrap_or((offer, ""));
            DomainOffer { domain: domain.into(), address: address.parse().ok() }
        };
        let addresses = ["10.0.0.1", "fe80::1"].map(|it| it.parse().unwrap());
        let wanted =
            DomainQuery { device, interfaces: &["eth1".into()], addresses: &addresses, shares_device };
        wanted.choose(&offers.split(' ').map(candidate).collect::<Vec<_>>())
    }

    #[test]
    fn a_port_gets_its_own_domain_or_none() {
        assert_eq!(domain_of("cxi1", false, "cxi0 cxi10 cxi1"), Some(2));
        assert_eq!(domain_of("rdmap0s6", false, "rdmap0s6-dgrm rdmap0s6-rdm"), Some(1));
        assert_eq!(domain_of("mlx5_0", false, "eth0=10.9.0.1 eth1=fe80::1 eth1=10.0.0.1"), Some(2));
        assert_eq!(domain_of("mlx4_0", true, "mlx4_0=10.0.1.1 mlx4_0=10.0.0.1"), Some(1));
        assert_eq!(domain_of("mlx4_0", true, "mlx4_0=10.0.1.1 mlx4_0"), None);
        assert_eq!(domain_of("mlx5_0", false, "shm lo=127.0.0.1"), None);
    }
}
