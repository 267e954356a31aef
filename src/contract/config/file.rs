//! Reading the configuration, with errors that say where and what to do.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Config;
use crate::suggest;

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
    load_if(named, |_| Ok(()))
}

/// `approve` sees the very file that was read, whatever has become of its name.
pub fn load_if(
    named: Option<&Path>,
    approve: impl FnOnce(&Metadata) -> Result<(), String>,
) -> Result<Config, ConfigError> {
    let path = named.unwrap_or(Path::new(DEFAULT_PATH));
    match read_regular_file(path) {
        Ok((found, bytes)) => approve(&found).and_then(|()| parse(&bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => Ok(Config::default()),
        Err(error) => Err(format!("cannot be read: {error}; it must be a file that every user can read")),
    }
    .map_err(|problem| ConfigError { path: path.into(), problem })
}

/// Opening a pipe or a device could block srun for ever.
fn read_regular_file(path: &Path) -> io::Result<(Metadata, Vec<u8>)> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.read_to_end(&mut bytes)?;
    Ok((file.metadata()?, bytes))
}

fn parse(bytes: &[u8]) -> Result<Config, String> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        format!("line {line} is not UTF-8 text; save it as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let config: Config = toml::from_str(&text).map_err(|error| {
        let problem = reword(error.message());
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else { return problem };
        let index = before.matches('\n').count();
        let line: String = text.lines().nth(index).unwrap_or_default().trim().chars().take(60).collect();
        let hint = look_alike(&line).unwrap_or_default();
        format!("line {} ({line}): {problem}{hint}", index + 1).replace(char::is_control, " ")
    })?;
    config.check_roles()?;
    Ok(config)
}

