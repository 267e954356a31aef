//! Which interface carries the node's own default route, among the default routes of all its routing tables.

/// Cumulus Linux, SONiC and ifupdown2 all give the management VRF this name.
const MANAGEMENT_VRF: &str = "mgmt";

#[derive(Clone, Debug, PartialEq)]
pub struct DefaultRoute {
    pub interface: String,
    pub table: Table,
    pub metric: u32,
    pub is_ipv6: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Table {
    Main,
    /// The text is the VRF's name.
    Vrf(String),
    /// A table that only routing rules lead to.
    Other(u32),
}

/// Rails often have default routes too: with higher metrics, or each in a table or a VRF of its own. So a table
/// counts only if it is the management VRF, the main table, the only VRF, or the only table, in that order.
pub fn management_interface(routes: &[DefaultRoute]) -> Option<&str> {
    let tiers: [fn(&Table) -> bool; 4] = [
        |table| matches!(table, Table::Vrf(name) if name.to_lowercase().contains(MANAGEMENT_VRF)),
        |table| *table == Table::Main,
        |table| matches!(table, Table::Vrf(_)),
        |_| true,
    ];
    // IPv6 counts only where IPv4 has no default route, since switches advertise IPv6 routes on rails too.
    let families = [false, true].into_iter();
    families.flat_map(|is_ipv6| tiers.map(|tier| (is_ipv6, tier))).find_map(|(is_ipv6, is_in_tier)| {
        let candidates =
            || routes.iter().filter(|route| route.is_ipv6 == is_ipv6 && is_in_tier(&route.table));
        let preferred = candidates().min_by_key(|route| route.metric)?;
        candidates().all(|route| route.table == preferred.table).then_some(preferred.interface.as_str())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each route is `INTERFACE:TABLE:METRIC`. The interface of an IPv6 route ends in `6`.
    fn chosen(routes: &str) -> String {
        let parse = |route: &str| {
            let [interface, table, metric] = route.split(':').collect::<Vec<_>>()[..] else { panic!() };
            let table = match table.parse() {
                Ok(number) => Table::Other(number),
                Err(_) if table == "main" => Table::Main,
                Err(_) => Table::Vrf(table.into()),
            };
            let is_ipv6 = interface.ends_with('6');
            DefaultRoute { interface: interface.into(), table, metric: metric.parse().unwrap(), is_ipv6 }
        };
        management_interface(&routes.split(' ').map(parse).collect::<Vec<_>>()).unwrap_or("-").into()
    }

    #[test]
    fn management_is_found_in_any_table_and_a_rails_own_table_is_not_taken_for_it() {
        for (routes, expected) in [
            ("a:main:200 front:main:100 b6:main:1", "front"),
            ("a:101:0 b:102:0 front:main:100", "front"),
            ("a:blue:0 front:main:100", "front"),
            ("front:admin:0", "front"),
            ("front:7:0", "front"),
            ("a:101:0 b:102:0 front:admin:0", "front"),
            ("a:main:0 b:red:0 front:vrf-mgmt:9", "front"),
            ("a6:main:1 front:admin:0", "front"),
            ("a:101:0 b:102:0 front6:main:1", "front6"),
            ("a:101:0 b:102:0", "-"),
            ("a:red:0 b:blue:0", "-"),
        ] {
            assert_eq!(chosen(routes), expected, "{routes}");
        }
    }
}
