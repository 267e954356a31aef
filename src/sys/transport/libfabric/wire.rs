//! One end of a link over a shared endpoint.

use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::{LibfabricAddress, PortAddress};
use fabric_check_core::transport::completions::CompletionTracker;

use super::end_state::Partner;
use super::errors::miss;
use super::hub::SharedHub;
use super::poller::{LONGEST_NAP, Starter};
use crate::sys::transport::{MemoryError, RdmaConnection, Transfer, other_transport, overdue, pause};

pub(super) struct DatagramWire {
    hub: SharedHub,
    station: usize,
    own: LibfabricAddress,
    /// Most providers try for minutes or for ever, so this much silence stands for their giving up.
    patience: Duration,
    ledger: CompletionTracker,
    progress: Starter,
}

impl DatagramWire {
    pub fn new(
        hub: SharedHub,
        station: usize,
        own: LibfabricAddress,
        patience: Duration,
        progress: Starter,
    ) -> Self {
        Self { hub, station, own, patience, ledger: CompletionTracker::new(1), progress }
    }
}

impl RdmaConnection for DatagramWire {
    fn handles(&self, seed: u64) -> ConnectionInfo {
        let hub = self.hub.lock();
        let station = &hub.stations[self.station];
        let buffer = if hub.terms.virtual_addresses { station.buffer.address() } else { 0 };
        ConnectionInfo { queue_pairs: Vec::new(), buffer, key: station.key(), seed }
    }

    fn connect(&mut self, _: u64, contact: &PortAddress, peer: &ConnectionInfo) -> Result<(), TestError> {
        let far = match contact {
            PortAddress::LibfabricAddress(far) if far.can_talk_to(&self.own) => far,
            _ => return Err(other_transport()),
        };
        let mut hub = self.hub.lock();
        let number =
            hub.learn(&far.name).map_err(|error| miss(&hub.terms.transport, error, Fault::NoRoute))?;
        hub.stations[self.station].partner = Some(Partner { number, buffer: peer.buffer, key: peer.key });
        hub.poll();
        self.progress.press();
        Ok(())
    }

    fn queues(&self) -> usize {
        1
    }

    fn ledger(&self) -> &CompletionTracker {
        &self.ledger
    }

    fn post(
        &mut self,
        _: usize,
        count: u32,
        transfer: Transfer,
        _: &ConnectionInfo,
    ) -> Result<(), TestError> {
        let mut hub = self.hub.lock();
        hub.stations[self.station].ask(count, transfer);
        hub.submit(self.station);
        self.ledger.post(0, count);
        Ok(())
    }

    fn complete(&mut self, deadline: Instant, silence: Fault) -> Result<usize, TestError> {
        let (start, mut lapses) = (Instant::now(), self.hub.lock().lapses());
        let mut attentive_since = start;
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let (now, mut hub) = (Instant::now(), self.hub.lock());
            hub.poll();
            let station = &mut hub.stations[self.station];
            let (delivered, error) = (std::mem::take(&mut station.delivered), station.first_error);
            self.ledger.complete_oldest(0, delivered, true);
            if hub.lapses() != std::mem::replace(&mut lapses, hub.lapses()) {
                attentive_since = Instant::now();
            }
            match (error, hub.breakdown) {
                (_, Some(error)) => return Err(error.into()),
                (Some(error), _) => return Err(miss(&hub.terms.transport, error, silence)),
                _ if delivered > 0 => return Ok(0),
                _ if now > attentive_since + self.patience => return Err(TestError::Failed(silence)),
                _ if now > deadline => return Err(overdue()),
                _ => drop(hub),
            }
            pause(now - start, LONGEST_NAP);
        }
    }

    /// What the provider has taken, it keeps until the endpoint is closed.
    fn abandon(&mut self) {
        let mut hub = self.hub.lock();
        let station = &mut hub.stations[self.station];
        station.withdraw();
        self.ledger.complete_oldest(0, std::mem::take(&mut station.delivered), true);
        self.ledger.complete_oldest(0, std::mem::take(&mut station.failed), false);
    }

    fn listening(&self) -> bool {
        let mut hub = self.hub.lock();
        hub.poll();
        hub.lapses() == 0 && hub.breakdown.is_none() && !hub.stations[self.station].is_deaf
    }

    fn tend(&mut self) {
        self.hub.lock().poll();
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.hub.lock().stations[self.station].buffer.store(offset, bytes)
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.hub.lock().stations[self.station].buffer.load(offset, bytes)
    }
}
