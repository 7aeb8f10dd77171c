//! Records, on a GPU, what the tests replay where there is none.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, ensure};
use cuwhy_evidence::Evidence;
use xtask::instructions;
use xtask::recordings::{
    Kept, PROGRAMS, PYTHON_PROGRAM, RecordedProgram, Recordings, scenarios_for_a_gpu, source_name,
};
use xtask::releases::{COMPILER_VARIABLE, RECORDED_RELEASES, RUNTIMES_VARIABLE, older_nvcc};
use xtask::scenarios::Scenario;

use crate::tools::{Tools, succeed};

/// Records the programs whose names hold `filter`.
pub(crate) fn run(tools: &Tools, cuwhy: &Path, filter: &str) -> Result<()> {
    let tests = tools.root.join("crates/cuwhy/tests");
    let recorder = Recorder {
        tools,
        cuwhy,
        programs: tests.join("programs"),
        recorded: tests.join("recorded"),
        tests,
    };
    for program in PROGRAMS {
        if !program.name.contains(filter) {
            continue;
        }
        match program.keeps {
            Kept::Evidence if program.name == PYTHON_PROGRAM => recorder.python()?,
            Kept::Evidence => recorder.evidence(program)?,
            Kept::Output | Kept::CheckedOutput => recorder.output(program)?,
        }
    }
    if "targets".contains(filter) {
        recorder.targets()?;
    }
    if "instructions".contains(filter) {
        recorder.instructions()?;
    }
    if "releases".contains(filter) {
        recorder.releases()?;
    }
    Ok(())
}

struct Recorder<'a> {
    tools: &'a Tools,
    cuwhy: &'a Path,
    tests: PathBuf,
    programs: PathBuf,
    recorded: PathBuf,
}

