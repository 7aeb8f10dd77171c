//! Gathers from a core file the evidence that a live crash would have given.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use cuwhy_debuginfo::{CoreFile, Loaded, MappedFile};
use cuwhy_evidence::{Crash, Ending, Evidence, Gap, Process, Totals, Trigger};

use crate::error::CaptureError;
use crate::events::Outbox;
use crate::image::Image;
use crate::memory::{PAGE, Reader};
use crate::observe::Observer;
use crate::options::RunOptions;
use crate::os::signals::SignalInfo;
use crate::remains::Remains;
use crate::shared::RunState;
use crate::x86_64::Registers;
use crate::{modules, os};

/// `None` where the core no longer holds the file's first page.
fn is_same_build(core: &CoreFile, loaded: &Loaded) -> Option<bool> {
    let (address, identity) = loaded.module.identity()?;
    core.bytes_at(loaded.extent().start)?;
    Some(
        core.bytes_at(loaded.address(address))?
            .get(..identity.len())?
            == identity,
    )
}

pub fn examine(program: &Path, path: &Path, options: RunOptions) -> Result<Evidence, CaptureError> {
    let refuse =
        |file: &Path, why: &str| CaptureError::BadCore(format!("`{}` {why}", file.display()));
    let open = |file: &Path| match file.metadata() {
        Err(error) => Err(refuse(file, &format!("can't be read: {error}"))),
        Ok(it) if !it.is_file() => Err(refuse(file, "is not a plain file")),
        Ok(_) => File::open(file)
            .and_then(|it| os::files::map(&it))
            .map_err(|error| refuse(file, &format!("can't be read: {error}"))),
    };
    let is_swapped = CoreFile::parse(open(program)?).is_ok();
    let core = CoreFile::parse(open(path)?).map_err(|why| {
        refuse(
            path,
            if is_swapped {
                "is not a core file; the program comes first, then its core"
            } else {
                why
            },
        )
    })?;
    let mut shared = RunState::new(String::new(), options, Outbox::unread());
    let headers = core.auxiliary(libc::AT_PHDR).unwrap_or(0);
    let own = core.files.iter().find(|it| it.range.contains(&headers));
    let own = own.ok_or_else(|| refuse(path, "is cut off or damaged before its list of files"))?;
    let mut load = |file: &MappedFile, path: &Path| {
        let module = shared.modules.open(path)?.module.clone();
        let bias = file
            .range
            .start
            .wrapping_sub(module.extent().start.0 / PAGE * PAGE);
        Some(Loaded {
            module,
            path: path.into(),
            bias,
        })
    };
    let main = load(own, program).ok_or_else(|| refuse(program, "is not an x86-64 program"))?;
    let is_same = is_same_build(&core, &main);
    if is_same == Some(false)
        || core.auxiliary(libc::AT_ENTRY) != Some(main.address(main.module.entry()))
    {
        let dumped = String::from_utf8_lossy(own.path);
        return Err(refuse(
            path,
            &format!(
                "is from another build than `{}` (its build id differs); it was written by `{dumped}`",
                program.display()
            ),
        ));
    }
    let (mut modules, mut gaps) = (vec![main], vec![Gap::CoreFile]);
    let is_code = |file: &&MappedFile| {
        core.bytes_at(file.range.start)
            .is_none_or(|it| it.starts_with(b"\x7fELF"))
    };
    let libraries = core
        .files
        .iter()
        .filter(|it| it.is_its_start && it.path != own.path && !it.path.starts_with(b"/dev/"))
        .filter(is_code);
    for file in libraries.take(cuwhy_abi::ledger::MODULES) {
        let library = Path::new(OsStr::from_bytes(file.path));
        match load(file, library).filter(|loaded| is_same_build(&core, loaded) != Some(false)) {
            Some(loaded) => modules.push(loaded),
            None if core.bytes_at(file.range.start).is_some() => {
                gaps.push(Gap::ChangedLibrary(library.display().to_string()))
            }
            None => {}
        }
    }
    gaps.extend(core.is_cut_off.then_some(Gap::CutOffCore));
    shared.gaps.extend(gaps);

    let (code, detail) = core.signal_details.unwrap_or((libc::SI_KERNEL, 0));
    let info = SignalInfo {
        signal: core.signal,
        code,
        address: detail,
        value: 0,
        sender: (code <= 0).then_some(detail as i32),
    };
    let (process, thread, registers) = (
        core.process,
        core.thread,
        Registers::from_words(core.registers),
    );
    let mut image = Image::default();
    (image.has_loaded_driver, image.modules) =
        (modules.iter().any(modules::is_driver), modules.clone());
    let memory = Reader::of_remains(Rc::new(Remains { core, modules }));
    let mut observe = |registers, info| {
        let observer = Observer::new(process, thread, registers, &image, &memory, &mut shared);
        (observer.crash(info), observer.interrupted_frame())
    };
    let crash = match observe(registers, info) {
        // The program's handler raised the signal again.
        (Some(raised), Some(frame)) if matches!(raised.trigger, Trigger::Raised) => {
            let info = SignalInfo {
                signal: libc::SIGSEGV,
                code: libc::SI_KERNEL,
                address: 0,
                value: 0,
                sender: None,
            };
            let fault = observe(registers.at_frame(&frame), info)
                .0
                .filter(|it| matches!(it.trigger, Trigger::Memory { .. }));
            fault.map_or(raised, |fault| Crash {
                was_handled: true,
                ..fault
            })
        }
        (Some(crash), _) => crash,
        (None, _) => return Err(refuse(path, "is of a program that had not crashed")),
    };
    let name = image.modules[0].name();
    let driver = cuwhy_evidence::Driver {
        loaded: image.has_loaded_driver,
        ..Default::default()
    };
    Ok(Evidence {
        program: program.to_string_lossy().into_owned(),
        ending: Ending::Signalled(info.signal as u8),
        processes: vec![Process {
            name,
            crash: Some(crash),
            driver,
            ..Process::default()
        }],
        totals: Totals {
            processes: 1,
            ..Totals::default()
        },
        gaps: shared.gaps.into_iter().collect(),
        sources: shared.sources.files,
        ..Evidence::default()
    })
}
