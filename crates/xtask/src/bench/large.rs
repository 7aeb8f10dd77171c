//! What large inputs cost: debug info, core files, and the reports of many ranks.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::measure::{AtMost, Bench, milliseconds, peak_mebibytes, row, wall_time};
use crate::tools::succeed;

const MAIN: &str = "#include <stdlib.h>
#include <string.h>
int *table;
int main(int count, char **words) {
    size_t bytes = (size_t)atoi(words[1]) << 20;
    memset(malloc(bytes), 1, bytes);
    return table[3];
}";

struct CrashCost {
    milliseconds: f64,
    peak_mebibytes: f64,
}

/// Of a run that must report the crash.
fn cost(mut command: Command) -> Result<CrashCost> {
    let start = Instant::now();
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    let mut peak = 0.0f64;
    while child.try_wait()?.is_none() {
        peak = peak.max(peak_mebibytes(child.id()));
    }
    let time = start.elapsed();
    let report = String::from_utf8(child.wait_with_output()?.stderr)?;
    ensure!(
        report.contains("`table`, which is NULL"),
        "the crash was not explained:\n{report}"
    );
    Ok(CrashCost {
        milliseconds: milliseconds(time),
        peak_mebibytes: peak,
    })
}

/// `arguments` are split at spaces.
fn command(folder: &Path, program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder).args(arguments.split(' '));
    command
}

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let folder = bench.tools.scratch("large")?;
    fs::write(folder.join("main.c"), MAIN)?;
    succeed(&mut command(&folder, "gcc", "-g -c main.c"))?;
    succeed(&mut command(&folder, "gcc", "main.o -o small"))?;
    debug_info(bench, &folder)?;
    cores(bench, &folder)?;
    many_reports(bench, &folder)?;
    Ok(fs::remove_dir_all(folder)?)
}

fn debug_info(bench: &Bench, folder: &Path) -> Result<()> {
    let function = |n| {
        format!(
            "struct s{n} {{ int a, b, c, d, e, f, g, h; }}; \
             static __attribute__((used)) int f{n}(struct s{n} *p, int x) {{ return p->a + x; }}\n"
        )
    };
    let unit: String = (0..2000).map(function).collect();
    fs::write(folder.join("unit.c"), unit)?;
    succeed(&mut command(folder, "gcc", "-g -c unit.c"))?;
    let link = format!("{}main.o -o large", "unit.o ".repeat(1400));
    succeed(&mut command(folder, "gcc", &link))?;

    let cost = cost(command(folder, bench.cuwhy, "./large 0"))?;
    let megabytes = fs::metadata(folder.join("large"))?.len() / 1_000_000;
    let detail = format!("a file of {megabytes} MB");
    row(
        "large debug info, time",
        cost.milliseconds,
        AtMost::Milliseconds(3000.0),
        &detail,
    );
    row(
        "large debug info, memory",
        cost.peak_mebibytes,
        AtMost::Mebibytes(1024.0),
        "",
    );
    Ok(())
}

fn cores(bench: &Bench, folder: &Path) -> Result<()> {
    let mut peaks = [0.0; 2];
    for (mebibytes, peak) in [1, 1024].into_iter().zip(&mut peaks) {
        let dump =
            format!("rm -f core core.*; ulimit -c unlimited; ./small {mebibytes}; mv core.* core");
        command(folder, "sh", "-c").arg(dump).output()?;
        if !folder.join("core").exists() {
            println!("  cores skipped: this machine does not write them to the current folder");
            return Ok(());
        }
        *peak = cost(command(folder, bench.cuwhy, "core small core"))?.peak_mebibytes;
    }
    let [small, large] = peaks;
    let detail = format!("{small:.1} and {large:.1} MiB");
    row(
        "memory, 1 GiB core over 1 MiB",
        large / small,
        AtMost::Times(1.5),
        &detail,
    );
    Ok(())
}

fn many_reports(bench: &Bench, folder: &Path) -> Result<()> {
    command(folder, bench.cuwhy, "--json one.json ./small 0").output()?;
    let report = fs::read_to_string(folder.join("one.json"))?;
    let mut merge = command(folder, bench.cuwhy, "report");
    for rank in 0..1000 {
        let name = format!("{rank}.json");
        let own = report.replace("\"ranks\": []", &format!("\"ranks\": [{rank}]"));
        fs::write(folder.join(&name), own)?;
        merge.arg(name);
    }
    let merged = String::from_utf8(merge.output()?.stdout)?;
    ensure!(
        merged.contains("ranks 0 to 999:"),
        "the reports were not merged"
    );
    row(
        "a thousand reports merged",
        wall_time(&mut merge)?,
        AtMost::Milliseconds(2000.0),
        "",
    );
    Ok(())
}
