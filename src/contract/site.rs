//! The plugin's arguments in plugstack.conf.

use std::path::PathBuf;

use crate::suggest::UnknownName;

/// Where the site has installed the program and its configuration.
#[derive(Debug, PartialEq)]
pub struct Site {
    pub program: PathBuf,
    pub config: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("plugstack.conf: {key}= needs a path that starts with /")]
    RelativePath { key: String },
    #[error("plugstack.conf: {0}")]
    Unknown(UnknownName),
}

impl Site {
    pub fn from_arguments(arguments: &[String]) -> Result<Self, ArgumentError> {
        let mut site = Self { program: "/usr/bin/fabric-check".into(), config: None };
        for argument in arguments {
            match argument.split_once('=').unwrap_or((argument, "")) {
                ("program", path) if path.starts_with('/') => site.program = path.into(),
                ("config", path) if path.starts_with('/') => site.config = Some(path.into()),
                (key @ ("program" | "config"), _) => {
                    return Err(ArgumentError::RelativePath { key: key.into() });
                }
                (key, _) => {
                    return Err(ArgumentError::Unknown(UnknownName::new(
                        "argument",
                        key,
                        &["program", "config"],
                    )));
                }
            }
        }
        Ok(site)
    }
}
