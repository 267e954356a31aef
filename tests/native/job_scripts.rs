//! The job scripts of docs/job-scripts.md, exactly as the page has them.

use crate::support::*;

const PAGE: &str = include_str!("../../docs/job-scripts.md");
/// All nodes see this folder, as they would a user's home.
const FOLDER: &str = "/cluster/job";
/// bash reads `BASH_ENV` as it starts, so that file shows whether the script has begun. The layers have no compiled
/// Python, and the user cannot write to them.
const ENVIRONMENT: &str = "BASH_ENV=$PWD/on-start PYTHONPYCACHEPREFIX=$PWD/compiled";

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A cluster on which the user has one of the page's scripts, as `job.sh`.
struct Job(Native);

impl Job {
    fn new(name: &str, extras: Extras<'_>) -> Self {
        let scripts: Vec<_> =
            blocks("bash").filter(|block| block.contains(&format!("--job-name={name}\n"))).collect();
        let [script] = scripts[..] else { panic!("the page has {} scripts named {name}", scripts.len()) };
        let job = Self(start_with(3, "", site_with("cuda"), extras));
        job.0.root("n1", &format!("install -d -o user {FOLDER}"));
        job.add("job.sh", script);
        job.add("environment", "");
        job.add("on-start", &format!("[[ $0 != */slurm_script ]] || {APP}"));
        job
    }

    fn with(name: &str, software: &[&str]) -> Self {
        Self::new(name, Extras { software, ..Extras::default() })
    }

    fn run(&self, script: &str) -> Output {
        self.0.user(&format!("set -e; cd {FOLDER}; {script}"))
    }

    fn add(&self, file: &str, text: &str) {
        self.run(&format!("install -D /dev/stdin {file} <<'END_OF_FILE'\n{}\nEND_OF_FILE", text.trim_end()))
            .exits(0);
    }

    /// Gives the job's output and its exit status, once it has left the queue.
    fn submit(&self, options: &str) -> Output {
        let ended = self.run(&format!(
            "job=$(env {ENVIRONMENT} $(<environment) sbatch --parsable {options} job.sh)
             while [[ $(squeue --noheader --jobs=$job) ]] && ((SECONDS < 280)); do sleep 0.2; done
             cat slurm-$job.out
             scontrol show job $job | grep -oP '\\b(JobState|ExitCode)=\\K\\S+' >&2"
        ));
        let status = match ended.exits(0).stderr.split(['\n', ':']).collect::<Vec<_>>()[..] {
            ["COMPLETED" | "FAILED", status, "0", ""] => status.parse().unwrap(),
            _ => panic!("the job has not ended by itself: {ended:#?}"),
        };
        Output { status, ..ended }
    }

    /// `results` are the application's lines that start with `prefix`, in any order. The script has `steps` sruns, and
    /// each must reuse the job's check. The reports show that, since mpirun discards its srun's output.
    #[track_caller]
    fn assert_runs(&self, prefix: &str, results: &[String], steps: usize) {
        let output = self.submit("--fabric-check-report=report.%s.json");
        assert!(output.exits(0).stdout.starts_with(PASS), "{output:#?}");
        let printed: Vec<_> =
            output.sorted_lines().into_iter().filter(|line| line.starts_with(prefix)).collect();
        assert_eq!(printed, results, "{output:#?}");
        let reports =
            self.run("jq --raw-output '[.subject, .verdict, .reused != null] | join(\" \")' report.*.json");
        let expected = [vec!["job pass false"], vec!["step pass true"; steps]].concat();
        assert_eq!(reports.exits(0).sorted_lines(), expected, "{output:#?}");
        assert_eq!(self.0.started(), 1);
        self.0.assert_nodes_untouched();
    }
}

/// n1 is the batch host. A refused script never begins, so this needs none of its programs.
fn is_refused_for_a_dead_rail_on_any_node(name: &str) {
    let job = Job::with(name, &[]);
    let Job(cluster) = &job;
    for node in NODES {
        cluster.fault("black-hole", node, 1);
        let output = job.submit("");
        assert!(
            output.exits(69).stdout.starts_with("fabric-check: FAILED, job not started\n"),
            "{output:#?}"
        );
        output.prints(&format!("fabric-check:   {node} rail 1 (rxe1): "));
        assert_eq!(cluster.started(), 0);
        cluster.assert_only_drained(&format!("{node}|FC:rail1 dead"));

        cluster.port(node, "rxe1").plug_into("rail1");
        cluster.root("n1", &format!("scontrol update NodeName={node} State=RESUME"));
        cluster.wait_for_slurm();
    }
}

macro_rules! refused {
    ($($name:ident),*) => {
        mod a_dead_rail_on_any_node_refuses {
            $(#[test]
            fn $name() {
                super::is_refused_for_a_dead_rail_on_any_node(stringify!($name));
            })*
        }

        #[test]
        fn the_page_has_no_other_script() {
            assert_eq!(blocks("bash").count(), [$(stringify!($name)),*].len());
        }
    };
}

refused!(solve, torchrun, mpirun, ray, apptainer, ssh);

