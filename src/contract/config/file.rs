//! Reading the configuration, with errors that say where and what to do.

use std::fmt::Display;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::top_level::{Config, RoleError};
use crate::suggest::UnknownName;
use crate::timed::read_regular_file;

pub const DEFAULT_PATH: &str = "/etc/slurm/fabric-check.toml";

/// The most characters of a wrong line that an error repeats.
const MAX_EXCERPT: usize = 60;

/// The message is always one line, so that it fits in srun's output and in a log.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot be read: {0}; it must be a file that every user can read")]
    Unreadable(io::Error),
    #[error("{0}")]
    NotApproved(String),
    #[error("line {line} is not UTF-8 text; save it as UTF-8")]
    NotUtf8 { line: usize },
    #[error("line {line} ({excerpt}): {mistake}")]
    OnLine { line: usize, excerpt: String, mistake: Mistake },
    #[error(transparent)]
    Unlocated(Mistake),
    #[error(transparent)]
    Roles(RoleError),
}

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error(transparent)]
    Misspelt(UnknownName),
    #[error("{0}")]
    Other(String),
}

/// The default file may be absent, but one that was named must exist.
pub fn load(named: Option<&Path>) -> Result<Config, ConfigError> {
    load_if(named, |_| io::Result::Ok(()))
}