impl Recorder<'_> {
    fn source(&self, name: &str) -> PathBuf {
        self.programs.join(source_name(name))
    }

    fn build(&self, name: &str, flags: &str) -> Result<PathBuf> {
        self.tools.nvcc(&self.source(name).to_string_lossy(), flags)
    }

    fn scenarios(&self, name: &str) -> Result<Vec<Scenario>> {
        scenarios_for_a_gpu(&self.source(name))
    }

    /// Runs a scenario by itself, and then under cuwhy.
    fn run_both_ways(&self, executable: &Path, scenario: &str) -> Result<(Output, Output)> {
        let alone = self.tools.command(executable).arg(scenario).output()?;
        let mut cuwhy = self.tools.command(self.cuwhy);
        Ok((alone, cuwhy.arg(executable).arg(scenario).output()?))
    }

    /// What cuwhy sees.
    fn evidence(&self, program: &RecordedProgram) -> Result<()> {
        let executable = self.build(program.name, program.flags)?;
        let mut recordings = Vec::new();
        for scenario in self.scenarios(program.name)? {
            let (evidence, _) = self.watch(&[executable.as_ref()], &scenario)?;
            recordings.push((scenario.name, evidence));
        }
        Recordings::of(&self.tests, program.name).replace(&self.programs, &recordings)
    }

    /// Runs a scenario under cuwhy. Also gives what it printed.
    fn watch(&self, command: &[&OsStr], scenario: &Scenario) -> Result<(Evidence, Vec<u8>)> {
        let scratch = tempfile::tempdir()?;
        let path = scratch.path().join("evidence");
        let output = self
            .tools
            .command(self.cuwhy)
            .current_dir(&self.programs)
            .args(scenario.needs_deep.then_some("--deep"))
            .arg("--save-evidence")
            .arg(&path)
            .args(command)
            .arg(&scenario.name)
            .output()?;
        eprint!(
            "=== {}\n{}",
            scenario.name,
            String::from_utf8_lossy(&output.stderr)
        );
        let saved =
            fs::read(&path).with_context(|| format!("{} gave no evidence", scenario.name))?;
        Ok((serde_json::from_slice(&saved)?, output.stdout))
    }

    /// The scenarios run side by side, since most of their time goes to importing and compiling.
    fn python(&self) -> Result<()> {
        let scenarios = self.scenarios(PYTHON_PROGRAM)?;
        let results: Vec<_> = std::thread::scope(|scope| {
            let start = |scenario| scope.spawn(move || self.python_scenario(scenario));
            let threads: Vec<_> = scenarios.iter().map(start).collect();
            threads
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .collect()
        });
        let (mut recordings, mut changed) = (Vec::new(), Vec::new());
        for (scenario, result) in scenarios.iter().zip(results) {
            let (evidence, is_same) = result?;
            recordings.push((scenario.name.clone(), evidence));
            changed.extend((!is_same).then_some(&scenario.name));
        }
        Recordings::of(&self.tests, PYTHON_PROGRAM).replace(&self.programs, &recordings)?;
        ensure!(changed.is_empty(), "these differ under cuwhy: {changed:?}");
        Ok(())
    }

    /// Also says whether a correct one prints what it prints alone. That comes first, and fills the frameworks' caches.
    fn python_scenario(&self, scenario: &Scenario) -> Result<(Evidence, bool)> {
        let script = source_name(PYTHON_PROGRAM);
        let mut alone = None;
        if scenario.kind.is_none() {
            let mut python = self.tools.command("python3");
            python
                .current_dir(&self.programs)
                .args([&script, &scenario.name]);
            alone = Some(python.output()?.stdout);
        }
        let (evidence, printed) = self.watch(&["python3".as_ref(), script.as_ref()], scenario)?;
        Ok((
            evidence,
            alone.is_none_or(|alone| !alone.is_empty() && alone == printed),
        ))
    }

    /// What the program prints by itself.
    fn output(&self, program: &RecordedProgram) -> Result<()> {
        let executable = self.build(program.name, program.flags)?;
        self.output_of(&executable, program, program.name)
    }

    /// What `runtime.cu` prints when it is built with older releases.
    fn releases(&self) -> Result<()> {
        let nvcc = self
            .tools
            .variable(COMPILER_VARIABLE)
            .context("an older nvcc needs micromamba")?;
        let runtimes = self.tools.variable(RUNTIMES_VARIABLE).unwrap_or_default();
        let program = PROGRAMS
            .iter()
            .find(|program| program.name == "runtime")
            .context("no such program")?;
        for version in RECORDED_RELEASES {
            let name = format!("{}-{version}", program.name);
            let executable = self.tools.scratch("programs")?.join(&name);
            let mut build =
                older_nvcc(version, nvcc.as_ref(), &runtimes).context("no such runtime")?;
            succeed(
                build
                    .arg(self.source(program.name))
                    .arg("-o")
                    .arg(&executable),
            )?;
            self.output_of(&executable, program, &name)?;
        }
        Ok(())
    }

    fn output_of(
        &self,
        executable: &Path,
        program: &RecordedProgram,
        recording: &str,
    ) -> Result<()> {
        let mut text = Vec::new();
        for Scenario { name: scenario, .. } in self.scenarios(program.name)? {
            let (alone, checked) = self.run_both_ways(executable, &scenario)?;
            eprint!("{scenario}: {}", String::from_utf8_lossy(&checked.stderr));
            if program.keeps == Kept::CheckedOutput {
                let is_same = checked.stdout == alone.stdout && checked.status == alone.status;
                ensure!(is_same, "{scenario} differs under cuwhy");
            }
            writeln!(text, "== {scenario}")?;
            text.extend(alone.stdout);
            if !alone.status.success() {
                writeln!(text, "{}", alone.status)?;
            }
        }
        let path = self.recorded.join(format!("{recording}.txt"));
        Ok(fs::write(path, text)?)
    }

    /// What each build prints, alone and under cuwhy alike, and why its kernels were not checked.
    fn targets(&self) -> Result<()> {
        const BUILDS: [&str; 9] = [
            "-gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90",
            "-gencode arch=compute_75,code=compute_75 -gencode arch=compute_75,code=sm_90",
            "-gencode arch=compute_90,code=compute_90 -gencode arch=compute_90a,code=sm_90a",
            "-arch=sm_90a",
            "-arch=sm_90 -rdc=true",
            "-arch=sm_90 -Xptxas --fmad=false",
            "-arch=sm_90 -Xptxas -O0",
            "-arch=sm_90 -Xptxas -dlcm=cg",
            "-arch=sm_90 -Xptxas -dscm=wt",
        ];
        let mut text = String::new();
        for flags in BUILDS {
            let executable = self.build("targets", flags)?;
            let (alone, checked) = self.run_both_ways(&executable, "prints_results")?;
            ensure!(
                checked.status.success() && checked.stdout == alone.stdout,
                "`{flags}` differs under cuwhy"
            );
            let closing_line = String::from_utf8(checked.stderr)?;
            let gap = closing_line
                .split_once("`: ")
                .and_then(|(_, reason)| reason.split([',', ';']).next());
            let printed = String::from_utf8(alone.stdout)?;
            let verdict = gap.unwrap_or("checked");
            text += &format!("{flags}: {}; {verdict}\n", printed.trim());
        }
        Ok(fs::write(self.recorded.join("targets.txt"), text)?)
    }

    fn instructions(&self) -> Result<()> {
        let forms =
            instructions::forms(&fs::read_to_string(self.programs.join("instructions.txt"))?);
        let source = self.tools.scratch("programs")?.join("instructions.cu");
        fs::write(&source, instructions::program(&forms))?;
        let output = self
            .tools
            .command(self.tools.nvcc(&source.to_string_lossy(), "-arch=sm_90")?)
            .output()?;
        // Kept for finding which operands differ.
        fs::write(source.with_extension("results"), &output.stdout)?;
        ensure!(
            output.status.success(),
            "the instructions could not be run; is there a GPU?"
        );
        Ok(fs::write(
            self.recorded.join("instructions.txt"),
            instructions::summary(&forms, &output.stdout),
        )?)
    }
}
