//! The files that settings can name, and how a run starts them.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use warpstep_executor::checker::SARIF_FRAME;

use super::journal::{Journal, Layout, Run};
use super::{Signature, stats, timeline, traces};
use crate::{Gpu, Result, Settings};

/// A file that the user has asked for.
pub(super) struct File<'a> {
    path: &'a PathBuf,
    layout: Layout,
}

impl File<'_> {
    pub fn open(self) -> Result<Arc<Journal>> {
        Journal::open(self.path, self.layout)
    }
}

pub(super) struct Files<'a> {
    pub statistics: Option<File<'a>>,
    pub timeline: Option<File<'a>>,
    pub sarif: Option<File<'a>>,
}

impl<'a> Files<'a> {
    /// `gpu` is the first of the run's.
    pub fn named_by(settings: &'a Settings, gpu: &Gpu) -> Self {
        Self {
            statistics: settings.stats.as_ref().map(|path| File {
                path,
                layout: stats::layout(gpu),
            }),
            timeline: settings.timeline.as_ref().map(|path| File {
                path,
                layout: timeline::layout(),
            }),
            sarif: settings.vigilance.sarif.as_ref().map(|path| File {
                path,
                layout: sarif_layout(),
            }),
        }
    }

    fn iter(&self) -> impl Iterator<Item = &File<'a>> {
        [&self.statistics, &self.timeline, &self.sarif]
            .into_iter()
            .flatten()
    }
}

fn sarif_layout() -> Layout {
    Layout {
        contents: "findings",
        signature: Signature {
            name: "a SARIF log",
            start: "{",
            marks: &[r#""driver":{"name":"warpstep""#],
        },
        opening: SARIF_FRAME[0].into(),
        closing: |_| SARIF_FRAME[1].into(),
    }
}

/// Replaces the files that these settings name with empty ones, except those of runs that go on beside this one. A
/// device adds to whatever they hold. Nothing is changed if one is a file of another kind. Returns the files that were
/// kept.
pub fn start_files<'a>(settings: &'a Settings, gpu: &Gpu) -> Result<Vec<&'a PathBuf>> {
    let files = Files::named_by(settings, gpu);
    for file in files.iter() {
        file.layout.check(file.path)?;
    }
    if let Some(folder) = &settings.trace {
        traces::start(folder)?;
    }
    let run = LazyCell::new(Run::this);
    let mut kept = Vec::new();
    for file in files.iter() {
        if file.layout.start(file.path, run.as_ref())? {
            kept.push(file.path);
        }
    }
    Ok(kept)
}
