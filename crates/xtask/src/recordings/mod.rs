//! What is recorded on a GPU, and how it is kept in `tests/recorded`.
//!
//! The evidence of a program has a folder, with one JSON file for each scenario and a copy of the
//! sources as they were built. The tests read only that folder, so the originals may be edited.

mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cuwhy_evidence::{Evidence, Source};

use crate::scenarios::{self, Scenario};

/// The name by which a scenario's `// only` line admits a GPU. Some of the others could hang one.
pub const GPU_BUILD: &str = "gpu";

/// The one program that is not a `.cu` file.
pub const PYTHON_PROGRAM: &str = "frameworks";

/// A program in `tests/programs` whose scenarios are run on a GPU.
pub struct RecordedProgram {
    /// Without its extension.
    pub name: &'static str,
    /// For nvcc.
    pub flags: &'static str,
    pub keeps: Kept,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// What cuwhy saw, which the tests put through the rules.
    Evidence,
    /// What the program printed, which the emulator must match.
    Output,
    /// The same, of a correct program: it must also print that with its kernels checked.
    CheckedOutput,
}

const RUNTIME: &str = "-g -lineinfo -arch=sm_90";
const RELOCATABLE: &str = "-g -lineinfo -arch=sm_90 -rdc=true";
const RUNTIME_AND_DRIVER: &str = "-g -lineinfo -arch=sm_90 -lcuda";
const WITH_NVRTC: &str = "-g -lineinfo -arch=sm_90 -lcuda -lnvrtc";
const WITH_LIBRARIES: &str = "-g -lineinfo -arch=sm_90 -lcublas -lcurand";
pub const PER_THREAD_STREAMS: &str = "-g -lineinfo -arch=sm_90 --default-stream per-thread";

pub const PROGRAMS: &[RecordedProgram] = &[
    RecordedProgram::new("gpu", RUNTIME, Kept::Evidence),
    RecordedProgram::new("causes", RUNTIME, Kept::Evidence),
    RecordedProgram::new("faults", RUNTIME, Kept::Evidence),
    RecordedProgram::new("trails", RUNTIME, Kept::Evidence),
    RecordedProgram::new("races", RUNTIME, Kept::Evidence),
    RecordedProgram::new("streams", RUNTIME, Kept::Evidence),
    RecordedProgram::new("refusals", RUNTIME, Kept::Evidence),
    RecordedProgram::new("hardware", RUNTIME_AND_DRIVER, Kept::Evidence),
    RecordedProgram::new("unnoticed", RUNTIME_AND_DRIVER, Kept::Evidence),
    RecordedProgram::new("transfers", RUNTIME, Kept::Evidence),
    RecordedProgram::new("async_copies", RUNTIME, Kept::Evidence),
    RecordedProgram::new("driver", RUNTIME_AND_DRIVER, Kept::Evidence),
    RecordedProgram::new("pools", WITH_NVRTC, Kept::Evidence),
    RecordedProgram::new(PYTHON_PROGRAM, "", Kept::Evidence),
    RecordedProgram::new("per_thread", PER_THREAD_STREAMS, Kept::CheckedOutput),
    RecordedProgram::new("runtime", RUNTIME, Kept::Output),
    RecordedProgram::new("kernels", RUNTIME, Kept::CheckedOutput),
    RecordedProgram::new("clusters", RUNTIME, Kept::Output),
    RecordedProgram::new("children", RELOCATABLE, Kept::Output),
    RecordedProgram::new("textures", RUNTIME, Kept::Output),
    RecordedProgram::new("math_libraries", WITH_LIBRARIES, Kept::Output),
    RecordedProgram::new("contexts", WITH_NVRTC, Kept::Output),
];

impl RecordedProgram {
    const fn new(name: &'static str, flags: &'static str, keeps: Kept) -> Self {
        Self { name, flags, keeps }
    }
}

pub fn source_name(program: &str) -> String {
    let extension = if program == PYTHON_PROGRAM {
        "py"
    } else {
        "cu"
    };
    format!("{program}.{extension}")
}

pub fn scenarios_for_a_gpu(source: &Path) -> Result<Vec<Scenario>> {
    let text = read(source)?;
    if source
        .extension()
        .is_some_and(|extension| extension == "py")
    {
        Ok(scenarios::parse_python(&text))
    } else {
        Ok(scenarios::parse(&text, GPU_BUILD))
    }
}

/// The names of the programs whose evidence is kept.
pub fn programs_with_evidence() -> impl Iterator<Item = &'static str> {
    PROGRAMS
        .iter()
        .filter(|program| program.keeps == Kept::Evidence)
        .map(|program| program.name)
}

/// The folder that holds one program's evidence.
pub struct Recordings {
    folder: PathBuf,
    source_name: String,
}

impl Recordings {
    /// `tests` is the folder that holds `programs` and `recorded`.
    pub fn of(tests: &Path, program: &str) -> Self {
        Self {
            folder: tests.join("recorded").join(program),
            source_name: source_name(program),
        }
    }

    fn source_names(&self) -> Vec<&str> {
        let header = self.source_name.ends_with(".cu").then_some("scenario.h");
        header
            .into_iter()
            .chain([self.source_name.as_str()])
            .collect()
    }

    fn path_of(&self, scenario: &str) -> PathBuf {
        self.folder.join(format!("{scenario}.json"))
    }

    /// Replaces the folder's contents with these recordings, by scenario, and today's sources.
    pub fn replace(&self, programs: &Path, recordings: &[(String, Evidence)]) -> Result<()> {
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder)?;
        }
        fs::create_dir_all(&self.folder)?;
        for name in self.source_names() {
            fs::copy(programs.join(name), self.folder.join(name))?;
        }
        for (scenario, evidence) in recordings {
            fs::write(self.path_of(scenario), text::write(evidence)?)?;
        }
        Ok(())
    }

    /// What the recorded copy of the source expects of a GPU.
    pub fn scenarios(&self) -> Result<Vec<Scenario>> {
        scenarios_for_a_gpu(&self.folder.join(&self.source_name))
    }

    /// The names of the scenarios that have a recording.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(&self.folder).with_context(|| not_recorded(&self.folder))? {
            let file_name = entry?.file_name();
            if let Some(name) = file_name.to_string_lossy().strip_suffix(".json") {
                names.insert(name.to_owned());
            }
        }
        Ok(names)
    }

    /// One scenario's evidence, with the text of its sources.
    pub fn load(&self, scenario: &str) -> Result<Evidence> {
        let path = self.path_of(scenario);
        let evidence = text::read(&read(&path)?)
            .with_context(|| format!("{} no longer loads", path.display()))?;
        let mut sources = BTreeMap::new();
        for name in self.source_names() {
            let text = read(&self.folder.join(name))?;
            sources.insert(name.to_owned(), Source::Text(text));
        }
        Ok(Evidence {
            sources,
            ..evidence
        })
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| not_recorded(path))
}

fn not_recorded(path: &Path) -> String {
    format!(
        "cannot read {}; run `cargo xtask record` on a GPU",
        path.display()
    )
}
