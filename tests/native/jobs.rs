//! Submitting a batch job, and reading what became of it.

use crate::support::*;

/// A batch job. Its script runs on n1 unless it says otherwise.
pub struct BatchJob<'a> {
    cluster: &'a Native,
    pub id: String,
}

/// A job that has ended.
#[derive(Debug)]
pub struct Ended {
    /// Its state and its exit code, as in `FAILED 69:0`.
    pub state: String,
    pub admin_comment: String,
    pub output: String,
}

impl<'a> BatchJob<'a> {
    pub fn submit(cluster: &'a Native, options: &str, script: &str) -> Self {
        Self::submit_after(cluster, "", options, script)
    }

    /// The shell runs `commands` before it calls sbatch.
    pub fn submit_after(cluster: &'a Native, commands: &str, options: &str, script: &str) -> Self {
        let submit = format!(
            "{commands}\nsbatch --parsable -o /tmp/layer/out.%j {options} <<'END'\n#!/bin/bash\n{script}\nEND"
        );
        Self { cluster, id: cluster.user(&submit).exits(0).stdout.trim().into() }
    }

    pub fn run(cluster: &'a Native, options: &str, script: &str) -> Ended {
        Self::submit(cluster, options, script).finish()
    }

    /// `field` is one of squeue's `--Format`.
    pub fn field(&self, field: &str) -> String {
        let listing = self
            .cluster
            .root("n1", &format!("squeue --noheader --states=all --jobs={} --Format={field}:", self.id));
        listing.lines().next().unwrap_or_default().into()
    }

    /// Waits until a shell condition holds on n1.
    pub fn until(&self, condition: &str) {
        self.cluster.root(
            "n1",
            &format!("job={}; until {condition}; do ((SECONDS < 240)); sleep 0.1; done", self.id),
        );
    }

    pub fn output(&self) -> String {
        self.cluster.everywhere(&format!("cat /tmp/layer/out.{} 2>/dev/null || true", self.id)).concat()
    }

    pub fn finish(self) -> Ended {
        self.until("[[ ! $(squeue --noheader --jobs=$job) ]]");
        let exit_code = format!("scontrol show job {} | grep -o -m1 ' ExitCode=.*' | cut -d= -f2", self.id);
        Ended {
            state: format!("{} {}", self.field("State"), self.cluster.root("n1", &exit_code)),
            admin_comment: self.field("admin_comment").replace("(null)", ""),
            output: self.output(),
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn completed(&self) -> &Self {
        assert_eq!((&*self.state, &*self.admin_comment), ("COMPLETED 0:0", ""), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn was_refused(&self) -> &Self {
        assert_eq!(self.state, "FAILED 69:0", "{self:#?}");
        self.shows("job not started")
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        assert!(self.output.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn shows_times(&self, text: &str, times: usize) -> &Self {
        assert_eq!(self.output.matches(text).count(), times, "{text:?} in {self:#?}");
        self
    }
}
