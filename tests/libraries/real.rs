//! Installs the real libraries, starts them on a made-up node, and reads from their logs what they have chosen.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, process};

use fabric_check_contract::settings::{Library, Release};

use crate::node::{INTERFACES, Node};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries");
const INSTALLED: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/libraries");

/// One release of a library.
pub struct Real {
    pub library: Library,
    pub release: Release,
    /// The shared library that is started.
    pub file: PathBuf,
    preload: Option<PathBuf>,
    command: Vec<String>,
}

pub static NCCL: LazyLock<[Real; 2]> =
    LazyLock::new(|| ["2.27.7", "2.32.7"].map(|release| nccl(release, "ncclNetIb")));
pub static NCCL_SOCKETS: LazyLock<[Real; 2]> =
    LazyLock::new(|| ["2.27.7", "2.32.7"].map(|release| nccl(release, "ncclNetSocket")));
pub static NVSHMEM: LazyLock<[Real; 2]> = LazyLock::new(|| ["3.7.2", "3.8.0"].map(nvshmem));
/// The first is Debian's.
pub static UCX: LazyLock<[Real; 2]> =
    LazyLock::new(|| [ucx(Path::new("/usr")), ucx(&install("ucx", "1.22.0").join("libucx"))]);

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(INSTALLED).join("programs");
    fs::create_dir_all(&folder).unwrap();
    for name in ["libibverbs.so", "libibverbs.so.1"] {
        compile("verbs.c", &folder.join(name), &["-shared", "-Wl,--version-script=programs/verbs.map"]);
    }
    compile("node.c", &folder.join("node.so"), &["-shared"]);
    for name in ["start-nccl", "start-nvshmem"] {
        compile(&format!("{name}.c"), &folder.join(name), &[]);
    }
    folder
});

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// The file is replaced in one step, since another run of the tests may be using it.
fn compile(source: &str, file: &Path, options: &[&str]) {
    let new = file.with_extension(process::id().to_string());
    let mut compiler = Command::new("cc");
    output_of(
        compiler
            .current_dir(SOURCES)
            .args(["-fPIC", &format!("programs/{source}"), "-o"])
            .arg(&new)
            .args(options),
    );
    fs::rename(new, file).unwrap();
}

