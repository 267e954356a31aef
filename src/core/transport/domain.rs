//! Which of a libfabric provider's domains drives a given port.

use std::net::IpAddr;

/// The domain name and the source address of one result of `fi_getinfo`.
pub struct DomainOffer {
    pub domain: String,
    pub address: Option<IpAddr>,
}

/// A port for which a domain is sought.
pub struct DomainQuery<'a> {
    pub device: &'a str,
    pub interfaces: &'a [String],
    /// The IP addresses of the port's interfaces.
    pub addresses: &'a [IpAddr],
    /// The device has another port, so only an address tells the two ports' offers apart.
    pub shares_device: bool,
}

impl DomainQuery<'_> {
    /// Returns the index of the best offer for the port. One with the port's own address comes first, then a
    /// routable address, then IPv4, and then the provider's own order.
    pub fn choose(&self, offers: &[DomainOffer]) -> Option<usize> {
        let rank = |offer: &DomainOffer| {
            let is_routable = offer.address.is_some_and(|address| !is_link_local(address));
            let is_ipv4 = offer.address.is_some_and(|address| address.is_ipv4());
            (!self.has_address_of(offer), !is_routable, !is_ipv4)
        };
        let matching = offers.iter().enumerate().filter(|(_, offer)| self.is_driven_by(offer));
        matching.min_by_key(|(_, offer)| rank(offer)).map(|(index, _)| index)
    }

    /// Providers name a domain after the device (cxi, verbs), that with `-rdm` (efa), or the interface (tcp).
    fn is_driven_by(&self, offer: &DomainOffer) -> bool {
        let names_device = offer.domain.strip_suffix("-rdm").unwrap_or(&offer.domain) == self.device;
        self.interfaces.contains(&offer.domain)
            || names_device && (self.has_address_of(offer) || !self.shares_device)
    }

    fn has_address_of(&self, offer: &DomainOffer) -> bool {
        offer.address.is_some_and(|address| self.addresses.contains(&address))
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain_of(device: &str, shares_device: bool, offers: &str) -> Option<usize> {
        let parse_offer = |offer: &str| {
            let (domain, address) = offer.split_once('=').unwrap_or((offer, ""));
            DomainOffer { domain: domain.into(), address: address.parse().ok() }
        };
        let addresses = ["10.0.0.1", "fe80::1"].map(|address| address.parse().unwrap());
        let query =
            DomainQuery { device, interfaces: &["eth1".into()], addresses: &addresses, shares_device };
        query.choose(&offers.split(' ').map(parse_offer).collect::<Vec<_>>())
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
