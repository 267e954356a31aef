//! The plugin's arguments in plugstack.conf.

use std::path::PathBuf;

use crate::suggest;

#[derive(Debug, PartialEq)]
pub struct Site {
    pub program: PathBuf,
    pub config: Option<PathBuf>,
}

impl Site {
    pub fn from_arguments(arguments: &[String]) -> Result<Self, String> {
        let mut site = Self { program: "/usr/bin/fabric-check".into(), config: None };
        for argument in arguments {
            match argument.split_once('=').unwrap_or((argument, "")) {
                ("program", path) if path.starts_with('/') => site.program = path.into(),
                ("config", path) if path.starts_with('/') => site.config = Some(path.into()),
                (key @ ("program" | "config"), _) => {
                    return Err(format!("plugstack.conf: {key}= needs a path from /"));
                }
                (key, _) => {
                    return Err(format!(
                        "plugstack.conf: {}",
                        suggest::unknown("argument", key, &["program", "config"])
                    ));
                }
            }
        }
        Ok(site)
    }
}
