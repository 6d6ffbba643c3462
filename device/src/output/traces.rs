//! The traces of chosen launches: a Parquet file for each of their issues, cache accesses and DRAM commands.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use enum_map::{Enum, EnumMap};
use warpstep_executor::{CodeTable, MakeObserver};
use warpstep_timing::event::{
    CacheId, DramCommand, Event, EventKind, EventKinds, NamedCounter, Observer, Record,
};
use warpstep_timing::{LINE_BYTES, LaunchId, OP_BYTES};

use super::parquet_table::Cell::{self, Number, Text};
use super::parquet_table::ParquetTable;
use crate::{Console, Error, Ranges, Result, Settings};

/// A file is `launch-N.KIND.parquet`. Where another process of the run has had a launch of that number, it is
/// `launch-N-2.KIND.parquet`, and so on.
const PREFIX: &str = "launch-";

#[derive(Clone, Copy, Enum)]
enum Kind {
    Issues,
    Accesses,
    Dram,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Issues, Self::Accesses, Self::Dram];

    fn ending(self) -> &'static str {
        match self {
            Self::Issues => ".issues.parquet",
            Self::Accesses => ".accesses.parquet",
            Self::Dram => ".dram.parquet",
        }
    }
}

/// Makes a run's folder of traces, and removes those of an earlier run from it.
pub(super) fn start(folder: &Path) -> Result<()> {
    let is_trace = |name: &str| {
        let numbers = Kind::ALL
            .iter()
            .find_map(|kind| name.strip_prefix(PREFIX)?.strip_suffix(kind.ending()));
        numbers.is_some_and(|numbers| {
            numbers
                .split('-')
                .all(|number| number.parse::<u64>().is_ok())
        })
    };
    let clear = || {
        fs::create_dir_all(folder)?;
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(is_trace) {
                fs::remove_file(entry.path())?;
            }
        }
        io::Result::Ok(())
    };
    clear().map_err(|error| Error::Settings(cannot_write(folder, &error)))
}

fn cannot_write(folder: &Path, error: &dyn std::error::Error) -> String {
    format!("cannot write traces in {}: {error}", folder.display())
}

/// Where a process's traces go.
#[derive(Clone)]
pub(super) struct Traces {
    folder: PathBuf,
    launches: Option<Ranges>,
    has_traced: Arc<AtomicBool>,
    console: Arc<dyn Console>,
}

impl Traces {
    pub fn named_by(settings: &Settings, console: Arc<dyn Console>) -> Option<Self> {
        Some(Self {
            folder: settings.trace.clone()?,
            launches: settings.trace_launches.clone(),
            has_traced: Arc::default(),
            console,
        })
    }

    /// Says so, once, if no timed launch was among the chosen ones.
    pub fn warn_if_none(&self) {
        if !self.has_traced.swap(true, Relaxed) {
            self.console
                .warn("no timed launch is among --trace-launches; --stats gives their numbers");
        }
    }

    /// See [`super::Outputs::tracer`].
    pub fn tracer(&self, launch: u64) -> Option<MakeObserver> {
        if self
            .launches
            .as_ref()
            .is_some_and(|chosen| !chosen.contains(launch))
        {
            return None;
        }
        let traces = self.clone();
        Some(Box::new(move |code| {
            traces.has_traced.store(true, Relaxed);
            let files = Files {
                traces: traces.clone(),
                launch,
                stem: None,
                tables: EnumMap::default(),
                has_failed: false,
            };
            Box::new(Tracer { code, files })
        }))
    }
}

/// One launch's files. Each is made with its first row.
struct Files {
    traces: Traces,
    launch: u64,
    /// What their names start with, once the first has been made.
    stem: Option<String>,
    tables: EnumMap<Kind, Option<ParquetTable>>,
    has_failed: bool,
}

impl Files {
    fn add(&mut self, kind: Kind, row: &[(&str, Cell)]) {
        if self.has_failed {
            return;
        }
        let mut add = || match &mut self.tables[kind] {
            Some(table) => table.add(row),
            None => {
                let table = ParquetTable::new(self.create(kind)?, row)?;
                self.tables[kind].insert(table).add(row)
            }
        };
        let result = add();
        self.check(result);
    }