/// `text` after `result: `, `times` times for each node, with the node's name in place of `NODE`.
fn results(text: &str, times: usize) -> Vec<String> {
    NODES.iter().flat_map(|node| vec![format!("result: {}", text.replace("NODE", node)); times]).collect()
}

/// The commands of the page's terminal sessions that start with `program`, each with what it prints.
fn sessions(program: &str) -> Vec<(&'static str, &'static str)> {
    let commands = blocks("console").flat_map(|block| block.split("$ ").skip(1));
    commands.filter(|text| text.starts_with(program)).map(|text| text.split_once('\n').unwrap()).collect()
}

#[test]
#[ignore = "`make long-test` runs it"]
fn the_srun_script_leaves_the_output_and_the_records_that_the_page_shows() {
    let job = Job::new("solve", Extras { layout: Layout::Accounting, ..Extras::default() });
    job.run("cp /bin/true solver").exits(0);
    job.submit("").exits(0);
    job.0.fault("black-hole", "n2", 1);
    job.submit("").exits(69);
    for id in ["1", "2"] {
        accounted(&job.0, id, "State");
    }
    // Rates and times differ from run to run, and the columns' padding from release to release.
    let words = |text: &str| -> Vec<String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let is_measured =
            |index: usize| words.get(index + 1).is_some_and(|unit| ["Gb/s", "s", "s)"].contains(unit));
        (0..words.len()).filter(|&index| !is_measured(index)).map(|index| words[index].into()).collect()
    };
    let shown = [sessions("cat "), sessions("sacct ")];
    assert_eq!(shown.each_ref().map(Vec::len), [2, 2]);
    for (command, printed) in shown.concat() {
        let output = job.run(command);
        assert_eq!(words(&output.exits(0).stdout), words(printed), "{command}\n{}", output.stdout);
    }
}

#[test]
fn the_mpirun_script_runs() {
    let job = Job::with("mpirun", &[]);
    // With or without a check, Open MPI 6 cannot pair the nodes' interfaces by itself.
    job.add("environment", "OMPI_MCA_btl_tcp_if_include=mgmt");
    job.run("ln -s /usr/local/bin/lab-allreduce solver").exits(0);
    let sums: Vec<_> = (0..6).map(|rank| format!("rank {rank} of 6: sum 21")).collect();
    job.assert_runs("rank ", &sums, 1);
}

#[test]
fn the_ssh_script_runs() {
    let job = Job::with("ssh", &[]);
    job.add("worker", "#!/bin/bash\necho result: $HOSTNAME $*");
    job.run("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done").exits(0);
    job.0.everywhere(&format!(
        "cd {FOLDER}; install -d -o user /home/user/.ssh; mkdir -p /run/sshd
         install -m 600 host /etc/ssh/host_key
         install -o user -m 600 user /home/user/.ssh/id_ed25519
         install -o user -m 600 user.pub /home/user/.ssh/authorized_keys
         echo \"n? $(<host.pub)\" >/etc/ssh/ssh_known_hosts
         /usr/sbin/sshd -f /dev/null -h /etc/ssh/host_key
         until (: <>/dev/tcp/localhost/22) 2>/dev/null; do ((SECONDS < 60)); sleep 0.1; done"
    ));
    let workers = [0, 1, 2].map(|rank| format!("result: {} --rank={rank} --size=3 --leader=n1", NODES[rank]));
    job.assert_runs("result: ", &workers, 0);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn the_ray_script_runs() {
    let job = Job::with("ray", &["ray"]);
    job.add("driver.py", include_str!("applications/driver.py"));
    // Even with its statistics off, Ray's head would ask the clouds' metadata servers where it runs, and tell its makers.
    job.add("environment", "RAY_USAGE_STATS_REPORT_URL=");
    job.add("~/ray_bootstrap_config.yaml", "provider: {type: local}");
    job.assert_runs("result: ", &results("a task ran on NODE", 1), 3);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn the_torchrun_script_runs() {
    let job = Job::with("torchrun", &["torch"]);
    // Debian's PyTorch has no libuv. Debian 12's cannot parse its own default for redirects, so they go to no real rank.
    job.add("environment", "USE_LIBUV=0 PET_REDIRECTS=9:1 PET_TEE=9:1");
    job.add("train.py", include_str!("applications/train.py"));
    job.assert_runs("result: ", &results("one of 6 ranks on NODE has the sum 21", 2), 1);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn the_apptainer_script_runs() {
    let job = Job::with("apptainer", &["apptainer"]);
    // Apptainer binds these files into each container, and the nodes lack them.
    job.0.everywhere("rm -f /etc/localtime; touch /dev/tty /etc/localtime");
    // Outside a container, the cluster makes this limit read as unlimited.
    job.0.configure("[findings]\nsilence = [\"memlock-limit\"]");
    job.add(
        "image/opt/app/train",
        "#!/bin/bash\necho result: $(</proc/sys/kernel/hostname) runs $APPTAINER_NAME",
    );
    job.run(
        "cp --parents --dereference /bin/{sh,bash} $(ldd /bin/bash | grep -o '/[^ ]*') image
         apptainer build app.sif image",
    )
    .exits(0);
    job.assert_runs("result: ", &results("NODE runs app.sif", 2), 1);
}
