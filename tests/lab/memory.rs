//! A check beside a step that fills the job's memory cgroup.

use crate::cluster::{Cluster, LAYER, Output};
use crate::support::three_nodes;

/// Checks a step of a job with 256 MiB on each node, while another step on n2 holds all of that but `free` MiB.
fn check_beside_a_full_step(lab: &impl Cluster, free: u32) -> Output {
    let fill = format!(
        r#"open C, "</proc/self/cgroup"; ($job) = <C> =~ m{{::(.*)/step_}};
           sub used {{ open M, "</sys/fs/cgroup$job/memory.stat"; my %of = map split, <M>; $of{{anon}} + $of{{kernel}} }}
           push @held, "x" x (1 << 19) while used() < (256 - {free}) << 20;
           $| = 1; print "full\n"; <STDIN>; print "survived\n""#
    );
    lab.root("n2", &format!("echo '{fill}' >/tmp/layer/fill"));
    let steps = "cd /tmp/layer; rm -f in out; mkfifo in out; \
                 srun --overlap -N1 -n1 -w n2 perl fill <in >out & exec 3>in 4<out; read <&4; \
                 srun --overlap --fabric-check true 3>&-; echo >&3; cat <&4; wait $!";
    lab.user(&format!("salloc --quiet -N3 --mem=256M bash -c '{steps}'"))
}

#[test]
fn a_check_with_no_room_costs_the_job_no_step() {
    let lab = three_nodes();
    for free in [5, 24] {
        let output = check_beside_a_full_step(&lab, free);
        output.exits(0).prints("survived");
        output.says(
            "inconclusive, starting the step anyway: n2: the job's memory limit of 256 MiB leaves no room",
        );
    }
    check_beside_a_full_step(&lab, 128).exits(0).prints("survived").says("3 nodes x 2 rails ok");
}

#[test]
fn when_the_job_outgrows_its_limit_during_a_check_the_kernel_kills_the_check() {
    let lab = three_nodes();
    let grow = r#"open C, "</proc/self/cgroup"; ($job) = <C> =~ m{::(.*)/step_};
                  sub kills { open M, "</sys/fs/cgroup$job/memory.events"; my %of = map split, <M>; $of{oom_kill} }
                  $| = 1; print "ready\n"; select undef, undef, undef, 0.1 until -e "go";
                  push @held, "x" x (1 << 19) until kills(); print "survived\n""#;
    lab.root("n2", &format!("echo '{grow}' >/tmp/layer/grow"));
    // A stopped probe cannot give way by itself. It is let go once the kernel has acted, if it is still there.
    let script = "kill -STOP $probe; touch /tmp/layer/go; while pgrep --exact perl; do ((SECONDS < 200)); sleep 0.2; done; \
                  rm /tmp/layer/pause; kill -CONT $probe || true";
    let stopper = lab.when_paused("n2", script);
    let steps = format!(
        "cd /tmp/layer; mkfifo out; srun --overlap -N1 -n1 -w n2 perl grow >out & exec 4<out; read <&4; \
         {LAYER} srun --overlap --fabric-check true; cat <&4; wait $!"
    );
    let output = lab.user(&format!("salloc --quiet -N3 --mem=256M bash -c '{steps}'"));
    stopper.finish().exits(0);
    output.exits(0).prints("survived");
    output.says("inconclusive, starting the step anyway: n2: the job reached its memory limit");
    lab.assert_nodes_untouched();
}
