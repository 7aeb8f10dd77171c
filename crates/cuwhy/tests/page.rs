//! The page, in a browser, on a screen of a phone's size.
#![cfg(test)]

mod common;

use std::process::Command;

use common::*;
use cuwhy_rules::{PastCall, Report};
use serde_json::{Value, json};

const WIDTH: u64 = 375;
const HEIGHT: f64 = 667.0;

#[derive(Clone, Copy)]
enum Scheme {
    Dark = 0,
    Light = 1,
}

/// What `page_probe.js` sees. `None` if there is no browser.
fn look(report: &Report, scheme: Scheme) -> Option<Value> {
    if !has_tool("chromium", "the whole test") {
        return None;
    }
    let page = cuwhy_report::html::render(report)
        + "<script>"
        + include_str!("page_probe.js")
        + "</script>";
    let page = page.replace('&', "&amp;").replace('"', "&quot;");
    let framed = format!(
        "<meta charset=utf-8><iframe width={WIDTH} height={HEIGHT} srcdoc=\"{page}\"></iframe>"
    );
    let folder = folder_of(&[("page.html", &framed)]);
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--dump-dom",
    ]);
    // Chromium does not start as root with its sandbox.
    if run(Command::new("id").arg("-u")).stdout.trim() == "0" {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!(
        "--blink-settings=preferredColorScheme={}",
        scheme as u8
    ));
    browser.arg(format!(
        "--user-data-dir={}/profile",
        folder.path().display()
    ));
    let dom = run(browser.arg(folder.path().join("page.html"))).stdout;
    let (_, rest) = dom
        .split_once("</iframe>seen:")
        .unwrap_or_else(|| panic!("{dom}"));
    let (encoded, _) = rest.split_once(":seen").unwrap();
    let decoded: Vec<_> = percent_encoding::percent_decode_str(encoded).collect();
    Some(serde_json::from_slice(&decoded).unwrap())
}

fn words(seen: &Value, field: &str) -> String {
    seen[field].to_string().replace("\\n", " ")
}

/// The findings of several runs on a GPU, which between them have each picture.
fn every_picture() -> Report {
    let mut report = replayed("faults", "last_block_has_no_guard");
    for (program, scenario) in [
        ("gpu", "device_pointer_written"),
        ("faults", "freed_and_reused"),
        ("gpu", "symbol_too_small"),
        ("races", "read_before_the_barrier"),
        ("races", "mask_with_seven_digits"),
        ("races", "barrier_under_a_test"),
        ("streams", "two_streams_with_no_event"),
        ("streams", "fill_falls_short"),
    ] {
        report.findings.extend(replayed(program, scenario).findings);
    }
    report
}

#[test]
fn a_gpus_recording_has_its_cause_and_its_fix_on_the_first_screen() {
    for (program, scenario) in [
        ("faults", "last_block_has_no_guard"),
        ("trails", "stride_is_made_in_a_helper"),
        ("races", "read_before_the_barrier"),
    ] {
        let Some(seen) = look(&replayed(program, scenario), Scheme::Light) else {
            return;
        };
        for edge in ["answerEnds", "helpEnds", "pictureStarts"] {
            assert!(
                seen[edge].as_f64().unwrap() < HEIGHT,
                "{scenario}: {edge} {}",
                seen[edge]
            );
        }
        assert_holds(&words(&seen, "text"), "its kernel went wrong");
    }
}

#[test]
fn a_step_of_the_trail_opens_to_its_source_and_values() {
    let report = replayed("trails", "stride_is_made_in_a_helper");
    let Some(seen) = look(&report, Scheme::Light) else {
        return;
    };
    let finding = &report.findings[0];
    let (closed, open) = (
        seen["closedTrail"].as_str().unwrap(),
        seen["openTrail"].as_str().unwrap(),
    );
    for step in &finding.trail {
        assert_holds(
            closed,
            step.code.as_ref().unwrap().split("  ").next().unwrap(),
        );
        assert_holds(closed, &step.text.replace('`', ""));
    }
    let mut near = finding.cause.clone().unwrap();
    near.line -= 1;
    assert_holds(open, finding.source_line(&near).unwrap().trim());
    assert_holds(closed, "The cause.");
    assert!(open.contains("In this run:") && !closed.contains("In this run:"));
}

