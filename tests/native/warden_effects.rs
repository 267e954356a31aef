//! What wardens do to Slurm, and what they do when it or the disk fails them.

use crate::support::*;

/// Wraps scontrol and sinfo, so that the wardens' and the probes' calls to the controller are logged. `show topoconf` is
/// left out, since only the newest Slurm passes it on.
fn count_calls(cluster: &Native, settings: &str) {
    let wrapper =
        r#"#!/bin/sh\n[ "$2" = topoconf ] || echo "$1" >>/tmp/layer/calls\nexec /usr/bin/${0##*/} "$@"\n"#;
    cluster.everywhere(&format!(
        "printf '{wrapper}' | install /dev/stdin /tmp/layer/scontrol; ln -sf scontrol /tmp/layer/sinfo"
    ));
    cluster.configure(&format!("{settings}\n[warden]\nscontrol = \"/tmp/layer/scontrol\""));
}

/// How many calls each node has made since this was last asked.
fn calls(cluster: &Native) -> Vec<usize> {
    let logs = cluster
        .everywhere("[ ! -e /tmp/layer/calls ] || { echo \"$(</tmp/layer/calls)\"; : >/tmp/layer/calls; }");
    logs.iter().map(|log| log.lines().count()).collect()
}

#[test]
fn a_cautious_site_gets_a_report_or_a_comment_and_only_a_fault_causes_calls_to_the_controller() {
    let cluster = four_nodes();
    (0..2).for_each(|rail| cluster.fault("mute", "n2", rail));
    count_calls(&cluster, "[drain]\naction = \"report\"");
    cluster
        .user(&check("quick"))
        .exits(69)
        .says("n2 confirmed, not drained: the site has chosen to report only");
    // The first probe reads the topology for all.
    assert_eq!(calls(&cluster), [1, 0, 0, 0]);

    count_calls(&cluster, "[drain]\naction = \"annotate\"");
    cluster
        .user(&check("quick"))
        .exits(69)
        .says("n2 annotated, not drained: the site has chosen not to drain");
    assert_eq!(
        (cluster.drained().len(), as_shown(cluster.annotated())),
        (0, vec!["n2|FC:rail0 dead rxe0:".into()])
    );
    // n2's warden reads the topology, reads its own node and sets its comment, once for both rails.
    assert_eq!(calls(&cluster), [1, 3, 0, 0]);

    ["rxe0", "rxe1"].iter().for_each(|port| cluster.port("n2", port).repair());
    cluster.user(&check("strict")).exits(0);
    cluster.assert_nodes_untouched();
    assert_eq!(calls(&cluster), [0, 2, 0, 0]);
    cluster.user(&check("strict")).exits(0);
    assert_eq!(calls(&cluster), [0; 4]);
}

#[test]
fn someone_elses_comment_is_neither_replaced_nor_cleared() {
    let cluster = four_nodes();
    cluster.root("n1", "scontrol update NodeName=n2 Comment='RMA 12'");
    cluster.fault("port-down", "n2", 1);
    cluster.user(&check("quick")).exits(69).says("its comment is someone else's");
    cluster.bring_up("n2", 1);
    cluster.user(&check("quick")).exits(0);
    assert_eq!(cluster.annotated(), ["n2|RMA 12"]);
    assert_eq!(cluster.root("n2", &format!("jq .annotation {STATE}/history.json")), "null");
}

#[test]
fn a_controller_that_is_down_is_reported_and_the_step_is_still_refused() {
    let cluster = four_nodes();
    cluster.configure(&format!("timeout = \"60s\"\n{KNOWN_RAILS}"));
    cluster.fault("port-down", "n2", 1);
    let stop = "kill -STOP $(</run/slurmctld.pid); rm /tmp/layer/pause; \
                until [ -e /tmp/layer/report.json ] || ((SECONDS > 90)); do sleep 0.5; done; \
                kill -CONT $(</run/slurmctld.pid)";
    let outage = cluster.when_paused("n1", stop);
    let output = cluster.user(&format!("{LAYER} {}", check("quick")));
    outage.finish().exits(0);
    output.exits(69).says("n2 confirmed, not drained: Slurm's controller did not answer");
    assert_eq!(named_in_groups(&cluster)[0], "n2 1 port-down node");
}

#[test]
fn a_full_disk_is_reported_and_changes_no_verdict() {
    let cluster = four_nodes();
    cluster.everywhere(
        "mount -t tmpfs -o size=4k,mode=1777 full /mnt; printf %4096s >/mnt/filler; mount --bind /mnt /var/lib/fabric-check",
    );
    let output = cluster.user(&format!("TMPDIR=/mnt {}", check("strict")));
    output.exits(0).says("n[1-4]: cannot update history.json in /var/lib/fabric-check: No space left");
    output.says("this pass cannot be kept for later steps: No space left");
    let report = cluster.report();
    assert_eq!(
        (&report["verdict"], findings(&report, &["code"])),
        (&"pass".into(), vec!["upkeep-failed".into(); 5])
    );

    cluster.fault("black-hole", "n2", 1);
    let output = cluster.user("srun -N4 --fabric-check --fabric-check-report=/mnt/report true");
    output.exits(69).says("n2 drained").says("cannot write the report to /mnt/report: No space left");
    output.says("n2: cannot update journal.json in /var/lib/fabric-check: No space left");
    cluster.as_root("n2", "fabric-check history").exits(0).prints("drained: FC:rail1 dead");
    // A reboot empties /run.
    let output = cluster.as_root("n2", "rm -r /run/fabric-check; fabric-check history");
    assert_eq!(
        output.exits(0).says("has missed this drain, as it does on a full disk: FC:rail1 dead").stdout,
        ""
    );
}
