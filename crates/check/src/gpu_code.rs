//! The GPU code that a binary holds, and so the GPUs that it runs on.

use std::collections::BTreeSet;

use cuwhy_debuginfo::{ElfModule, demangle};
use cuwhy_evidence::GpuTargets;
use cuwhy_ptx::fatbin::{self, FatbinEntry};
use cuwhy_rules::short_name;

/// Unpacking PTX is slow, and a build's parts mostly have the same flags.
const PARTS_SEARCHED_FOR_LINES: usize = 4;

#[derive(Default)]
pub struct GpuCode {
    pub targets: GpuTargets,
    pub kernels_without_ptx: BTreeSet<String>,
    /// Its PTX has source lines.
    pub has_lines: bool,
}

/// Mangled.
fn kernels_of(part: &[FatbinEntry]) -> Vec<String> {
    let register_counts = part.iter().find_map(FatbinEntry::register_counts);
    register_counts.unwrap_or_default().into_keys().collect()
}

fn oldest_ptx(part: &[FatbinEntry]) -> Option<u32> {
    part.iter()
        .filter(|entry| entry.is_ptx)
        .map(|entry| entry.architecture)
        .min()
}

fn machine_code(part: &[FatbinEntry]) -> BTreeSet<u32> {
    part.iter()
        .filter(|entry| !entry.is_ptx)
        .map(|entry| entry.architecture)
        .collect()
}

fn ptx_text(part: &[FatbinEntry]) -> Option<String> {
    fatbin::newest_ptx(part)
        .or(part.first().copied())?
        .text()
        .ok()
}

impl GpuCode {
    /// `None` if it has none.
    pub fn of(module: &ElfModule) -> Option<Self> {
        let parts_in = |section| fatbin::in_section(module.section(section).unwrap_or_default());
        let mut parts = parts_in(".nv_fatbin");
        // Linking adds a part with no kernels.
        parts.retain(|part| oldest_ptx(part).is_some() || !kernels_of(part).is_empty());
        // A build with `-rdc=true` keeps its PTX apart from the linked machine code.
        let relocatable: Vec<_> = parts_in("__nv_relfatbin")
            .iter()
            .filter_map(|part| ptx_text(part))
            .collect();

        let mut kernels_without_ptx = BTreeSet::new();
        for part in parts
            .iter()
            .filter(|part| !part.iter().any(FatbinEntry::holds_its_ptx))
        {
            for kernel in kernels_of(part) {
                if !relocatable.iter().any(|text| text.contains(&kernel)) {
                    kernels_without_ptx.insert(short_name(&demangle(kernel.as_bytes())));
                }
            }
        }
        let has_lines = |text: &String| text.contains(".file");
        let mut first_texts = parts
            .iter()
            .take(PARTS_SEARCHED_FOR_LINES)
            .filter_map(|part| ptx_text(part));
        let oldest_of_each: Option<Vec<_>> = parts.iter().map(|part| oldest_ptx(part)).collect();
        Some(Self {
            targets: GpuTargets {
                machine_code: parts
                    .iter()
                    .map(|part| machine_code(part))
                    .reduce(|all, next| &all & &next)?,
                ptx: oldest_of_each.and_then(|oldest| oldest.into_iter().max()),
            },
            kernels_without_ptx,
            has_lines: first_texts.any(|text| has_lines(&text))
                || relocatable.iter().any(has_lines),
        })
    }

    /// A driver that is older than the toolkit does not take its PTX.
    pub fn runs_on(&self, gpu: u32, takes_ptx: bool) -> bool {
        let has_ptx = self.targets.ptx.is_some_and(|oldest| oldest <= gpu);
        let fits = |&built: &u32| built / 10 == gpu / 10 && built <= gpu;
        takes_ptx && has_ptx || self.targets.machine_code.iter().any(fits)
    }
}
