//! Reads the ELF file of a program or a library, without running it.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::file::{FileHeader, parse_ident};
use elf::note::{Note, NoteGnuBuildId};
use elf::segment::SegmentTable;
use elf::{ElfStream, abi};
use fabric_check_core::doctor::software::{Damage, Program, TracedProgram};
use memchr::memmem;

const ELF64_HEADER_BYTES: u64 = 64;
/// The table of segments follows the header.
const MAX_HEADER_BYTES: u64 = 8 << 10;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const SEARCH_CHUNK_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 4096;
const MAX_CONSTANTS_BYTES: u64 = 64 << 20;
const MAX_RELEASE_CHARS: usize = 16;
const MAX_NOTE_BYTES: u64 = 1 << 16;

type Elf = ElfStream<AnyEndian, File>;

/// The dynamic loader that an ELF file names.
pub enum Loader {
    /// A library or a static program names no loader.
    Unnamed,
    Glibc(PathBuf),
    /// Only glibc's loader can list a program's libraries. Any other would run the program.
    Other,
}

/// Opening a pipe could block.
fn open_regular_file(path: &Path) -> Option<File> {
    if path.is_file() { File::open(path).ok() } else { None }
}

pub fn start_of(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular_file(path)?.take(max_bytes).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn open_elf(path: &Path) -> Option<Elf> {
    Elf::open_stream(open_regular_file(path)?).ok()
}

fn string_at(path: &Path, offset: u64) -> Option<String> {
    // The last byte is not read into, so a name that is too long still ends.
    let mut bytes = vec![0; MAX_NAME_BYTES + 1];
    File::open(path).ok()?.read_at(&mut bytes[..MAX_NAME_BYTES], offset).ok()?;
    Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.into())
}

fn interpreter(path: &Path) -> Option<PathBuf> {
    let elf = open_elf(path)?;
    let segment = elf.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP)?;
    string_at(path, segment.p_offset).map(PathBuf::from)
}

pub fn loader(path: &Path) -> Loader {
    let Some(loader) = interpreter(path) else { return Loader::Unnamed };
    let soname = dynamic_strings(&loader, abi::DT_SONAME).and_then(|mut names| names.pop());
    let has_glibc_name =
        soname.is_some_and(|name| name.starts_with("ld-linux") || name.starts_with("ld64.so"));
    if has_glibc_name && mentions(&loader, &["GLIBC_PRIVATE"]) == Some(true) {
        Loader::Glibc(loader)
    } else {
        Loader::Other
    }
}

/// The strings of the dynamic section's entries with this tag.
fn dynamic_strings(path: &Path, tag: i64) -> Option<Vec<String>> {
    let mut elf = open_elf(path)?;
    let entries: Vec<_> = elf.dynamic().ok()??.iter().collect();
    // The entry gives the string table's address in memory, and the segment that holds it gives its offset in the file.
    let table_address = entries.iter().find(|entry| entry.d_tag == abi::DT_STRTAB)?.d_val();
    let segment = elf.segments().iter().find(|segment| {
        segment.p_type == abi::PT_LOAD && table_address.wrapping_sub(segment.p_vaddr) < segment.p_filesz
    })?;
    let table_offset = segment.p_offset.checked_add(table_address.checked_sub(segment.p_vaddr)?)?;
    let tagged = entries.iter().filter(|entry| entry.d_tag == tag);
    tagged.map(|entry| string_at(path, table_offset.checked_add(entry.d_val())?)).collect()
}

