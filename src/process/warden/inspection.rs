//! The warden's own inspection of its node.

use std::path::Path;

use anyhow::{Result, anyhow};
use fabric_check_core::model::drain::{ConfirmedFault, DrainOutcome};
use fabric_check_core::model::environment::Environment;
use fabric_check_core::warden::confirm::inspection::fault_to_annotate;

use super::Warden;
use crate::sys::inspection as checkup;
use crate::sys::node::hardware;
use crate::sys::node::readings::InspectData;
use crate::sys::os::clock::time_left;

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
