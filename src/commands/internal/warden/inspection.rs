//! The warden's own inspection of its node.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::Warden;
use crate::adapters::node::condition::InspectData;
use crate::adapters::node::hardware;
use crate::adapters::os::clock::time_left;
use crate::commands::shared::checkup;
use crate::pure::checkup::fault_to_annotate;
use crate::pure::environment::Environment;
use crate::pure::warden::draining::{ConfirmedFault, DrainOutcome};

impl Warden {
    fn inspect(&self) -> Result<InspectData> {
        self.ensure_enabled()?;
        let (hardware, layout, _) =
            hardware::describe(Path::new("/"), &self.config, None, time_left(self.deadline))
                .map_err(|gap| anyhow!(gap.message))?;
        Ok(checkup::read(Path::new("/"), hardware, layout, &self.config, &Environment::default()))
    }

    /// Only one that is due, so that a user cannot hide a link's flaps.
    pub(super) fn renew_baseline(&self) -> Result<()> {
        let reading = self.inspect()?;
        if reading.readings.needs_new_baseline() {
            self.state.save_baseline(&reading.readings.now)
        } else {
            Ok(())
        }
    }

    pub(super) fn find_ailment(&self, rail: u8) -> Result<Result<ConfirmedFault, DrainOutcome>> {
        Ok(fault_to_annotate(&self.inspect()?.as_input().findings(), rail).ok_or(DrainOutcome::NotReproduced))
    }
}
