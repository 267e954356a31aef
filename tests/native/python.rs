//! Steps that run PyTorch from a virtual environment.

use crate::support::*;

const SITE: &str = "/cluster/venv/lib/python3.12/site-packages";

#[test]
fn torchrun_in_a_virtual_environment_names_its_nccl_and_a_step_with_another_is_examined_again() {
    let cluster = three_nodes();
    let nccl = |release| format!("const char *text = \"NCCL version {release}\";");
    cluster.build_library(&format!("{SITE}/nvidia/nccl/lib/libnccl.so.2"), &nccl("2.27.3"), "");
    cluster.build_library("/cluster/old/libnccl.so.2", &nccl("2.19.3"), "");
    let links = "-l:libnccl.so.2 -Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib";
    cluster.build_library(&format!("{SITE}/torch/lib/libtorch_cuda.so"), "", links);
    cluster.root(
        "n1",
        &format!(
            "cd /cluster/venv; install -D /bin/true bin/python; echo 'version = 3.12.3' >pyvenv.cfg
             echo '#!/cluster/venv/bin/python' | install /dev/stdin bin/torchrun
             echo 'Requires-Dist: nvidia-nccl-cu12==2.27.3' | install -D /dev/stdin {SITE}/torch-2.8.0.dist-info/METADATA"
        ),
    );
    let named = format!("; NCCL 2.27.3 from {SITE}/nvidia/nccl/lib");
    let step = format!(
        "PATH=/cluster/venv/bin:$PATH srun -N3 --fabric-check {REPORT} torchrun --nnodes 3 --master-addr n1 train.py"
    );
    let output = cluster.user(&step);
    assert_eq!(output.exits(0).says(PASS).says(&named).stderr.lines().count(), 1, "{output:#?}");
    assert_eq!(cluster.report()["libraries"][0]["release"], "2.27.3");

    let steps = "export PATH=/cluster/venv/bin:$PATH
        srun torchrun a.py; srun torchrun b.py; srun env LD_PRELOAD=/cluster/old/libnccl.so.2 torchrun a.py; srun true";
    let output = cluster.batch("--fabric-check", steps);
    let passes: Vec<_> = output.stderr.lines().filter(|line| line.starts_with(PASS)).collect();
    let [_of_job, first, second, with_old, of_true] = passes[..] else { panic!("{output:#?}") };
    assert!(first.ends_with(&named) && second.ends_with(&named) && !of_true.contains("NCCL"), "{output:#?}");
    assert!(with_old.ends_with("; NCCL 2.19.3 from /cluster/old"), "{output:#?}");
    output.says("PyTorch asks for NCCL 2.27.3").says("unset LD_PRELOAD");
}

pub fn with_real_pytorch() -> Native {
    start_with(3, "", site_with("cuda"), Extras { software: &["venv"], ..Extras::default() })
}

#[test]
#[ignore = "`make long-test` runs it"]
fn the_real_pytorch_loads_the_nccl_that_the_check_has_named() {
    let cluster = with_real_pytorch();
    let program = include_str!("applications/loaded_nccl.py");
    cluster.root("n1", &format!("cat >/cluster/loaded_nccl.py <<'END'\n{program}END"));
    cluster.build_library("/cluster/old/libnccl.so.2", "", "");
    let output = cluster.user(
        "PATH=/opt/venv/bin:$PATH LD_LIBRARY_PATH=/cluster/old PYTHONPYCACHEPREFIX=/tmp/layer/compiled \\
         srun -N2 --fabric-check torchrun --standalone /cluster/loaded_nccl.py",
    );
    let [on_n1, on_n2] = output.exits(0).sorted_lines()[..] else { panic!("{output:#?}") };
    assert!(on_n1 == on_n2 && on_n1.contains(" from /opt/venv/lib/"), "{output:#?}");
    output.says(&format!("; {on_n1} ("));
    assert!(!output.stderr.contains("fabric-check:   warning"), "{output:#?}");
}
