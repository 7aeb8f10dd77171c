//! What large inputs cost: debug info, core files, and the reports of many ranks.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Bench, milliseconds, row, wall_time};
use crate::tools::succeed;

const MAIN: &str = "#include <stdlib.h>
#include <string.h>
int *table;
int main(int count, char **words) {
    size_t bytes = (size_t)atoi(words[1]) << 20;
    memset(malloc(bytes), 1, bytes);
    return table[3];
}";

/// The time in ms and the most resident memory in MiB, of a run that must report the crash.
fn cost(mut command: Command) -> Result<(f64, f64)> {
    let (start, mut child, mut peak) = (
        Instant::now(),
        command.stderr(Stdio::piped()).spawn()?,
        0.0f64,
    );
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let kibibytes = status.lines().find_map(|it| {
            it.strip_prefix("VmHWM:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        peak = peak.max(kibibytes.unwrap_or(0.0) / 1024.0);
    }
    let time = milliseconds(start.elapsed());
    let report = String::from_utf8(child.wait_with_output()?.stderr)?;
    ensure!(
        report.contains("`table`, which is NULL"),
        "the crash was not explained:\n{report}"
    );
    Ok((time, peak))
}

pub(super) fn measure(bench: &Bench) -> Result<()> {
    let folder = &bench.tools.scratch("large")?;
    let command = |program: &Path, arguments: &str| {
        let mut command = Command::new(program);
        command.current_dir(folder).args(arguments.split(' '));
        command
    };
    let unit = |n| {
        format!(
            "struct s{n} {{ int a, b, c, d, e, f, g, h; }}; static __attribute__((used)) int f{n}(struct s{n} *p, int x) {{ return p->a + x; }}\n"
        )
    };
    fs::write(
        folder.join("unit.c"),
        (0..2000).map(unit).collect::<String>(),
    )?;
    fs::write(folder.join("main.c"), MAIN)?;
    succeed(&mut command("gcc".as_ref(), "-g -c unit.c main.c"))?;
    succeed(&mut command("gcc".as_ref(), "main.o -o small"))?;
    succeed(&mut command(
        "gcc".as_ref(),
        &format!("{}main.o -o large", "unit.o ".repeat(1400)),
    ))?;
    let (time, memory) = cost(command(bench.cuwhy, "./large 0"))?;
    let detail = format!(
        "a file of {} MB",
        fs::metadata(folder.join("large"))?.len() / 1_000_000
    );
    row("large debug info, time", detail, time, 3000.0, " ms");
    row(
        "large debug info, memory",
        String::new(),
        memory,
        1024.0,
        " MiB",
    );

    let of_core = |mebibytes: u32| {
        let dump =
            format!("rm -f core core.*; ulimit -c unlimited; ./small {mebibytes}; mv core.* core");
        command("sh".as_ref(), "-c")
            .arg(dump)
            .stderr(Stdio::null())
            .status()?;
        folder
            .join("core")
            .exists()
            .then(|| cost(command(bench.cuwhy, "core small core")))
            .transpose()
    };
    match of_core(1)?.zip(of_core(1024)?) {
        Some(((_, small), (_, large))) => row(
            "memory, 1 GiB core over 1 MiB",
            format!("{small:.1} and {large:.1} MiB"),
            large / small,
            1.5,
            "x",
        ),
        None => println!("  cores skipped: this machine does not write them to the current folder"),
    }

    command(bench.cuwhy, "--json one.json ./small 0").output()?;
    let report = fs::read_to_string(folder.join("one.json"))?;
    let mut merge = command(bench.cuwhy, "report");
    for rank in 0..1000 {
        fs::write(
            folder.join(format!("{rank}.json")),
            report.replace("\"ranks\": []", &format!("\"ranks\": [{rank}]")),
        )?;
        merge.arg(format!("{rank}.json"));
    }
    ensure!(
        String::from_utf8(merge.output()?.stdout)?.contains("ranks 0 to 999:"),
        "the reports were not merged"
    );
    row(
        "a thousand reports merged",
        String::new(),
        wall_time(&mut merge)?,
        2000.0,
        " ms",
    );
    Ok(fs::remove_dir_all(folder)?)
}