#[test]
fn the_keyboard_moves_between_findings() {
    let Some(seen) = look(&every_picture(), Scheme::Light) else {
        return;
    };
    assert_eq!(seen["keys"], json!(["finding-2", "finding-3", "finding-2"]));
    assert_eq!([&seen["afterNext"], &seen["whileTyping"]], ["finding-2"; 2]);
    assert_holds(&words(&seen, "tabStops"), r#""a","h2","help""#);
    assert_holds(seen["list"][1].as_str().unwrap(), "2. error gpu.cu:");
}

#[test]
fn each_picture_fits_a_phone_and_can_be_read_in_light_and_dark() {
    for (scheme, is_dark) in [(Scheme::Light, false), (Scheme::Dark, true)] {
        let Some(seen) = look(&every_picture(), scheme) else {
            return;
        };
        assert_eq!(seen["isDark"], is_dark);
        assert_eq!(seen["width"], WIDTH);
        assert_eq!(
            seen["pictures"].as_array().unwrap().len(),
            8,
            "{}",
            seen["pictures"]
        );
        assert!(
            seen["leastContrast"].as_f64().unwrap() >= 4.5,
            "{}",
            seen["leastContrast"]
        );
        // One of them was caught, and is drawn as that.
        let spare = seen["spareThreads"].as_u64().unwrap() + 1;
        assert_holds(
            &words(&seen, "text"),
            &format!("nothing stops the last {spare}"),
        );
    }
}

#[test]
fn variables_read_as_their_user_thinks_of_them() {
    let source = "#include <map>
#include <string>
#include <vector>
struct Grid { int width; struct { float scale; } unit; std::string title; };
__global__ void fill(int *cells, unsigned count, Grid *, float2 step) { cells[count] = step.x; }
void set(int *number) { *number = 5; }
int main(int words, char **) {
    std::vector<int> rows = {3, 1, 4}, none;
    std::map<std::string, std::vector<std::map<int, std::string>>> lengthy;
    Grid grid = {20, {0.5f}, \"heat\"};
    int later, given, sometimes, *cells;
    set(&given);
    if (words < 9) sometimes = 7;
    cudaMalloc(&cells, 4096);
    fill<<<1, 1>>>(cells, 1024, nullptr, {1.5f, 2});
    set(&later);
}";
    let folder = folder_of(&[("a.cu", source)]);
    nvcc(folder.path(), "-g -lineinfo -o app", "a.cu".as_ref());
    let (_, report) = diagnose(
        folder.path(),
        &["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES", "./app"],
    );
    let Some(seen) = look(&report, Scheme::Light) else {
        return;
    };
    let open = words(&seen, "openVariables");
    for expected in [
        "count 1024 unsigned int",
        "step x = 1.5, y = 2.0",
        "rows 3 elements: 3, 1, 4",
        "none empty",
        "scale 0.5 float",
        r#"title \"heat\""#,
        "later not yet set",
        "given 5 int",
        "sometimes 7 int",
    ] {
        assert_holds(&open, expected);
    }
    assert!(
        !words(&seen, "closedVariables").contains("x 1.5 float") && open.contains("x 1.5 float")
    );
    assert_eq!(seen["width"], WIDTH);
    assert_holds(&words(&seen, "text"), "launch of fill");
}

#[test]
fn the_programs_text_stays_text_and_its_calls_can_be_filtered() {
    let source = "#include <stdio.h>\n#include <stdlib.h>\nint order(const void *a, const void *b) {\n \
        return *(int *)0; // </script><script>window.injected=1</script>\n}\nint main() {\n \
        printf(\"</script><img src=x onerror='window.injected=1'>\");\n int all[9];\n qsort(all, 9, 4, order);\n}";
    let (_, mut report) = diagnose(gcc("app", source, "-g").path(), &["./app"]);
    report.program = "</title><script>window.injected=1</script>".into();
    let call = |function: &str, result: &str, bytes| PastCall {
        function: function.into(),
        result: result.into(),
        site: None,
        bytes,
        kernel: None,
        went_wrong: false,
    };
    report.findings[0].recent_calls = vec![
        call("cudaFree", "error 9", None),
        call("cudaMemcpy", "cudaSuccess", Some(4096)),
        call("cudaMemcpy", "error 9", None),
    ];
    let Some(seen) = look(&report, Scheme::Light) else {
        return;
    };
    assert_eq!(
        [&seen["wasInjected"], &seen["loads"]],
        [&json!(false), &json!(0)]
    );
    assert_holds(
        &words(&seen, "text"),
        "// </script><script>window.injected=1</script>",
    );
    assert_eq!(seen["calls"], json!([3, 1, 2, 1]));
    assert_eq!(
        seen["frames"].as_array().unwrap().len(),
        3,
        "{}",
        seen["frames"]
    );
    assert_holds(&words(&seen, "frames"), "frames in libraries");
}

#[test]
fn a_page_with_no_finding_says_first_what_is_amiss() {
    let source = "int main(int count, char **) { int gpus; return count > 1 && cudaGetDeviceCount(&gpus) == 12345; }";
    let folder = folder_of(&[("a.cu", source)]);
    nvcc(folder.path(), "-g -lineinfo -o app", "a.cu".as_ref());
    nvcc(folder.path(), "-o bare", "a.cu".as_ref());
    for (command, headline, help) in [
        ("./app", "No problem found", "null"),
        ("./app probe", "No kernel was checked", "--emulate"),
        ("./bare", "without debug info", "-g -lineinfo"),
    ] {
        let (_, report) = diagnose(folder.path(), &Vec::from_iter(command.split(' ')));
        let Some(seen) = look(&report, Scheme::Light) else {
            return;
        };
        assert_holds(&words(&seen, "headline"), headline);
        assert_holds(&words(&seen, "help"), help);
    }
}
