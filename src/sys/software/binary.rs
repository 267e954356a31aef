//! What a program's or a library's file says of it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::note::Note;
use elf::{ElfStream, abi};
use fabric_check_core::doctor::examiner::Program;
use memchr::memmem;

/// Programs that run another, or load what a script tells them to. A name may go on with a version.
const LAUNCHERS: [&str; 42] = [
    "apptainer",
    "bash",
    "ch-run",
    "chrt",
    "compute-sanitizer",
    "csh",
    "dash",
    "docker",
    "enroot",
    "env",
    "gdb",
    "hwloc-bind",
    "java",
    "julia",
    "ksh",
    "ltrace",
    "lua",
    "mpiexec",
    "mpirun",
    "ncu",
    "nice",
    "node",
    "nohup",
    "nsys",
    "numactl",
    "perf",
    "perl",
    "podman",
    "python",
    "ruby",
    "sh",
    "shifter",
    "singularity",
    "stdbuf",
    "strace",
    "taskset",
    "tcsh",
    "time",
    "timeout",
    "uv",
    "valgrind",
    "zsh",
];
const MAX_SEARCHED: u64 = 64 << 20;
const MAX_NAME: usize = 4096;

type Elf = ElfStream<AnyEndian, File>;

fn open(path: &Path) -> Option<Elf> {
    Elf::open_stream(File::open(path.is_file().then_some(path)?).ok()?).ok()
}

fn text_at(path: &Path, offset: u64) -> Option<String> {
    let mut bytes = vec![0; MAX_NAME];
    File::open(path).ok()?.read_at(&mut bytes, offset).ok()?;
    String::from_utf8(bytes.split(|&byte| byte == 0).next()?.into()).ok()
}

fn interpreter(path: &Path, elf: &Elf) -> Option<PathBuf> {
    let segment = elf.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP)?;
    text_at(path, segment.p_offset).map(PathBuf::from)
}

/// `None` if the file names no loader, and `Some(None)` if it is not glibc's: any other would run the program.
pub fn loader(path: &Path) -> Option<Option<PathBuf>> {
    let loader = interpreter(path, &open(path)?)?;
    let own_name = open(&loader).and_then(|mut elf| names(&loader, &mut elf, abi::DT_SONAME)?.pop());
    let is_named_so =
        own_name.is_some_and(|name| name.starts_with("ld-linux") || name.starts_with("ld64.so"));
    Some((is_named_so && mentions(&loader, &["GLIBC_PRIVATE"]) == Some(true)).then_some(loader))
}

/// The texts of the dynamic section's entries with this tag.
fn names(path: &Path, elf: &mut Elf, tag: i64) -> Option<Vec<String>> {
    let entries: Vec<_> = elf.dynamic().ok()??.iter().map(|entry| (entry.d_tag, entry.d_val())).collect();
    let names = entries.iter().find(|entry| entry.0 == abi::DT_STRTAB)?.1;
    let holds_names = |it: &&elf::segment::ProgramHeader| {
        it.p_type == abi::PT_LOAD && names.wrapping_sub(it.p_vaddr) < it.p_filesz
    };
    let segment = elf.segments().iter().find(holds_names)?;
    let start = segment.p_offset.checked_add(names.checked_sub(segment.p_vaddr)?)?;
    entries
        .iter()
        .filter(|entry| entry.0 == tag)
        .map(|entry| text_at(path, start.checked_add(entry.1)?))
        .collect()
}

/// `DT_RPATH`, which unlike `DT_RUNPATH` also serves whatever the program's libraries load.
pub fn inherited_path(program: &Path) -> Option<String> {
    let (list, origin) =
        (names(program, &mut open(program)?, abi::DT_RPATH)?.pop()?, program.parent()?.to_str()?);
    Some(list.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
}

pub fn classify(found: &Path) -> Program {
    // `$ORIGIN` is the folder of the file itself.
    let path = fs::canonicalize(found).unwrap_or_else(|_| found.into());
    let is_launcher = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        LAUNCHERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let Some(mut elf) = open(&path) else {
        return Program::Opaque(if File::open(&path).is_ok() { "a script" } else { "unreadable" });
    };
    match (loader(&path), path.to_str()) {
        _ if is_launcher(found) || is_launcher(&path) => Program::Opaque("an interpreter or a launcher"),
        // The loader then ignores the job's variables.
        _ if path.metadata().is_ok_and(|it| it.mode() & 0o6000 != 0) => Program::Opaque("set-user-ID"),
        (None, _) => Program::Opaque("linked statically"),
        (Some(Some(_)), Some(name)) => Program::Linked {
            path: name.into(),
            needs: names(&path, &mut elf, abi::DT_NEEDED).unwrap_or_default(),
        },
        _ => Program::Opaque("built for another loader"),
    }
}

/// The start of its build id, or else its size.
pub fn build(path: &Path) -> Option<String> {
    let by_id = || {
        let mut elf = open(path)?;
        let segments: Vec<_> = elf
            .segments()
            .iter()
            .filter(|it| it.p_type == abi::PT_NOTE && it.p_filesz < 1 << 16)
            .copied()
            .collect();
        segments.iter().find_map(|segment| {
            elf.segment_data_as_notes(segment).ok()?.find_map(|note| match note {
                Note::GnuBuildId(id) => Some(id.0.iter().take(6).map(|byte| format!("{byte:02x}")).collect()),
                _ => None,
            })
        })
    };
    by_id().or_else(|| Some(format!("{} bytes", path.metadata().ok()?.len())))
}

/// `None` if it cannot be read, or is too large to search to its end.
pub fn mentions(path: &Path, texts: &[&str]) -> Option<bool> {
    const PIECE: u64 = 1 << 20;
    let mut file = File::open(path.is_file().then_some(path)?).ok()?;
    let (mut window, overlap) = (Vec::new(), texts.iter().map(|text| text.len()).max()?);
    for _ in 0..MAX_SEARCHED / PIECE {
        window.drain(..window.len().saturating_sub(overlap));
        if file.by_ref().take(PIECE).read_to_end(&mut window).ok()? == 0 {
            return Some(false);
        } else if texts.iter().any(|text| memmem::find(&window, text.as_bytes()).is_some()) {
            return Some(true);
        }
    }
    None
}
