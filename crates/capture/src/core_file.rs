//! Gathers from a core file the evidence that a live crash would have given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use cuwhy_debuginfo::{CoreFile, FileAddress, Loaded, MappedFile};
use cuwhy_evidence::{Crash, Driver, Ending, Evidence, Gap, LostBecause, Process, Totals, Trigger};

use crate::error::CaptureError;
use crate::events::Outbox;
use crate::following::Following;
use crate::image::Image;
use crate::memory::{PAGE, Reader};
use crate::observe::Observer;
use crate::options::RunOptions;
use crate::os::signals::SignalInfo;
use crate::remains::Remains;
use crate::shared::RunState;
use crate::x86_64::Registers;
use crate::{modules, os};

/// `why` completes "the file ...".
fn refusal(file: &Path, why: &str) -> CaptureError {
    CaptureError::BadCore(format!("`{}` {why}", file.display()))
}

fn open(path: &Path) -> Result<&'static [u8], CaptureError> {
    let unreadable = |error| refusal(path, &format!("can't be read: {error}"));
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(refusal(path, "is not a plain file"));
    }
    os::files::map(path).map_err(unreadable)
}

/// False also where the core no longer holds the file's first page, and so can't tell.
fn is_another_build(core: &CoreFile, loaded: &Loaded) -> bool {
    if let Some((address, expected)) = loaded.module.identity()
        && core.bytes_at(loaded.extent().start).is_some()
        && let Some(dumped) = core.bytes_at(loaded.address(address))
        && let Some(found) = dumped.get(..expected.len())
    {
        return found != expected;
    }
    false
}

/// The file at `path`, in the place where the dead process had `mapped`.
fn load(mapped: &MappedFile, path: &Path, shared: &mut RunState) -> Option<Loaded> {
    let module = shared.modules.open(path)?.module.clone();
    let FileAddress(start) = module.extent().start;
    Some(Loaded {
        module,
        path: path.into(),
        bias: mapped.range.start.wrapping_sub(start / PAGE * PAGE),
    })
}

/// The program first, and then its libraries.
fn load_modules(
    core: &CoreFile,
    core_path: &Path,
    program: &Path,
    shared: &mut RunState,
) -> Result<Vec<Loaded>, CaptureError> {
    let headers = core.auxiliary(libc::AT_PHDR).unwrap_or(0);
    let Some(own) = core.files.iter().find(|file| file.range.contains(&headers)) else {
        return Err(refusal(
            core_path,
            "is cut off or damaged before its list of files",
        ));
    };
    let Some(main) = load(own, program, shared) else {
        return Err(refusal(program, "is not an x86-64 program"));
    };
    let entry = main.address(main.module.entry());
    if is_another_build(core, &main) || core.auxiliary(libc::AT_ENTRY) != Some(entry) {
        let why = format!(
            "is from another build than `{}` (its build id differs); it was written by `{}`",
            program.display(),
            String::from_utf8_lossy(own.path)
        );
        return Err(refusal(core_path, &why));
    }

    let is_library = |file: &&MappedFile| {
        let first_page = core.bytes_at(file.range.start);
        file.is_its_start
            && file.path != own.path
            && !file.path.starts_with(b"/dev/")
            && first_page.is_none_or(|bytes| bytes.starts_with(b"\x7fELF"))
    };
    let mut modules = vec![main];
    let libraries = core.files.iter().filter(is_library);
    for file in libraries.take(cuwhy_abi::ledger::MODULES) {
        let path = Path::new(OsStr::from_bytes(file.path));
        if let Some(loaded) = load(file, path, shared)
            && !is_another_build(core, &loaded)
        {
            modules.push(loaded);
        } else if core.bytes_at(file.range.start).is_some() {
            shared
                .gaps
                .insert(Gap::ChangedLibrary(path.display().to_string()));
        }
    }
    Ok(modules)
}

/// A signal of which nothing more is known.
fn bare_signal(signal: i32) -> SignalInfo {
    SignalInfo {
        signal,
        code: libc::SI_KERNEL,
        address: 0,
        value: 0,
        sender: None,
    }
}

/// Nothing was followed, so the trail has only what can be read back from the frames.
fn with_trail(observer: &Observer, info: SignalInfo) -> Option<Crash> {
    let mut crash = observer.crash(info)?;
    let mut following = Following::hindered_by(LostBecause::CoreFile);
    crash.trail = observer.trail(&mut following, None, |inquiry| inquiry.crash(&crash));
    Some(crash)
}

/// `None` if the core is of a program that had not crashed.
fn find_crash(core: CoreFile<'static>, image: &Image, shared: &mut RunState) -> Option<Crash> {
    let mut info = bare_signal(core.signal);
    if let Some((code, address_or_sender)) = core.signal_details {
        info.code = code;
        info.address = address_or_sender;
        info.sender = (code <= 0).then_some(address_or_sender as i32);
    }
    let CoreFile {
        process, thread, ..
    } = core;
    let registers = Registers::from_words(core.registers);
    let modules = image.modules.clone();
    let memory = Reader::of_remains(Rc::new(Remains { core, modules }));

    let observer = Observer::new(process, thread, registers, image, &memory, shared);
    let crash = with_trail(&observer, info)?;
    let (Trigger::Raised, Some(interrupted)) = (&crash.trigger, observer.interrupted_frame())
    else {
        return Some(crash);
    };
    // A handler raised the signal, so the fault that it was handling may be the real crash.
    let earlier = registers.at_frame(&interrupted);
    let observer = Observer::new(process, thread, earlier, image, &memory, shared);
    match with_trail(&observer, bare_signal(libc::SIGSEGV)) {
        Some(fault) if matches!(fault.trigger, Trigger::Memory { .. }) => Some(Crash {
            was_handled: true,
            ..fault
        }),
        _ => Some(crash),
    }
}

pub fn examine(program: &Path, path: &Path, options: RunOptions) -> Result<Evidence, CaptureError> {
    let is_swapped = CoreFile::parse(open(program)?).is_ok();
    let core = match CoreFile::parse(open(path)?) {
        Ok(core) => core,
        Err(_) if is_swapped => {
            let why = "is not a core file; the program comes first, then its core";
            return Err(refusal(path, why));
        }
        Err(why) => return Err(refusal(path, why)),
    };
    let mut shared = RunState::new(String::new(), options, Outbox::unread());
    shared.gaps.insert(Gap::CoreFile);
    if core.is_cut_off {
        shared.gaps.insert(Gap::CutOffCore);
    }
    let mut image = Image::default();
    image.modules = load_modules(&core, path, program, &mut shared)?;
    image.has_loaded_driver = image.modules.iter().any(modules::is_driver);

    let ending = Ending::Signalled(core.signal as u8);
    let Some(crash) = find_crash(core, &image, &mut shared) else {
        return Err(refusal(path, "is of a program that had not crashed"));
    };
    let process = Process {
        name: image.modules[0].name(),
        crash: Some(crash),
        driver: Driver {
            loaded: image.has_loaded_driver,
            ..Driver::default()
        },
        ..Process::default()
    };
    Ok(Evidence {
        program: program.to_string_lossy().into_owned(),
        ending,
        processes: vec![process],
        totals: Totals {
            processes: 1,
            ..Totals::default()
        },
        gaps: shared.gaps.into_iter().collect(),
        sources: shared.sources.files,
        ..Evidence::default()
    })
}