    /// The file of issues is made first, whatever the kind, since that takes the launch's name.
    fn create(&mut self, kind: Kind) -> io::Result<File> {
        let folder = &self.traces.folder;
        let mut attempt = 1;
        while self.stem.is_none() {
            fs::create_dir_all(folder)?;
            let stem = match attempt {
                1 => format!("{PREFIX}{}", self.launch),
                _ => format!("{PREFIX}{}-{attempt}", self.launch),
            };
            match File::create_new(folder.join(stem.clone() + Kind::Issues.ending())) {
                Ok(_) => self.stem = Some(stem),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
                Err(error) => return Err(error),
            }
        }
        File::create(folder.join(self.stem.clone().unwrap_or_default() + kind.ending()))
    }

    fn check(&mut self, result: parquet::errors::Result<()>) {
        if let Err(error) = result
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.traces
                .console
                .fail(&cannot_write(&self.traces.folder, &error));
        }
    }
}

struct Tracer {
    code: CodeTable,
    files: Files,
}

impl Observer for Tracer {
    fn wants(&self) -> EventKinds {
        EventKind::Issue | EventKind::CacheAccess | EventKind::Dram
    }

    fn observe(
        &mut self,
        &Record {
            cycle,
            origin,
            event,
        }: &Record,
    ) {
        let line = self
            .code
            .lines
            .get(origin.instruction as usize)
            .copied()
            .unwrap_or(0);
        let mut row = smallvec::SmallVec::<[_; 12]>::from_slice(&[
            ("cycle", Number(cycle.0)),
            ("sm", Number(origin.sm.index() as u64)),
            ("block", Number(origin.block.into())),
            ("warp", Number(origin.warp.into())),
            ("line", Number(line.into())),
        ]);
        let kind = match event {
            Event::Issue {
                op,
                lanes,
                stalled,
                reason,
                ..
            } => {
                let listed = &self.code.ops[op as usize];
                row.extend([
                    ("pc", Number(u64::from(op) * OP_BYTES)),
                    ("instruction", Text(&listed.text)),
                    ("class", Text(&listed.class)),
                    ("lanes", Number(lanes.into())),
                    ("stalled", Number(stalled)),
                    ("reason", Text(reason.into())),
                ]);
                Kind::Issues
            }
            Event::CacheAccess {
                cache,
                kind,
                line,
                sectors,
                hits,
            } => {
                let (level, unit) = match cache {
                    CacheId::L1 => ("l1", origin.sm.index()),
                    CacheId::Constant => ("constant", origin.sm.index()),
                    CacheId::Instruction => ("instruction", origin.sm.index()),
                    CacheId::L2(slice) => ("l2", slice.into()),
                };
                row.extend([
                    ("cache", Text(level)),
                    ("unit", Number(unit as u64)),
                    ("kind", Text(kind.into())),
                    ("address", Number(line * LINE_BYTES)),
                    ("sectors", Number(sectors.into())),
                    ("hit", Number(hits.into())),
                ]);
                Kind::Accesses
            }
            Event::Dram {
                channel,
                bank,
                row: dram_row,
                command,
            } => {
                let command = match command {
                    DramCommand::Activate => "activate",
                    DramCommand::Read => "read",
                    DramCommand::Write => "write",
                };
                row.extend([
                    ("channel", Number(channel.into())),
                    ("bank", Number(bank.into())),
                    ("row", Number(dram_row)),
                    ("command", Text(command)),
                ]);
                Kind::Dram
            }
            _ => return,
        };
        self.files.add(kind, &row);
    }

    fn end_launch(&mut self, _: LaunchId) -> Vec<NamedCounter> {
        for table in std::mem::take(&mut self.files.tables)
            .into_values()
            .flatten()
        {
            self.files.check(table.close());
        }
        Vec::new()
    }
}