/// `approve` gets the metadata of the open file, so replacing the file meanwhile cannot deceive it.
pub fn load_if<E: Display>(
    named: Option<&Path>,
    approve: impl FnOnce(&Metadata) -> Result<(), E>,
) -> Result<Config, ConfigError> {
    let path = named.unwrap_or(Path::new(DEFAULT_PATH));
    let loaded = match read_regular_file(path) {
        Ok((metadata, bytes)) => match approve(&metadata) {
            Ok(()) => parse(&bytes),
            Err(error) => Err(Problem::NotApproved(format!("{error:#}"))),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => Ok(Config::default()),
        Err(error) => Err(Problem::Unreadable(error)),
    };
    loaded.map_err(|problem| ConfigError { path: path.into(), problem })
}

fn parse(bytes: &[u8]) -> Result<Config, Problem> {
    let text = str::from_utf8(bytes)
        .map_err(|error| Problem::NotUtf8 { line: line_at(bytes, error.valid_up_to()) })?;
    let config: Config = toml::from_str(text).map_err(|error| locate(&error, text))?;
    config.check_roles().map_err(Problem::Roles)?;
    Ok(config)
}

/// The number, from 1, of the line that holds the byte at `offset`.
fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

fn locate(error: &toml::de::Error, text: &str) -> Problem {
    let message = error.message().replace(char::is_control, " ");
    let mistake = misspelt_name(&message).map_or(Mistake::Other(message), Mistake::Misspelt);
    let Some(span) = error.span() else { return Problem::Unlocated(mistake) };
    let line = line_at(text.as_bytes(), span.start);
    let excerpt: String =
        text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(MAX_EXCERPT).collect();
    Problem::OnLine { line, excerpt: excerpt.replace(char::is_control, " "), mistake }
}

/// Serde gives the valid names only in its message, where each follows the unknown one in backticks.
fn misspelt_name(message: &str) -> Option<UnknownName> {
    let mut pieces = message.split('`');
    let kind = match pieces.next()? {
        "unknown field " => "key",
        "unknown variant " => "word",
        _ => return None,
    };
    let quoted: Vec<_> = pieces.step_by(2).collect();
    let (typed, valid) = quoted.split_first()?;
    Some(UnknownName::new(kind, typed, valid))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SHIPPED: &str = include_str!("../../../slurm/fabric-check.toml");

    fn error(text: &str) -> String {
        parse(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn the_shipped_file_shows_the_real_defaults() {
        assert_eq!(parse(SHIPPED.as_bytes()).unwrap(), Config::default());

        // `#key = value` is a default; `# key = value` is an example.
        let uncomment =
            |line: &'static str| line.strip_prefix('#').filter(|rest| rest.starts_with(char::is_alphabetic));
        let lines: Vec<_> = SHIPPED.lines().map(|line| uncomment(line).unwrap_or(line)).collect();
        assert!(lines.contains(&"timeout = \"30s\""));
        assert_eq!(parse(lines.join("\n").as_bytes()).unwrap(), Config::default());
    }

    /// The keys that the table under `header` takes.
    fn keys_of(header: &str) -> Vec<String> {
        match parse(format!("{header}\nno_such_key = 1").as_bytes()) {
            Err(Problem::OnLine { mistake: Mistake::Misspelt(unknown), .. }) => unknown.valid,
            other => panic!("{header}: {other:?}"),
        }
    }

    #[test]
    fn the_shipped_file_describes_every_key() {
        let lines: Vec<_> = SHIPPED.lines().map(|line| line.trim_start_matches(['#', ' '])).collect();
        let has_key =
            |lines: &[&str], key: &str| lines.iter().any(|line| line.starts_with(&format!("{key} = ")));
        for name in keys_of("") {
            let Some(start) =
                lines.iter().position(|line| line.starts_with('[') && line.trim_matches(['[', ']']) == name)
            else {
                assert!(has_key(&lines, &name), "{name}");
                continue;
            };
            let table: Vec<_> =
                lines[start + 1..].iter().copied().take_while(|line| !line.starts_with('[')).collect();
            for key in keys_of(lines[start]) {
                // A group shows the sections that it overrides by dotted keys.
                let is_dotted =
                    table.iter().any(|line| name == "group" && line.starts_with(&format!("{key}.")));
                assert!(has_key(&table, &key) || is_dotted, "{name}.{key}");
            }
        }
    }

    #[test]
    fn an_unknown_key_gets_its_line_and_its_nearest() {
        assert_eq!(
            error("[drain]\nmax_per_stp = 1\n"),
            "line 2 (max_per_stp = 1): unknown key `max_per_stp`; did you mean `max_per_step`? \
             (valid: action, max_per_step, max_per_cluster, max_share, one_fabric, slow)"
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
            ("timeout = 30000", "with its unit, in quotes, from \"2s\" to \"10m\""),
            ("traffic.sample = 2", "with its unit"),
            ("speed.max_latency = 2", "with its unit"),
            ("drain.slow = 'maybe'", "give true or false"),
            ("rails.at_least = 1.5", "a whole number"),
            ("timeout = \"1ms\"", "from \"2s\""),
            ("[traffic]\nservice_level = 16", "from 0 to 15"),
            ("[traffic]\nqueue_pairs = 0", "from 1 to 16"),
            ("[rails]\nignore = [\"mlx5_*\"]", "is not a port"),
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
            ("findings.silence = true", "give a list of codes"),
            ("[[firmware]]\npci = \"Broadcom\"\nat_least = \"1\"", "give a PCI vendor"),
            ("[[firmware]]\npci = \"14e4\"\nat_least = 235.2", "a version in quotes"),
            ("group = \"n1\"", "in double brackets"),
            ("[[group]]\nnodes = [1]", "a host list in quotes"),
            ("[[group]]\ngpu.scheduled = false", "`nodes`"),
            ("[[group]]\nnodes = \"n[1-\"", "is not a host list"),
            ("[[group]]\nnodes = \"n1\"\nspeed.sample = \"1h\"", "line 3"),
            ("[[group]]\nnodes = \"n1\"\nrails.ignor = []", "did you mean `ignore`?"),
            ("version = \"one\"", "give the number 1"),
            ("version =\u{a0}1", "line 1 (version ="),
            ("timeout = \u{201c}5s\u{201d}", "line 1 (timeout ="),
            ("version = 2", "reads version 1, not 2"),
        ] {
            assert!(error(text).contains(remedy), "{text}: {}", error(text));
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let clean = "timeout = \"1m 30s\"\n# A comment.\n[rails]\nignore = [\n\"mlx5_0\",\n]\n";
        let config = parse(on_windows(clean).as_bytes()).unwrap();
        assert_eq!(config.timeout, Duration::from_secs(90));
        assert_eq!(config, parse(clean.as_bytes()).unwrap());
        assert_eq!(parse(on_windows(SHIPPED).as_bytes()).unwrap(), Config::default());

        let wrong = "[drain]\nslow = true\nmax_per_stp = 1\n";
        assert_eq!(error(&on_windows(wrong)), error(wrong));
    }

    #[test]
    fn any_other_stray_bytes_are_an_error_on_one_line_that_gives_their_line() {
        for (bytes, start) in [
            (&b"\xff\xfet\0"[..], "line 1 is not UTF-8 text; save it as UTF-8"),
            (b"#\n# M\xfcnchen", "line 2 is not UTF-8"),
            (b"#\n#\rtimeout = '90s'\r", "line 2 ("),
            (b"#\n\nversion = 1\0", "line 3 ("),
            ("#\nversion\u{a0}= 1".as_bytes(), "line 2 ("),
            ("#\n\u{feff}version = 1".as_bytes(), "line 2 ("),
        ] {
            let message = parse(bytes).unwrap_err().to_string();
            assert!(message.starts_with(start) && !message.contains(char::is_control), "{message:?}");
        }
    }

    #[test]
    fn a_rate_may_be_spelt_as_any_tool_does_but_not_in_bytes() {
        let rate = |text| {
            parse(format!("rails.min_rate = '{text}'").as_bytes()).ok().map(|config| config.rails.min_rate)
        };
        for text in [
            "400 Gb/sec",
            "400 Gb/sec (4X NDR)",
            "400Gbit/s",
            "400 GBIT/S",
            "400 gbps",
            "0.4 Tb/s",
            "400G",
            "400 Gb",
            "400GbE",
            "400 Gbits/sec",
        ] {
            assert_eq!(rate(text), Some(Some(400.0)), "{text}");
        }
        assert!(["50 GB/s", "50 GBps", "50GB", "400"].map(rate).iter().all(Option::is_none));
    }

    #[test]
    fn a_value_may_be_spelt_in_any_way_that_has_one_meaning() {
        let spellings: [(&[&str], &str, &[&str]); 12] = [
            (
                &[
                    "timeout",
                    "rails.link_wait",
                    "steps.reuse_for",
                    "traffic.give_up_after",
                    "doctor.patience",
                ],
                "'20s'",
                &["20", "20.0", "'20'", "'0:20'", "'00:00:20'"],
            ),
            (&["timeout"], "'90s'", &["'1:30'", "'00:01:30'"]),
            (&["rails.min_rate", "speed.min_bandwidth"], "'400 Gb/s'", &["'400G'", "'400 g'", "'0.4T'"]),
            (&["speed.max_latency"], "'9us'", &["'9 usec'", "'9\u{b5}s'", "'9\u{3bc}s'"]),
            (
                &["rails.expect", "rails.ignore", "rails.management", "rails.storage", "steps.partitions"],
                "['a', 'b']",
                &["'a,b'", "'a b'", "['a, b']"],
            ),
            (&["rails.pairs.a"], "['19:00.0', '3b:00.0']", &["'19:00.0, 3b:00.0'"]),
            (&["findings.silence"], "['firmware-old']", &["'firmware-old'"]),
            (&["steps.default"], "'quick,warn'", &["['quick', 'warn']"]),
            (&["rails.at_least", "traffic.partition", "drain.max_per_step"], "8", &["'8'", "8.0", "'0x8'"]),
            (&["drain.slow", "drain.one_fabric"], "true", &["'true'", "'Yes'", "'on'", "1"]),
            (&["gpu.scheduled", "steps.allow_off"], "false", &["'False'", "'no'", "'off'", "0"]),
            (&["speed.fraction", "drain.max_share"], "0.95", &["'0.95'", "'95%'", "'95 %'"]),
        ];
        for (keys, clean, others) in spellings {
            for key in keys {
                let is_for_groups =
                    ["rails.", "gpu.", "speed."].iter().any(|section| key.starts_with(section));
                let in_group =
                    (is_for_groups && *key != "rails.link_wait").then_some("[[group]]\nnodes = 'n1'\n");
                for start in [""].into_iter().chain(in_group) {
                    let read = |value| parse(format!("{start}{key} = {value}").as_bytes()).unwrap();
                    assert_ne!(read(clean), Config::default());
                    assert!(others.iter().all(|other| read(other) == read(clean)), "{start}{key}");
                }
            }
        }
        assert_eq!(
            parse(b"version = '1'\n[group]\nnodes = ['n01', 'x[1,3]']\n[firmware]\npci = '14e4'\nseries = 2\nat_least = 2")
                .unwrap(),
            parse(b"[[group]]\nnodes = 'n01,x[1,3]'\n[[firmware]]\npci = '14e4'\nseries = '2'\nat_least = '2'").unwrap()
        );
    }

    #[test]
    fn words_and_times_may_have_any_case() {
        let clean = "timeout = '1m'\nexchange = 'pmi2'\nfence = 'tree'\ntransport = 'verbs'\nsteps.default = 'quick,warn'\n\
                     gpu.direct = 'none'\ndrain.action = 'report'\ndoctor.action = 'off'\nspeed.max_latency = '9us'\n\
                     group = [{ nodes = '1', gpu.direct = 'expected' }]";
        let upper_case = clean
            .split('\'')
            .enumerate()
            .map(|(index, piece)| if index % 2 == 1 { piece.to_uppercase() } else { piece.into() });
        assert_eq!(
            parse(upper_case.collect::<Vec<_>>().join("'").as_bytes()).unwrap(),
            parse(clean.as_bytes()).unwrap()
        );
        assert!(error("drain.action = true").contains("give a word, in quotes"));
    }

    #[test]
    fn a_partition_in_quotes_must_show_that_it_is_hexadecimal() {
        assert!(error("traffic.partition = '8001'").contains("with 0x in front"));
        assert!(error("traffic.partition = 0x10000").contains("give a whole number"));
        assert_eq!(parse(b"traffic.partition = '0X8001'").unwrap().traffic.partition, Some(0x8001));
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

    #[test]
    fn a_time_or_a_number_too_large_for_its_type_is_an_error_for_every_key() {
        let extremes = [
            "\"18446744073709551615s 1000000000ns\"",
            "\"18446744073709551615.5s 500ms\"",
            "\"584542046090y 19767615s 1000ms\"",
            "\"1e308s\"",
            "\"1e308 Tb/s\"",
            "9223372036854775807",
            "-9223372036854775808",
            "1e308",
            "nan",
        ];
        let mut section = "";
        let mut keys = 0;
        for line in SHIPPED.lines().map(|line| line.trim_start_matches(['#', ' '])) {
            if line.starts_with('[') {
                section = line;
            }
            let Some((key, value)) = line.split_once(" = ") else { continue };
            let is_quantity = value.trim_start_matches('"').starts_with(|first: char| first.is_ascii_digit());
            if is_quantity && parse(format!("{section}\n{line}").as_bytes()).is_ok() {
                keys += 1;
                for extreme in extremes {
                    assert!(error(&format!("{section}\n{key} = {extreme}")).starts_with("line 2"));
                }
            }
        }
        assert!(keys >= 15, "{keys}");
    }

    #[test]
    fn a_time_may_have_several_parts() {
        for text in ["1m30s", "1 min 30 s", "1.5m", " 1m 29s 1000000000ns "] {
            let config = parse(format!("timeout = \"{text}\"").as_bytes()).unwrap();
            assert_eq!(config.timeout, Duration::from_secs(90), "{text}");
        }
    }
}
