//! Reading the configuration, with errors that say where and what to do.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::config::Config;
use super::suggest;

pub const DEFAULT_PATH: &str = "/etc/slurm/fabric-check.toml";

/// Always one line, so that it fits in srun's output and in a log.
#[derive(Debug)]
pub struct ConfigError {
    path: PathBuf,
    problem: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.path.display(), self.problem)
    }
}

impl std::error::Error for ConfigError {}

/// The default file may be absent; one that was named must exist.
pub fn load(named: Option<&Path>) -> Result<Config, ConfigError> {
    let path = named.unwrap_or(Path::new(DEFAULT_PATH));
    match read_regular_file(path) {
        Ok(bytes) => parse(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => Ok(Config::default()),
        Err(error) => Err(format!("cannot be read: {error}; it must be a file that every user can read")),
    }
    .map_err(|problem| ConfigError { path: path.into(), problem })
}

/// Opening a pipe or a device could block srun for ever.
fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    if fs::metadata(path)?.is_file() { fs::read(path) } else { Err(io::Error::other("not a regular file")) }
}

fn parse(bytes: &[u8]) -> Result<Config, String> {
    let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8 text; save it as UTF-8".to_owned())?;
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let problem = reword(error.message());
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else { return problem };
        let index = before.matches('\n').count();
        let line: String = text.lines().nth(index).unwrap_or_default().trim().chars().take(60).collect();
        format!("line {} ({line}): {problem}", index + 1).replace(char::is_control, " ")
    })
}

/// Serde quotes the unknown name and then the valid ones, each in backticks.
fn reword(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, valid)) if message.starts_with("unknown field") => suggest::unknown("key", key, valid),
        Some((word, valid)) if message.starts_with("unknown variant") => {
            suggest::unknown("word", word, valid)
        }
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn error(text: &str) -> String {
        parse(text.as_bytes()).unwrap_err()
    }

    #[test]
    fn the_shipped_file_shows_the_real_defaults() {
        let shipped = include_str!("../../slurm/fabric-check.toml");
        assert_eq!(parse(shipped.as_bytes()).unwrap(), Config::default());

        // `#key = value` is a default; `# key = value` is an example.
        let uncomment =
            |line: &'static str| line.strip_prefix('#').filter(|rest| rest.starts_with(char::is_alphabetic));
        let lines: Vec<_> = shipped.lines().map(|line| uncomment(line).unwrap_or(line)).collect();
        assert!(lines.contains(&"timeout = \"30s\""));
        assert_eq!(parse(lines.join("\n").as_bytes()).unwrap(), Config::default());
    }

    #[test]
    fn an_unknown_key_gets_its_line_and_its_nearest() {
        assert_eq!(
            error("[drain]\nmax_per_stp = 1\n"),
            "line 2 (max_per_stp = 1): unknown key `max_per_stp`; did you mean `max_per_step`? \
             (valid: action, max_per_step, max_per_cluster, one_fabric)"
        );
        assert!(error("[trafic]\n").contains("did you mean `traffic`?"));
    }

    #[test]
    fn an_unknown_word_gets_its_nearest() {
        assert!(error("[drain]\naction = \"anotate\"").contains("`anotate`; did you mean `annotate`?"));
        assert!(error("[steps]\ndefault = \"quik\"").contains("`quik`; did you mean `quick`?"));
    }

    #[test]
    fn a_bad_value_gets_its_remedy() {
        for (text, remedy) in [
            ("timeout = 30", "with its unit, in quotes, from \"2s\" to \"10m\""),
            ("timeout = \"1ms\"", "from \"2s\""),
            ("[traffic]\nservice_level = 16", "from 0 to 15"),
            ("[traffic]\nqueue_pairs = 0", "from 1 to 16"),
            ("[rails]\nignore = [\"mlx5_0,mlx5_1\"]", "is not a port"),
            ("[rails]\nignore = [\"mlx5_0:0\"]", "is not a port"),
            ("[warden]\nscontrol = \"scontrol\"", "starts with /"),
            ("[steps]\ndefault = \"quick,strict\"", "leave `strict` to users"),
            ("version = 2", "reads version 1, not 2"),
        ] {
            assert!(error(text).contains(remedy), "{text}: {}", error(text));
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config = parse(b"\xef\xbb\xbftimeout = \"1m 30s\"\r\n").unwrap();
        assert_eq!(config.timeout, Duration::from_secs(90));
        assert!(parse(b"\xff\xfet\0").unwrap_err().contains("save it as UTF-8"));
    }

    #[test]
    fn port_names_match_exactly() {
        let rails = parse(b"[rails]\nexpect = [\"mlx5_1\", \"mlx5_2:2\"]").unwrap().rails;
        assert!(rails.expects("mlx5_1", 1) && rails.expects("mlx5_2", 2));
        assert!(!rails.expects("mlx5_10", 1) && !rails.expects("mlx5_2", 1));
    }
}
