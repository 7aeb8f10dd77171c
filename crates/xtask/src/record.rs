//! Records, on a GPU, what the tests replay where there is none.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xtask::instructions;

use crate::tools::Tools;

const TESTS: &str = "crates/cuwhy/tests";

pub(crate) fn run(tools: &Tools, cuwhy: &Path, filter: &str) -> Result<()> {
    let recorder = Recorder {
        tools,
        programs: tools.root.join(TESTS).join("programs"),
        recorded: tools.root.join(TESTS).join("recorded"),
    };
    for name in [
        "gpu",
        "causes",
        "faults",
        "hardware",
        "unnoticed",
        "targets",
        "runtime",
        "kernels",
        "instructions",
    ]
    .into_iter()
    .filter(|name| name.contains(filter))
    {
        match name {
            "gpu" | "causes" | "faults" | "hardware" | "unnoticed" => {
                recorder.evidence(name, cuwhy)?
            }
            "targets" => recorder.targets(cuwhy)?,
            "instructions" => recorder.instructions()?,
            _ => recorder.output(name, cuwhy)?,
        }
    }
    Ok(())
}

struct Recorder<'a> {
    tools: &'a Tools,
    programs: PathBuf,
    recorded: PathBuf,
}

impl Recorder<'_> {
    /// The executable, and its scenarios.
    fn build(&self, name: &str) -> Result<(PathBuf, Vec<String>)> {
        let source = fs::read_to_string(self.programs.join(format!("{name}.cu")))?;
        // Some of the others could hang a GPU.
        let lines = source
            .lines()
            .zip(source.lines().skip(1))
            .filter(|(above, _)| !above.starts_with("// only ") || above.contains(" gpu"));
        let scenarios = lines.filter_map(|(_, line)| {
            Some(line.strip_prefix("SCENARIO(")?.split_once(')')?.0.into())
        });
        Ok((
            self.tools.nvcc(
                &format!("{TESTS}/programs/{name}.cu"),
                if ["hardware", "unnoticed"].contains(&name) {
                    "-g -lineinfo -arch=sm_90 -lcuda"
                } else {
                    "-g -lineinfo -arch=sm_90"
                },
            )?,
            scenarios.collect(),
        ))
    }

    /// What cuwhy sees.
    fn evidence(&self, name: &str, cuwhy: &Path) -> Result<()> {
        let (program, scenarios) = self.build(name)?;
        for scenario in scenarios {
            let path = self.recorded.join(format!("{name}.{scenario}.json"));
            _ = fs::remove_file(&path);
            self.tools
                .command(cuwhy)
                .current_dir(&self.programs)
                .arg("--save-evidence")
                .arg(&path)
                .arg(&program)
                .arg(&scenario)
                .status()?;
            let mut evidence = serde_json::from_slice(
                &fs::read(&path).with_context(|| format!("{scenario} gave no evidence"))?,
            )?;
            make_portable(&mut evidence);
            fs::write(path, evidence.to_string() + "\n")?;
        }
        Ok(())
    }

    /// What the program prints by itself. It must print the same with its kernels checked.
    fn output(&self, name: &str, cuwhy: &Path) -> Result<()> {
        let ((program, scenarios), mut text) = (self.build(name)?, Vec::new());
        for scenario in scenarios {
            let output = self.tools.command(&program).arg(&scenario).output()?;
            let checked = self
                .tools
                .command(cuwhy)
                .arg(&program)
                .arg(&scenario)
                .output()?;
            eprint!("{scenario}: {}", String::from_utf8_lossy(&checked.stderr));
            ensure!(
                name != "kernels"
                    || (checked.stdout, checked.status) == (output.stdout.clone(), output.status),
                "{scenario} differs under cuwhy"
            );
            text.extend(format!("== {scenario}\n").bytes().chain(output.stdout));
            text.extend(
                Some(output.status)
                    .filter(|it| !it.success())
                    .map(|it| format!("{it}\n"))
                    .unwrap_or_default()
                    .bytes(),
            );
        }
        Ok(fs::write(self.recorded.join(format!("{name}.txt")), text)?)
    }

    /// What each build prints, alone and under cuwhy alike, and why its kernels were not checked.
    fn targets(&self, cuwhy: &Path) -> Result<()> {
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
            let program = self
                .tools
                .nvcc(&format!("{TESTS}/programs/targets.cu"), flags)?;
            let alone = self
                .tools
                .command(&program)
                .arg("prints_results")
                .output()?;
            let checked = self
                .tools
                .command(cuwhy)
                .arg(&program)
                .arg("prints_results")
                .output()?;
            ensure!(
                checked.status.success() && checked.stdout == alone.stdout,
                "`{flags}` differs under cuwhy"
            );
            let closing_line = String::from_utf8(checked.stderr)?;
            let gap = closing_line
                .split_once("`: ")
                .and_then(|(_, reason)| reason.split([',', ';']).next());
            text += &format!(
                "{flags}: {}; {}\n",
                String::from_utf8(alone.stdout)?.trim(),
                gap.unwrap_or("checked")
            );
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

/// Drops the recording machine's folders, and the source text that the tests have anyway.
fn make_portable(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::String(text) if text.starts_with('/') => {
            *text = text.rsplit('/').next().unwrap_or_default().into()
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(make_portable),
        serde_json::Value::Object(fields) => {
            fields
                .entry("sources")
                .and_modify(|sources| *sources = serde_json::json!({}));
            fields.values_mut().for_each(make_portable);
        }
        _ => {}
    }
}