/// A program's `DT_RPATH`, which unlike `DT_RUNPATH` also serves whatever the program's libraries load.
pub fn rpath(program: &Path) -> Option<String> {
    let folders = dynamic_strings(program, abi::DT_RPATH)?.pop()?;
    let origin = program.parent()?.to_str()?;
    Some(folders.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
}

/// An empty file counts, since that is what a full disk leaves of a program.
pub fn starts_as_elf(start: &[u8]) -> bool {
    start.iter().zip(abi::ELFMAGIC).all(|(&byte, magic)| byte == magic)
}

/// Whether an ELF file is shorter than its own headers say.
pub fn damage(path: &Path) -> Option<Damage> {
    let start = start_of(path, MAX_HEADER_BYTES).filter(|start| starts_as_elf(start))?;
    let length = path.metadata().ok()?.len();
    if length < ELF64_HEADER_BYTES {
        return Some(Damage::Fatal);
    }
    let identity = parse_ident::<AnyEndian>(&start[..abi::EI_NIDENT]).ok()?;
    let header = FileHeader::parse_tail(identity, &start[abi::EI_NIDENT..]).ok()?;
    let end_of_table =
        |offset: u64, count: u16, size: u16| offset.saturating_add(u64::from(count) * u64::from(size));
    let end_of_segments = end_of_table(header.e_phoff, header.e_phnum, header.e_phentsize);
    let table = start.get(usize::try_from(header.e_phoff).ok()?..usize::try_from(end_of_segments).ok()?);
    let mut segments =
        SegmentTable::new(header.endianness, header.class, table.unwrap_or_default()).into_iter();
    if end_of_segments > length
        || segments.any(|segment| {
            segment.p_type == abi::PT_LOAD
                && segment.p_filesz > 0
                && segment.p_offset.saturating_add(segment.p_filesz) > length
        })
    {
        return Some(Damage::Fatal);
    }
    (end_of_table(header.e_shoff, header.e_shnum, header.e_shentsize) > length).then_some(Damage::Harmless)
}

pub fn classify(as_found: &Path) -> Program {
    // `$ORIGIN` is the folder of the file itself, not that of a link to it.
    let path = fs::canonicalize(as_found).unwrap_or_else(|_| as_found.into());
    if let Some(damage) = damage(&path) {
        return Program::Damaged(damage);
    } else if open_elf(&path).is_none() {
        return Program::Opaque("an ELF file that cannot be read");
    }
    // The loader ignores the job's variables for such a program.
    if path.metadata().is_ok_and(|metadata| metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0) {
        return Program::Opaque("set-user-ID");
    }
    if let Some(loader) = interpreter(&path).filter(|loader| loader.is_absolute() && !loader.exists()) {
        return Program::Unrunnable(format!("needs the loader {}, which is not found", loader.display()));
    }
    match (loader(&path), path.to_str()) {
        (Loader::Unnamed, _) => Program::Opaque("linked statically"),
        (Loader::Glibc(_), Some(name)) => Program::Linked(TracedProgram {
            path: name.into(),
            needs: dynamic_strings(&path, abi::DT_NEEDED).unwrap_or_default(),
        }),
        _ => Program::Opaque("built for another loader"),
    }
}

/// Tells builds of a file apart, by the start of its build ID or else by its size.
pub fn build_label(path: &Path) -> Option<String> {
    short_build_id(path).or_else(|| Some(format!("{} bytes", path.metadata().ok()?.len())))
}

fn short_build_id(path: &Path) -> Option<String> {
    let mut elf = open_elf(path)?;
    let mut segments = elf.segments().clone();
    segments.retain(|segment| segment.p_type == abi::PT_NOTE && segment.p_filesz < MAX_NOTE_BYTES);
    segments.iter().find_map(|segment| {
        elf.segment_data_as_notes(segment).ok()?.find_map(|note| match note {
            Note::GnuBuildId(NoteGnuBuildId(id)) => {
                Some(id.iter().take(6).map(|byte| format!("{byte:02x}")).collect())
            }
            _ => None,
        })
    })
}

/// Gives the first dotted number that follows `prefix` among the file's constants. They are a small part of a
/// library that holds GPU code.
pub fn number_after(path: &Path, prefix: &str) -> Option<String> {
    let mut elf = open_elf(path)?;
    let section = *elf.section_header_by_name(".rodata").ok()??;
    let (constants, _) =
        (section.sh_size <= MAX_CONSTANTS_BYTES).then(|| elf.section_data(&section))?.ok()?;
    memmem::find_iter(constants, prefix).find_map(|start| {
        let after = constants[start + prefix.len()..].iter().map(|&byte| char::from(byte));
        // RCCL has a colon before its number.
        let after = after.skip_while(|c| matches!(c, ':' | ' '));
        let number: String =
            after.take_while(|c| matches!(c, '0'..='9' | '.')).take(MAX_RELEASE_CHARS).collect();
        number.contains('.').then_some(number)
    })
}

/// Whether a file holds any of `texts`, or `None` if it is unreadable or too large to search to its end.
pub fn mentions(path: &Path, texts: &[&str]) -> Option<bool> {
    let mut file = open_regular_file(path)?;
    // The end of each chunk stays in the window, since a text may straddle two chunks.
    let overlap = texts.iter().map(|text| text.len()).max()?;
    let mut window = Vec::new();
    for _ in 0..MAX_SEARCHED_BYTES / SEARCH_CHUNK_BYTES {
        window.drain(..window.len().saturating_sub(overlap));
        if file.by_ref().take(SEARCH_CHUNK_BYTES).read_to_end(&mut window).ok()? == 0 {
            return Some(false);
        }
        if texts.iter().any(|text| memmem::find(&window, text.as_bytes()).is_some()) {
            return Some(true);
        }
    }
    None
}
