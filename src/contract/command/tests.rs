use std::process::Command;

use super::apptainer::Apptainer;
use super::*;

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

#[test]
fn launchers_are_stepped_through_to_the_application() {
    for line in [
        "numactl -N0 --membind 0 --physcpu=1 -l ./app -x",
        "taskset -c 0-3 /usr/bin/nice -10 ionice -c3 ./app -x",
        "setsid -fw prlimit --nofile=64:64 -- ./app -x",
        "flock -w 5 /tmp/lock timeout -k1 --signal INT 2h stdbuf -oL -e 0 ./app -x",
        "time -f %e chrt -b 0 nohup env - A=b ./app -x",
        "chrt -b ./app -x",
        "env -S '-u A B=c ./app -x'",
    ] {
        let launch = step_through(&words(line));
        assert_eq!((launch.command, launch.doubt), (words("./app -x"), None), "{line}");
    }
}

#[test]
fn what_cannot_be_read_for_sure_is_left_as_it_is() {
    for line in [
        "./time ./app",
        "env",
        "env A=b",
        "env -S '${PROGRAM} x'",
        "numactl --unknown 1 ./app",
        "numactl --cpu 1 ./app",
        "taskset -p 1 1234",
        "timeout 5",
        "sh job.sh",
        "bash -lc ./app",
        "bash -c 'cd run && ./app'",
        "bash -c 'source env.sh; ./app'",
        "bash -c './first & ./second'",
        "bash -c 'PATH=$HOME/bin app'",
        "bash -c '$PROGRAM'",
    ] {
        assert_eq!(step_through(&words(line)), Launch::of_plain_command(&words(line)), "{line}");
    }
}

#[test]
fn one_command_of_a_shell_is_followed_but_stays_in_doubt() {
    let line = words(
        "bash -ec 'A=\"b c\" exec torchrun \\\n --nnodes 2 --node-rank $SLURM_NODEID x.py 2>&1 | tee log\n'",
    );
    let launch = step_through(&line);
    assert_eq!(launch.command, words("torchrun --nnodes 2 --node-rank"));
    assert_eq!(launch.changes, [VariableChange::Set("A".into(), "b c".into())]);
    assert_eq!((launch.doubt.as_deref(), launch.start_in(&line)), (Some("bash -c"), None));
    assert_eq!(step_through(&words("flock f -c './app x'")).command, words("./app x"));
    assert!(step_through(&words("prlimit --memlock=unlimited ./app")).doubt.is_some());
}

#[test]
fn variables_and_folders_change_as_the_real_env_changes_them() {
    let before = [("A", "1"), ("B", "2")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    for options in [
        "",
        "-i C=3",
        "- C=3",
        "-uA B= C=x=y",
        "--unset A A=3",
        "A=5 /usr/bin/env -iv B=1",
        "-S '-u A C=\"x y\"'",
    ] {
        let line = words(&format!("/usr/bin/env {options} /usr/bin/printenv"));
        let launch = step_through(&line);
        assert_eq!(launch.start_in(&line), Some(line.len() - 1), "{options}");
        let output =
            Command::new(&line[0]).args(&line[1..]).env_clear().envs(before.clone()).output().unwrap();
        let mut real: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
        let mut ours: Vec<_> =
            launch.apply(before.clone()).iter().map(|(name, value)| format!("{name}={value}")).collect();
        real.sort();
        ours.sort();
        assert_eq!(ours, real, "{options}");
    }
    assert_eq!(step_through(&words("env -C /a env --chdir=b ./app")).folder.unwrap(), "/a/b");
}

#[test]
fn apptainers_options_are_divided_from_its_image_and_command() {
    let read = |line| Apptainer::parse(&words(line));
    let container = read("/opt/bin/singularity -s exec --nv -eB /a --env A=b x.sif python --bind c").unwrap();
    let names: Vec<_> = container.options.iter().map(|option| option.name).collect();
    assert_eq!(names, ["--nv", "--cleanenv", "--bind", "--env"]);
    assert_eq!((container.image.as_str(), container.command), ("x.sif", words("python --bind c")));
    assert_eq!(
        [read("apptainer exec --unknown x.sif a"), read("apptainer pull x"), read("docker run x")],
        [None, None, None]
    );
}

#[test]
fn a_long_command_line_is_cut_at_a_word() {
    assert_eq!(leading_words(["a".into(), "b".repeat(1 << 20), "c".into()]), ["a"]);
}
