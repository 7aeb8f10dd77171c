//! `cuwhy doctor`: what this machine can run and check, and what to do about the rest.

mod machine;
mod program;

use std::path::Path;

use anyhow::Result;
use cuwhy_capture::Gpu;
use cuwhy_report::terminal::printable;

/// The answer, with a row for each topic.
#[derive(Default)]
struct Chart {
    text: String,
    has_problem: bool,
}

impl Chart {
    fn row(&mut self, grade: &str, topic: &str, state: &str, remedy: &str) {
        self.text += &format!("{grade:8} {topic:10} {}\n", printable(state));
        if !remedy.is_empty() {
            self.text += &format!("{:20}{}\n", "", printable(remedy));
        }
    }

    fn ok(&mut self, topic: &str, state: &str) {
        self.row("ok", topic, state, "");
    }

    /// Something is lost, but programs can be run under cuwhy.
    fn limited(&mut self, topic: &str, state: &str, remedy: &str) {
        self.row("limited", topic, state, remedy);
    }

    fn problem(&mut self, topic: &str, state: &str, remedy: &str) {
        self.has_problem = true;
        self.row("problem", topic, state, remedy);
    }
}

fn capability(gpu: &Gpu) -> String {
    format!("{}.{}", gpu.architecture / 10, gpu.architecture % 10)
}

/// CUDA numbers its release 12.5 as 12050.
fn major_release(version: u32) -> u32 {
    version / 1000
}

/// Gives the text, and the exit status.
pub(crate) fn examine(path: Option<&Path>) -> Result<(String, u8)> {
    let loaded = path.map(program::open).transpose()?;
    let mut chart = Chart::default();
    machine::tracing(&mut chart)?;
    machine::stack(&mut chart);
    let toolkit = machine::nvcc(&mut chart);
    machine::runtime(&mut chart, toolkit);
    // libclang is looked for while there is one thread, which the driver's start ends.
    machine::libclang(&mut chart);
    let driver = cuwhy_capture::installed_driver();
    machine::driver(&mut chart, driver.as_ref(), toolkit);
    if let Some(loaded) = loaded {
        program::examine(&mut chart, &loaded, driver.as_ref());
    }
    Ok((chart.text, chart.has_problem.into()))
}
