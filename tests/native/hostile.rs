//! Malformed messages to a warden, and names that carry control characters or shell commands.

use crate::support::*;

#[test]
fn a_warden_exits_at_a_malformed_message_and_does_nothing() {
    let cluster = four_nodes();
    let output = cluster.user("srun -N4 --label --fabric-check-probe lab-relay garbage");
    assert_eq!(output.exits(0).sorted_lines(), [0, 1, 2, 3].map(|task| format!("{task}: warden: hung up")));
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn a_devices_name_forges_no_line_and_reaches_no_shell() {
    let cluster = four_nodes();
    cluster.port("n2", "rxe1").rename("x\x1b[2J\rFC:ok\n$(cd tmp;cd layer;>shell)");
    cluster.user("srun -N4 --fabric-check true").exits(0);
    cluster.fault("port-down", "n2", 1);
    let output = cluster.user("srun -N4 --fabric-check=degrade true");
    output.exits(69).says("n2 drained").says("cannot degrade: a name on n2 cannot be written");
    let is_plain = |line: &str| !line.contains(char::is_control);
    let has_prefix = |line: &str| line.starts_with("fabric-check: ") || line.starts_with("srun: ");
    assert!(
        output.stderr.split_terminator('\n').all(|line| is_plain(line) && has_prefix(line)),
        "{output:#?}"
    );
    cluster.assert_only_drained("n2|FC:rail1 link down x [2J FC:ok $(cd tmp;cd layer;>shell): ");
    assert_eq!(cluster.everywhere("[ ! -e /tmp/layer/shell ] || echo ran"), [""; 4]);
}

#[test]
fn the_report_is_written_with_the_users_own_rights() {
    let cluster = four_nodes();
    cluster.root("n1", "echo kept >/tmp/layer/roots; chmod 644 /tmp/layer/roots");
    let path = r"$'/tmp/layer/a\nfabric-check: forged'";
    let output = cluster.user(&format!("ln -s roots {path}; srun -w n1 --fabric-check-report={path} true"));
    output.exits(0).says("cannot write the report to /tmp/layer/a fabric-check: forged: Permission denied");
    assert_eq!(cluster.root("n1", "cat /tmp/layer/roots"), "kept");
}
