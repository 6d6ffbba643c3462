//! Decides whether a run starts an output file afresh, or adds to it because it runs together with the file's writers.
//!
//! The runs that have named a file are listed in the user's cache, so that the file itself is the same every time.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use warpstep_executor::jit::Store;
use xxhash_rust::xxh3::xxh3_128;

use crate::variables::variable;

const CACHE_BYTES: u64 = 8 << 20;

/// The variables in which launchers give a process its rank: Open MPI, PMIx, MPICH, PyTorch's and Slurm's.
const RANKS: [&str; 5] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID"];
/// Those that name a job on all its hosts. Without any, a job is the children of one process.
const JOBS: [&[&str]; 3] =
    [&["PMIX_NAMESPACE"], &["OMPI_MCA_ess_base_jobid"], &["SLURM_JOB_ID", "SLURM_STEP_ID"]];

/// A process that no other is mistaken for, on any host or after its id has been used again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Process {
    boot: String,
    id: u32,
    start_time: String,
}

/// What Linux says about a process.
struct Status {
    process: Process,
    is_zombie: bool,
    ignores_interrupts: bool,
}

impl Status {
    fn of(id: u32) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?).into_owned();
        // The second field is the command's name, in brackets, which may hold anything.
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let ignored: u64 = field(33)?.parse().ok()?;
        let interrupts = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGQUIT - 1);
        Some(Self {
            process: Process { boot, id, start_time: field(22)?.into() },
            is_zombie: field(3)? == "Z",
            ignores_interrupts: ignored & interrupts == interrupts,
        })
    }
}

/// One use of the command.
#[derive(Serialize, Deserialize)]
struct Run {
    process: Process,
    parent: Option<Process>,
    /// What its launcher calls the job, and its rank in that.
    job: Option<String>,
    rank: Option<String>,
    /// Whether a script started it with `&`. A shell then makes it ignore the terminal's signals.
    is_in_background: bool,
}

impl Run {
    fn this() -> Option<Self> {
        let own = Status::of(std::process::id())?;
        let parent = Status::of(std::os::unix::process::parent_id());
        let text = |name: &&str| Some(variable(name)?.to_string_lossy().into_owned());
        let job = |names: &&[&str]| Some(names.iter().map(text).collect::<Option<Vec<_>>>()?.join("."));
        Some(Self {
            is_in_background: own.ignores_interrupts
                && parent.as_ref().is_some_and(|it| !it.ignores_interrupts),
            process: own.process,
            parent: parent.map(|parent| parent.process),
            job: JOBS.iter().find_map(job),
            rank: RANKS.iter().find_map(text),
        })
    }

    fn is_sibling_of(&self, other: &Run) -> bool {
        self.parent.is_some() && self.parent == other.parent
    }

    /// Whether an earlier run is still going, or was started beside this one with nothing to order them.
    fn is_beside(&self, earlier: &Run) -> bool {
        let is_sibling = self.is_sibling_of(earlier);
        let status = Status::of(earlier.process.id).filter(|status| status.process == earlier.process);
        // A zombie has not been waited for, so its parent cannot have meant this run to come after it.
        let is_going = status.is_some_and(|status| !status.is_zombie || is_sibling);
        is_going || is_sibling && self.is_in_background && earlier.is_in_background
    }

    /// Whether it is a rank of the same job as the earlier runs, and no repetition of any.
    fn is_new_rank(&self, earlier: &[Run]) -> bool {
        let is_other_rank = |other: &Run| {
            let is_same_job = self.job == other.job && (self.job.is_some() || self.is_sibling_of(other));
            is_same_job && other.rank.is_some() && other.rank != self.rank
        };
        self.rank.is_some() && !earlier.is_empty() && earlier.iter().all(is_other_rank)
    }
}

/// Lists this run among a file's writers. Tells whether the others stay on that list, and their items in the file.
///
/// The caller holds the file's lock.
pub(super) fn join(path: &Path) -> bool {
    let (Some(store), Some(run), Ok(path)) = (Store::cache("runs"), Run::this(), path.canonicalize()) else {
        return false;
    };
    let store = store.with_size(CACHE_BYTES);
    let key = xxh3_128(path.as_os_str().as_bytes());
    let listed = store.get(key).and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let mut runs: Vec<Run> = listed.unwrap_or_default();
    let joins = run.is_new_rank(&runs) || runs.iter().rev().any(|earlier| run.is_beside(earlier));
    if !joins {
        runs.clear();
    }
    runs.push(run);
    // Without the list, a later run replaces the file. A process that loses items in that way marks it as partial.
    let _ = serde_json::to_vec(&runs).map(|bytes| store.put(key, &bytes));
    joins
}