/// Text that was pasted from a page may have spaces, quotes or letters that only look like the plain ones.
fn look_alike(line: &str) -> Option<String> {
    let odd = line.split('#').next()?.chars().find(|it| !it.is_ascii())?;
    Some(format!("; the line has the character U+{:04X}, so type it again in plain ASCII", u32::from(odd)))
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
        let shipped = include_str!("../../../slurm/fabric-check.toml");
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
             (valid: action, max_per_step, max_per_cluster, one_fabric, slow)"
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
            ("[gpu]\ndirect = \"expect\"", "did you mean `expected`?"),
            ("[speed]\nfraction = 65", "from 0.05 to 0.95"),
            ("[speed]\nfraction = nan", "from 0.05 to 0.95"),
            ("[speed]\nmin_bandwidth = 300", "such as \"300 Gb/s\""),
            ("[speed]\nmin_bandwidth = \"40 GB/s\"", "a rate in bits"),
            ("[speed]\nmax_latency = \"-1us\"", "such as \"10us\""),
            ("[rails]\npairs = { mlx5_0 = \"gpu0\" }", "PCI address"),
            ("[rails]\npairs = { mlx5_0 = [] }", "PCI address"),
            ("[rails]\npairs = { a = \"19:00.0\", \"a:1\" = \"3b:00.0\" }", "twice in rails.pairs"),
            (
                "[rails]\nexpect = [\"a\"]\nignore = [\"a:2\"]",
                "`a` is under both rails.expect and rails.ignore",
            ),
            ("[rails]\npairs.a = \"19:00.0\"\nstorage = [\"a\"]", "both rails.pairs and rails.storage"),
            ("rails.ignore = [\"a\"]\n[[group]]\nnodes = \"n1\"\nrails.expect = [\"a\"]", "[[group]] 1: `a`"),
            ("findings.silence = [\"firmware-olde\"]", "did you mean `firmware-old`?"),
            ("findings.silence = [\"not-checked\"]", "cannot be silenced"),
            ("findings.silence = [\"payload-corrupt\"]", "cannot be silenced"),
            ("rails.names = { mlx5_0 = \"1a:00.0\" }", "give PCI addresses with their devices"),
            ("findings.silence = \"firmware-old\"", "give a list of codes"),
            ("[[firmware]]\npci = \"Broadcom\"\nat_least = \"1\"", "give a PCI vendor"),
            ("[[firmware]]\npci = \"14e4\"\nat_least = 235.2", "a version in quotes"),
            ("[group]\nnodes = \"n1\"", "[[group]]"),
            ("[[group]]\ngpu.scheduled = false", "`nodes`"),
            ("[[group]]\nnodes = \"n[1-\"", "is not a host list"),
            ("[[group]]\nnodes = \"n1\"\nspeed.sample = \"1h\"", "line 3"),
            ("[[group]]\nnodes = \"n1\"\nrails.ignor = []", "did you mean `ignore`?"),
            ("version = \"1\"", "without quotes"),
            ("version =\u{a0}1", "the character U+00A0"),
            ("timeout = \u{201c}5s\u{201d}", "the character U+201C"),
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
        assert!(parse(b"#\n# M\xfcnchen").unwrap_err().starts_with("line 2 is not UTF-8"));
        assert_eq!(parse(b"#\rtimeout = '90s'\r").unwrap(), config);
    }

    #[test]
    fn a_rate_may_be_spelt_as_any_tool_does_but_not_in_bytes() {
        let rate = |text| parse(format!("rails.min_rate = '{text}'").as_bytes()).map(|it| it.rails.min_rate);
        for text in ["400 Gb/sec", "400Gbit/s", "400 GBIT/S", "400 gbps", "0.4 Tb/s"] {
            assert_eq!(rate(text), Ok(Some(400.0)), "{text}");
        }
        assert!(["50 GB/s", "50 GBps", "400"].map(rate).iter().all(Result::is_err));
    }

    #[test]
    fn words_and_times_may_have_any_case() {
        let clean = "timeout = '1m'\nexchange = 'pmi2'\nfence = 'tree'\ntransport = 'verbs'\nsteps.default = 'quick,warn'\n\
                     gpu.direct = 'none'\ndrain.action = 'report'\ndoctor.action = 'off'\nspeed.max_latency = '9us'\n\
                     group = [{ nodes = '1', gpu.direct = 'expected' }]";
        let shouted = clean
            .split('\'')
            .enumerate()
            .map(|(at, it)| if at % 2 == 1 { it.to_uppercase() } else { it.into() });
        assert_eq!(
            parse(shouted.collect::<Vec<_>>().join("'").as_bytes()).unwrap(),
            parse(clean.as_bytes()).unwrap()
        );
        assert!(error("drain.action = true").contains("give a word, in quotes"));
    }

    #[test]
    fn port_names_match_exactly() {
        let rails = parse(b"[rails]\nexpect = [\"mlx5_1\", \"mlx5_2:2\"]").unwrap().rails;
        assert!(rails.expects("mlx5_1", 1) && rails.expects("mlx5_2", 2));
        assert!(!rails.expects("mlx5_10", 1) && !rails.expects("mlx5_2", 1));
    }

    #[test]
    fn floors_and_pairs_are_read_as_people_write_them() {
        let config = parse(
            br#"speed = { min_bandwidth = "80Mb/s", max_latency = "2.5 us", fraction = 0.95 }
                rails.pairs = { a = "3B:00.0", "b:2" = ["00000000:19:00.0", "10000:01:00.0"] }"#,
        )
        .unwrap();
        assert_eq!(config.speed.min_bandwidth, Some(0.08));
        assert_eq!(config.speed.max_latency, Some(Duration::from_nanos(2500)));
        assert_eq!(config.rails.gpus_of("a", 1), ["0000:3b:00.0"]);
        assert_eq!(config.rails.gpus_of("b", 2), ["0000:19:00.0", "10000:01:00.0"]);
        assert!(config.rails.gpus_of("b", 1).is_empty());
    }

    #[test]
    fn the_first_matching_group_overrides_key_by_key() {
        let config = parse(
            br#"rails = { expect = ["a"], ignore = ["b"] }
                speed = { fraction = 0.5, min_bandwidth = "300 Gb/s" }
                [[group]]
                nodes = "gpu[001-064],x1"
                rails.ignore = []
                speed.min_bandwidth = "90 Gb/s"
                [[group]]
                nodes = "x[1-2]"
                gpu.scheduled = false"#,
        )
        .unwrap();
        let facts = |name| {
            let Config { rails, gpu, speed, .. } = config.for_node(name);
            assert!(rails.expects("a", 1) && speed.fraction == 0.5);
            (rails.ignores("b", 1), speed.min_bandwidth, gpu.scheduled)
        };
        assert_eq!(facts("x1"), (false, Some(90.0), true));
        assert_eq!(facts("x2"), (true, Some(300.0), false));
        assert_eq!(facts("gpu065"), (true, Some(300.0), true));
    }
}
