//! How often a check may wait for links.

use std::collections::BTreeSet;

use crate::model::port_ref::PortRef;

/// A second link may drop during the wait for the first.
const MAX_WAITS: usize = 2;

/// The waits that a check has had. It waits for each link only once.
#[derive(Clone, Debug, Default)]
pub struct LinkWaits {
    pub count: usize,
    pub links: BTreeSet<PortRef>,
}

impl LinkWaits {
    pub fn allow(&self, links: &[PortRef]) -> bool {
        self.count < MAX_WAITS && links.iter().any(|link| !self.links.contains(link))
    }

    pub fn add(&mut self, links: &[PortRef]) {
        self.count += 1;
        self.links.extend(links);
    }
}
