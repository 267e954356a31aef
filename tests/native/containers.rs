//! The doctor inside a job's image, with the real Apptainer.

use crate::support::*;

/// The image has a shell, the C library, and `/opt/app`, which needs the NCCL in the image's `/opt/nccl`.
fn with_image() -> Native {
    let cluster = start_with(3, "", without_gpus(), Extras { software: &["apptainer"], ..Extras::default() });
    // Apptainer binds these files into each container, and the nodes lack them.
    cluster.everywhere("rm -f /etc/localtime; touch /dev/tty /etc/localtime");
    // Outside a container, the cluster makes this limit read as unlimited.
    cluster.configure("[findings]\nsilence = [\"memlock-limit\"]");
    let nccl = "const char *text = \"NCCL version 2.25.1\";";
    cluster.build_library("/cluster/image/opt/nccl/libnccl.so.2", nccl, "");
    cluster.build_program("/cluster/image/opt/app", "-l:libnccl.so.2");
    cluster.root(
        "n1",
        "cd /cluster; cp --parents --dereference /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') image
         mkdir -p image/.singularity.d/env
         echo 'export LD_LIBRARY_PATH=/opt/nccl' >image/.singularity.d/env/90-environment.sh",
    );
    cluster
}

fn add_libibverbs(cluster: &Native) {
    let libibverbs = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1";
    let needed = format!("$(ldd {libibverbs} /usr/bin/fabric-check | grep -oP '(?<==> )/\\S+')");
    cluster.root("n1", &format!("cd /cluster; cp --parents --dereference {libibverbs} {needed} image"));
}

fn build_image(cluster: &Native) {
    cluster.root("n1", "cd /cluster; apptainer build --force app.sif image");
}

fn step(variables: &str, options: &str) -> String {
    format!(
        "cd /cluster; {variables} srun -N3 --fabric-check {REPORT} apptainer exec {options} app.sif /opt/app"
    )
}

#[test]
#[ignore = "`make long-test` runs it"]
fn an_apptainer_job_is_judged_by_its_images_libraries_mounts_and_variables() {
    let cluster = with_image();
    let codes = || findings(&cluster.report(), &["code"]);

    // The nodes have libibverbs, and this image has not. It lacks a library of fabric-check's own too.
    build_image(&cluster);
    let output = cluster.user(&step("", ""));
    output.exits(0).says("; NCCL 2.25.1 from /opt/nccl").says("libibverbs.so.1 is not found");
    assert_eq!(codes(), ["tcp-fallback"]);

    add_libibverbs(&cluster);
    build_image(&cluster);
    cluster.user(&step("LD_LIBRARY_PATH=/nowhere", "--cleanenv")).exits(0).says(PASS);
    assert_eq!(codes(), [""; 0]);

    // The nodes' own copy of the library does not make up for the image's.
    let hidden = "--env LD_LIBRARY_PATH=/nowhere";
    let output = cluster.user(&step("LD_LIBRARY_PATH=/cluster/image/opt/nccl", hidden));
    output.exits(69).says("app needs libnccl.so.2");
    let mounted = format!("{hidden} --bind /cluster/image/opt/nccl:/nowhere");
    cluster.user(&step("", &mounted)).exits(0).says("; NCCL 2.25.1 from /nowhere");

    cluster.user(&step("APPTAINERENV_NCCL_IB_HCA=mlx5_9", "")).exits(0).says("NCCL_IB_HCA=mlx5_9");
    cluster.user(&step("NCCL_NET_PLUGIN=absent", "")).exits(0).says("NCCL_NET_PLUGIN=absent");
    cluster.user(&step("NCCL_NET_PLUGIN=absent", "-e")).exits(0);
    assert_eq!(codes(), [""; 0]);

    cluster.everywhere("! ls -d /tmp/.tmp* /tmp/rootfs-* 2>/dev/null | grep .");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_pyxis_image_that_cannot_be_entered_is_not_judged_by_the_nodes_libraries() {
    let cluster = three_nodes();
    cluster.everywhere("cp /usr/bin/jq /tmp/layer/; touch /tmp/layer/libjq.so.1");
    for (image, reason) in
        [("nvcr.io#nvidia/pytorch", "not on the node yet"), ("/cluster/a.sqsh", "enroot cannot be run")]
    {
        let variables = format!("LD_LIBRARY_PATH=/tmp/layer PYXIS_CONTAINER_IMAGE={image}");
        let output =
            cluster.user(&format!("{variables} srun -N3 --fabric-check {REPORT} /tmp/layer/jq -n 1"));
        output.says(PASS).says(reason);
        assert_eq!(findings(&cluster.report(), &["code", "severity"]), ["not-inspected info"]);
    }
}
