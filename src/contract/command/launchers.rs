//! The tools that set something up, and then run the rest of their command line.

use super::launch::{Launch, VariableChange};
use super::options::{GivenOption, Syntax};
use super::shell;

struct Launcher {
    name: &'static str,
    /// Options with which the tool runs no command, such as `--pid`, are left out.
    syntax: Syntax,
    /// How many words stand between the options and the command.
    operands: usize,
}

const fn launcher(
    name: &'static str,
    without_value: &'static str,
    with_value: &'static str,
    operands: usize,
) -> Launcher {
    Launcher { name, syntax: Syntax { without_value, with_value }, operands }
}

const LAUNCHERS: [Launcher; 14] = [
    launcher("choom", "", "-n|--adjust", 0),
    launcher(
        "chrt",
        "-b|--batch -d|--deadline -f|--fifo -i|--idle -o|--other -r|--rr -R|--reset-on-fork -v|--verbose",
        "-T|--sched-runtime -P|--sched-period -D|--sched-deadline",
        1,
    ),
    launcher(
        "env",
        "-i|--ignore-environment -v|--debug --block-signal --default-signal --ignore-signal --list-signal-handling",
        "-u|--unset -C|--chdir -S|--split-string -a|--argv0",
        0,
    ),
    launcher(
        "flock",
        "-s|--shared -x|-e|--exclusive -u|--unlock -n|--nb|--nonblocking -o|--close -F|--no-fork --verbose",
        "-w|--wait|--timeout -E|--conflict-exit-code",
        1,
    ),
    launcher("ionice", "-t|--ignore", "-c|--class -n|--classdata", 0),
    // `nice -10` is the old form of `nice -n 10`.
    launcher("nice", "-0|-1|-2|-3|-4|-5|-6|-7|-8|-9", "-n|--adjustment", 0),
    launcher("nohup", "", "", 0),
    launcher(
        "numactl",
        "-a|--all -b|--balancing -l|--localalloc",
        "-i|--interleave -w|--weighted-interleave -p|--preferred -P|--preferred-many -m|--membind \
         -N|--cpunodebind -c|--cpubind -C|--physcpubind",
        0,
    ),
    launcher(
        "prlimit",
        "--as --core --cpu --data --fsize --locks --memlock --msgqueue --nice --nofile --nproc --rss --rtprio \
         --rttime --sigpending --stack --verbose",
        "",
        0,
    ),
    launcher("setsid", "-c|--ctty -f|--fork -w|--wait", "", 0),
    launcher("stdbuf", "", "-i|--input -o|--output -e|--error", 0),
    launcher("taskset", "-a|--all-tasks -c|--cpu-list", "", 1),
    launcher("time", "-a|--append -p|--portability -q|--quiet -v|--verbose", "-f|--format -o|--output", 0),
    launcher(
        "timeout",
        "-f|--foreground -p|--preserve-status -v|--verbose",
        "-k|--kill-after -s|--signal",
        1,
    ),
];

pub(super) fn is_known(name: &str) -> bool {
    LAUNCHERS.iter().any(|launcher| launcher.name == name)
}

pub(super) fn read(name: &str, arguments: &[String]) -> Option<Launch> {
    let launcher = LAUNCHERS.iter().find(|launcher| launcher.name == name)?;
    let (options, rest) = launcher.syntax.read(arguments)?;
    // A policy that has no priorities needs none.
    let lacks_priority = name == "chrt" && rest.first()?.parse::<u32>().is_err();
    let command = rest.get(if lacks_priority { 0 } else { launcher.operands }..)?;
    let launch = match (name, command) {
        ("env", _) => of_env(options, command)?,
        ("flock", [option, line]) if option == "-c" || option == "--command" => shell::read_line(name, line)?,
        _ => {
            let changes_memlock = options.iter().any(|option| option.name == "--memlock");
            Launch {
                doubt: changes_memlock.then(|| format!("{name} --memlock")),
                ..Launch::of_plain_command(command)
            }
        }
    };
    // An option in this place belongs to a form of the tool that is not known.
    launch.command.first().is_some_and(|program| !program.starts_with('-')).then_some(launch)
}

fn of_env(options: Vec<GivenOption>, mut operands: &[String]) -> Option<Launch> {
    let mut launch = Launch::default();
    let mut options = options.into_iter();
    while let Some(GivenOption { name, value }) = options.next() {
        match name {
            "--ignore-environment" => launch.changes.push(VariableChange::Clear),
            "--unset" => launch.changes.push(VariableChange::Unset(value?)),
            "--chdir" => launch.folder = value,
            "--split-string" => {
                // env expands variables and escapes in this text by rules of its own.
                let text = value.filter(|text| !text.contains(['$', '\\']) && options.len() == 0)?;
                let words = [vec!["env".into()], shlex::split(&text)?, operands.into()].concat();
                return Some(Launch { command: words, ..launch });
            }
            _ => {}
        }
    }
    if operands.first().is_some_and(|word| word == "-") {
        launch.changes.push(VariableChange::Clear);
        operands = &operands[1..];
    }
    while let Some((name, value)) = operands.first().and_then(|word| word.split_once('=')) {
        launch.changes.push(VariableChange::Set(name.into(), value.into()));
        operands = &operands[1..];
    }
    Some(Launch { command: operands.into(), ..launch })
}