fn install(library: &str, release: &str) -> PathBuf {
    let folder = Path::new(INSTALLED).join(format!("{library}-{release}"));
    output_of(Command::new(Path::new(SOURCES).join("install")).arg(&folder).args([library, release]));
    folder
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

fn file_starting_with(folder: &Path, start: &str) -> Option<PathBuf> {
    glob::glob(&format!("{}/**/{start}*", folder.display())).unwrap().find_map(Result::ok)
}

fn nccl(release: &str, transport: &str) -> Real {
    let file = install("nccl", release).join("nvidia/nccl/lib/libnccl.so.2");
    let symbols = output_of(Command::new("nm").args(["--no-sort", "--defined-only"]).arg(&file));
    let offset = |symbol: &str| {
        let line = symbols.lines().find(|line| line.rsplit(' ').next() == Some(symbol)).expect(symbol);
        i64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap()
    };
    let distance = offset(transport) - offset("ncclGetVersion");
    let command = vec![text(&PROGRAMS.join("start-nccl")), text(&file), distance.to_string()];
    Real { library: Library::Nccl, release: Release::parse(release).unwrap(), file, preload: None, command }
}

fn nvshmem(release: &str) -> Real {
    let file = file_starting_with(&install("nvshmem", release), "nvshmem_transport_ibrc.so.").unwrap();
    let command = vec![text(&PROGRAMS.join("start-nvshmem")), text(&file)];
    Real {
        library: Library::Nvshmem,
        release: Release::parse(release).unwrap(),
        file,
        preload: None,
        command,
    }
}

fn ucx(prefix: &Path) -> Real {
    // The wheel's program does not find the wheel's libraries by itself.
    let program = [
        "ld.so".into(),
        "--library-path".into(),
        text(&prefix.join("lib")),
        text(&prefix.join("bin/ucx_info")),
    ];
    let about = output_of(Command::new(&program[0]).args(&program[1..]).arg("-v"));
    let release = about.split_whitespace().find_map(Release::parse).expect(&about);
    let libraries = output_of(Command::new(&program[0]).arg("--list").args(&program[1..]));
    let file =
        libraries.split_whitespace().find(|word| word.ends_with("/libucs.so.0")).expect(&libraries).into();
    let preload = PROGRAMS.join(format!("ucx-{release}-ports.so"));
    compile("ucx-ports.c", &preload, &["-shared", "-I", &text(&prefix.join("include"))]);
    let command = [&program[..], &["-p".into(), "-ut".into()]].concat();
    Real { library: Library::Ucx, release, file, preload: Some(preload), command }
}

impl Real {
    /// Has the job load UCX from the node's folder `ucx/lib`, as a module of HPC-X would.
    pub fn install_on(&self, node: &mut Node) {
        let folder = node.path("ucx/lib");
        fs::create_dir_all(&folder).unwrap();
        symlink(&self.file, folder.join("libucs.so.0")).unwrap();
        node.set("LD_LIBRARY_PATH", folder.display());
    }

    /// The command that starts the library on the node. It sets none of the library's lists.
    pub fn command(&self, node: &Node) -> Vec<String> {
        let own_ucx = Some(node.path("ucx/lib/libucs.so.0")).filter(|path| path.exists());
        let preloads = [Some(PROGRAMS.join("node.so")), self.preload.clone(), own_ucx];
        let preloads: Vec<_> = preloads.iter().flatten().map(|path| text(path)).collect();
        let mut words = vec![
            "env".into(),
            format!("LD_PRELOAD={}", preloads.join(" ")),
            format!("NODE={}", node.path("").display()),
            format!("PORTS={}", node.ports),
            format!("INTERFACES={}", INTERFACES.join(" ")),
            "NCCL_DEBUG=INFO".into(),
            "NVSHMEM_DEBUG=INFO".into(),
            // These keep UCX off the machine's own devices, and spare it half a second of patching.
            "UCX_MODULES=none".into(),
            "UCX_MEM_EVENTS=no".into(),
            // Otherwise NVSHMEM searches the machine's own sysfs for a RoCE port's GID.
            "NVSHMEM_IB_GID_INDEX=0".into(),
        ];
        words.extend(
            (self.library != Library::Ucx).then(|| format!("LD_LIBRARY_PATH={}", PROGRAMS.display())),
        );
        [words, self.command.clone()].concat()
    }

    /// The ports that the library takes, each as `DEVICE:PORT`. NVSHMEM repeats a port for each of its processes.
    pub fn choice(&self, node: &Node) -> Vec<String> {
        self.choice_in(&node.run(&self.command(node)), node)
    }

    pub fn choice_in(&self, log: &str, node: &Node) -> Vec<String> {
        let after = |mark: &'static str| log.lines().filter_map(move |line| Some(line.split_once(mark)?.1));
        let has_run =
            ["init returned", "# UCP context", "Invalid value for"].iter().any(|mark| log.contains(mark));
        assert!(has_run, "{:?} {} did not run on {node:#?}: {log}", self.library, self.release);
        match self.library {
            // `NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_2:2/RoCE [RO]; OOB eno1:127.0.0.1<0>`
            Library::Nccl => {
                let words = after(" : Using ").flat_map(|line| line.split(';').next().unwrap().split(' '));
                let names = words.filter_map(|word| word.split_once(']')?.1.split('/').next());
                // A rail and a plane may follow the port.
                let port = |name: &str| name.split(':').take(2).collect::<Vec<_>>().join(":");
                names.filter(|name| !name.is_empty()).map(port).collect()
            }
            // `Ordered list of devices for assignment - idx=0 (of 3), device id=0, port_num=1`
            Library::Nvshmem => after("), device id=")
                .map(|rest| {
                    let (index, port) = rest.split_once(", port_num=").unwrap();
                    format!("{}:{}", node.devices().nth(index.parse().unwrap()).unwrap().0, port.trim())
                })
                .collect(),
            _ => after(" rc_verbs/").map(String::from).collect(),
        }
    }

    #[track_caller]
    pub fn assert_same_choice(&self, node: &Node) -> Vec<String> {
        let mut real = self.choice(node);
        real.dedup();
        let ours = node.our_choice(self.library, self.release);
        assert_eq!(ours, real, "ours, and that of {:?} {}, on {node:#?}", self.library, self.release);
        real
    }
}
