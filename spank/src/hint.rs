//! A hint for `srun --fabric-check warn ./app`. Without the `=`, Slurm takes `warn` as the program.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use fabric_check_contract::request::flag_words;

/// The hint, if the step's program is only words of the flag and no such program exists.
pub fn for_missing_equals_sign(program: &str, exists: impl FnOnce(&str) -> bool) -> Option<String> {
    let valid = flag_words();
    let is_flag_word = |word: &str| valid.iter().any(|valid| valid.eq_ignore_ascii_case(word));
    (program.split(',').all(is_flag_word) && !exists(program)).then(|| {
        format!("Slurm takes `{program}` as the program to run; did you mean --fabric-check={program}?")
    })
}

/// sbatch exits on a script that it cannot open before it hands a plugin any option, so the hint has to come from
/// the command line itself.
pub fn for_command_line(arguments: &[OsString], exists: impl FnOnce(&str) -> bool) -> Option<String> {
    let flag_and_next = arguments.windows(2).find(|pair| pair[0] == "--fabric-check")?;
    for_missing_equals_sign(flag_and_next[1].to_str()?, exists)
}

/// Slurm looks for a program in the working directory as well as on the PATH.
pub fn program_exists(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    Path::new(name).is_file() || env::split_paths(&path).any(|folder| folder.join(name).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_the_flag_in_the_programs_place_get_a_hint() {
        for words in ["warn", "full,warn", "OFF", "strict"] {
            let hint = for_missing_equals_sign(words, |_| false).unwrap();
            assert!(hint.ends_with(&format!("did you mean --fabric-check={words}?")), "{hint}");
        }
    }

    #[test]
    fn only_the_word_after_the_bare_flag_gets_a_hint() {
        let hint =
            |line: &str| for_command_line(&line.split(' ').map(Into::into).collect::<Vec<_>>(), |_| false);
        assert!(hint("sbatch -N2 --fabric-check warn job.sh").is_some());
        for line in
            ["sbatch --fabric-check job.sh warn", "sbatch --fabric-check=full warn", "salloc --fabric-check"]
        {
            assert_eq!(hint(line), None, "{line}");
        }
    }

    #[test]
    fn a_program_that_exists_or_has_another_name_gets_none() {
        assert_eq!(for_missing_equals_sign("full", |_| true), None);
        for program in ["", ",", "app", "./warn", "warning", "warn,app", "(null)"] {
            assert_eq!(for_missing_equals_sign(program, |_| false), None, "{program}");
        }
    }
}
