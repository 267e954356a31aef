//! Slow ports and slow pairs.

use crate::support::*;

/// A quick check measures a port alone only if it falls below a floor, so this sets one. Three nodes are enough.
fn check(cluster: &Native, drain: &str) -> Output {
    cluster.configure(&format!("{SHAPED}\n[speed]\nmin_bandwidth = \"3 Mb/s\"\n[drain]\n{drain}"));
    cluster.user(&format!("srun -N3 --fabric-check {REPORT} true"))
}

fn limit_rates(cluster: &Native, slow_node: &str) {
    cluster
        .nodes()
        .iter()
        .for_each(|node| cluster.limit_rate(node, 1, if node == slow_node { 1 } else { 10 }));
}

#[test]
fn a_slow_port_is_drained_if_the_site_wishes_and_never_beside_other_traffic() {
    let cluster = four_nodes();
    limit_rates(&cluster, "n2");
    // Another job's traffic shows only in the port's counter.
    let flood = "cd /sys/class/infiniband/rxe1/ports/1/counters; ln -sf /tmp/layer/words port_rcv_data; \
                 while [ ! -e /tmp/layer/quiet ] && ((SECONDS < 180)); do \
                 echo $((${EPOCHREALTIME/./} / 5)) 1<>/tmp/layer/words; read -rt 0.01 || :; done; \
                 ln -sf ../cable/received_words port_rcv_data";
    let neighbour = cluster.start_as_root("n2", flood);
    let output = check(&cluster, "slow = true");
    cluster.turn_on("n2", "quiet");
    neighbour.finish_without_input().exits(0);
    output.exits(0).says("n2 rail 0 (rxe1): while other traffic shares the link").says("[speed-unknown]");
    cluster.assert_nodes_untouched();

    check(&cluster, "slow = true").exits(69);
    assert_eq!(named_in_groups(&cluster), ["n2 0 bandwidth-below-floor node"]);
    assert_eq!(as_shown(cluster.drained()), ["n2|FC:rail0 slow rxe1:"]);
}

#[test]
fn one_slow_pair_is_blamed_on_the_fabric() {
    let cluster = four_nodes();
    limit_rates(&cluster, "");
    cluster.port("n2", "rxe1").set("cable/gbps.n3", 0.001);
    check(&cluster, "slow = true")
        .exits(69)
        .says("the port is slow with only one of the two other nodes in the retest");
    assert_eq!(named_in_groups(&cluster), ["n[2-3] 0 bandwidth-below-floor fabric"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 2));
}

#[test]
fn a_survey_measures_a_low_figure_again_before_it_calls_the_node_slow() {
    let cluster = four_nodes();
    // The batch's own check finds nothing at this fraction.
    cluster.configure(&format!("{SHAPED}\n[speed]\nfraction = 0.05"));
    let survey = |slow_mbps, between: &dyn Fn()| {
        limit_rates(&cluster, "");
        cluster.limit_rate("n2", 1, slow_mbps);
        // This srun stops before each check but the first, until the test lets it go on.
        cluster.root(
            "n1",
            r#"rm -f /tmp/layer/{first,again,go}; cat >/tmp/layer/srun <<'END'
#!/bin/bash
if [[ $* == *fabric-survey* && -e /tmp/layer/first ]]; then
    : >/tmp/layer/again
    until [[ -e /tmp/layer/go ]] || ((SECONDS > 120)); do sleep 0.1; done
fi
: >/tmp/layer/first
exec /usr/bin/srun "$@"
END
chmod +x /tmp/layer/srun"#,
        );
        let running = cluster.start("PATH=/tmp/layer:$PATH fabric-check survey lab");
        cluster.root("n1", "until [ -e /tmp/layer/again ]; do ((SECONDS < 200)); sleep 0.1; done");
        between();
        cluster.turn_on("n1", "go");
        running.finish()
    };
    let recovered = survey(1, &|| cluster.limit_rate("n2", 1, 20));
    recovered.exits(0).says("measuring again").prints("0 suspects among 4 nodes");
    survey(1, &|| {}).exits(0).prints("n2    slow").prints("1 suspect among 4 nodes");
    cluster.assert_nodes_untouched();
}
