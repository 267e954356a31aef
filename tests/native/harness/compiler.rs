//! Small programs and libraries for a test, built on this machine and put in the folder that all nodes see.

use std::fs;
use std::process::Command;

use super::Native;

impl Native {
    /// `path` is under `/cluster`. Later files can link this library with `-l:NAME`.
    pub fn build_library(&self, path: &str, source: &str, options: &str) {
        let name = path.rsplit('/').next().unwrap();
        self.compile(path, source, &format!("-shared -fPIC -nostdlib -Wl,-soname,{name} {options}"));
        fs::copy(self.folder.join(&path["/cluster/".len()..]), self.folder.join(name)).unwrap();
    }

    /// The program does nothing.
    pub fn build_program(&self, path: &str, options: &str) {
        self.compile(path, "int main(void) {}", options);
    }

    fn compile(&self, path: &str, source: &str, options: &str) {
        let file = path.strip_prefix("/cluster/").unwrap();
        fs::create_dir_all(self.folder.join(file).parent().unwrap()).unwrap();
        fs::write(self.folder.join("source.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler
            .arg(self.folder.join("source.c"))
            .arg("-o")
            .arg(self.folder.join(file))
            .arg("-L")
            .arg(&self.folder);
        let output = compiler.arg("-Wl,--no-as-needed").args(options.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
