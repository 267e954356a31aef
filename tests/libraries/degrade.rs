//! The real libraries read the variables and files that `degrade` makes, and stay off the dead rail.

use fabric_check_contract::settings::Library;

use crate::node::{Node, PORTS};
use crate::real::{NCCL, NVSHMEM, Real, UCX};
use crate::spellings::Spellings;
use crate::{nccl, nvshmem, ucx};

const DEAD: &str = "mlx5_1:1";
/// The order for a node with [`PORTS`], on which each InfiniBand rail has one GPU.
const ORDER: &str = "1 n1=mlx5_0:1/1+,mlx5_1:1/1-,mlx5_2:1/1+,mlx5_3:2/1+,mlx5_2:2~,mlx5_12:1~";
const CASES: usize = 60;

fn all() -> impl Iterator<Item = &'static Real> {
    [&*NCCL, &*NVSHMEM, &*UCX].into_iter().flatten()
}

/// Starts the library behind the wrapper that the plugin uses, and then behind `launcher`. The error is the refusal.
fn degraded(real: &Real, node: &mut Node, launcher: &[&str]) -> Result<Vec<String>, String> {
    let temporary = node.path("work");
    node.set("SLURMD_NODENAME", "n1").set("TMPDIR", temporary.display());
    let wrapper = [env!("CARGO_BIN_EXE_fabric-check"), "withdraw-then-run", "--rails", ORDER, "--"];
    let words: Vec<_> =
        wrapper.iter().chain(launcher).map(|&word| word.into()).chain(real.command(node)).collect();
    let log = node.run(&words);
    if log.contains("cannot degrade, step not started") { Err(log) } else { Ok(real.choice_in(&log, node)) }
}

#[track_caller]
fn assert_withdrawn(real: &Real, node: &mut Node, launcher: &[&str], expected: &str) {
    let mut choice = degraded(real, node, launcher).unwrap();
    choice.dedup();
    assert_eq!(choice.join(" "), expected, "{:?} {} on {node:#?}", real.library, real.release);
}

#[test]
fn with_no_settings_every_library_loses_the_dead_rail_and_keeps_the_others() {
    for real in all() {
        let mut node = Node::new(PORTS);
        assert!(real.choice(&node).contains(&DEAD.into()));
        let choice = degraded(real, &mut node, &[]).unwrap();
        let has = |port: &str| choice.contains(&port.into());
        assert_eq!(
            ["mlx5_0:1", DEAD, "mlx5_2:1", "mlx5_3:2"].map(has),
            [true, false, true, true],
            "{choice:?}"
        );
    }
}

#[test]
fn whatever_the_settings_no_library_takes_the_dead_rail() {
    for real in all() {
        let mut spellings = Spellings::seeded();
        let mut rescued = 0;
        for _ in 0..CASES {
            let mut node = Node::new(PORTS);
            node.set("NVSHMEM_CONF_FILE", "own.conf");
            match real.library {
                Library::Nccl => spellings.scatter(&mut node, &["home/.nccl.conf"], nccl::settings),
                Library::Ucx => {
                    spellings.scatter(&mut node, &["home/ucx.conf", "work/ucx.conf"], ucx::settings)
                }
                _ => {
                    spellings.scatter(&mut node, &["home/.nvshmem.conf", "work/own.conf"], nvshmem::settings)
                }
            }
            let before = real.choice(&node);
            match degraded(real, &mut node, &[]) {
                Ok(after) => {
                    assert!(!after.contains(&DEAD.into()), "{} took {after:?} on {node:#?}", real.release);
                    assert!(
                        before.is_empty() || !after.is_empty(),
                        "{} has no port on {node:#?}",
                        real.release
                    );
                    rescued += usize::from(before.contains(&DEAD.into()));
                }
                Err(refusal) => {
                    assert!(refusal.contains("would keep 0 of the rails within"), "{refusal} {node:#?}")
                }
            }
        }
        assert!(rescued > CASES / 4, "{rescued}");
    }
}

#[test]
fn nvshmem_keeps_each_local_rank_on_its_own_nic_and_moves_only_the_one_whose_rail_is_dead() {
    for real in &*NVSHMEM {
        let ports_by_rank = degraded(real, &mut Node::new(PORTS), &[]).unwrap();
        assert_eq!(ports_by_rank, ["mlx5_0:1", "mlx5_0:1", "mlx5_2:1", "mlx5_3:2"]);
    }
}

#[test]
fn nvshmems_files_are_outranked_and_their_other_settings_stay() {
    for real in &*NVSHMEM {
        let mut node = Node::new(PORTS);
        node.write("home/.nvshmem.conf", "NVSHMEM_ENABLE_NIC_PE_MAPPING=0\nNVSHMEM_HCA_LIST=mlx5_1");
        node.write(
            "work/own.conf",
            "NVSHMEM_HCA_LIST=mlx5_0,mlx5_1,mlx5_2:1\nNVSHMEM_IB_ADDR_FAMILY=AF_INET6",
        );
        node.set("NVSHMEM_CONF_FILE", "own.conf");
        assert_withdrawn(real, &mut node, &[], "mlx5_0:1 mlx5_2:1");
        let kept = ["sh", "-c", "grep -q =AF_INET6 \"$NVSHMEM_CONF_FILE\" && exec \"$@\"", "-"];
        assert_withdrawn(real, &mut node, &kept, "mlx5_0:1 mlx5_2:1");

        let mut node = Node::new(PORTS);
        node.set("NVSHMEM_CONF_FILE", "/dev/zero");
        assert!(
            degraded(real, &mut node, &[]).unwrap_err().contains("/dev/zero outranks NVSHMEM's variables")
        );
    }
}

#[test]
fn a_range_an_exclusion_and_a_file_of_ucx_are_narrowed() {
    for real in &*UCX {
        for list in ["mlx5_[0-1]:1", "^mlx5_[2-12]", "mlx5_1,mlx5_0"] {
            assert_withdrawn(real, Node::new(PORTS).set("UCX_NET_DEVICES", list), &[], "mlx5_0:1");
            let line = format!("UCX_NET_DEVICES = {list} ; the rails");
            assert_withdrawn(real, Node::new(PORTS).write("work/ucx.conf", line), &[], "mlx5_0:1");
        }
    }
}

#[test]
fn the_commands_own_launchers_do_not_give_the_rail_back() {
    for real in all() {
        let exact = if real.library == Library::Nccl { "=" } else { "" };
        let list = format!("{}={exact}mlx5_0:1,mlx5_1:1", real.library.variable());
        assert_withdrawn(real, &mut Node::new(PORTS), &["nice", "env", &list], "mlx5_0:1");
        let choice = degraded(real, &mut Node::new(PORTS), &["env", "-i"]).unwrap();
        assert!(choice.len() >= 3 && !choice.contains(&DEAD.into()), "{choice:?}");
    }
}

#[test]
fn a_script_that_would_export_the_rail_again_is_refused() {
    let run = |list: &str| {
        let mut node = Node::new(PORTS);
        node.write("work/run.sh", format!("export NCCL_IB_HCA={list}\nexec \"$@\"\n"));
        degraded(&NCCL[1], &mut node, &["bash", "run.sh"])
    };
    assert!(run("mlx5").unwrap_err().contains("run.sh would give NCCL the failed rail back"));
    assert_eq!(run("mlx5_0").unwrap(), ["mlx5_0:1"]);
}
