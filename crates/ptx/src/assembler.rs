//! The options with which ptxas made a kernel's machine code. A checked copy must be made in the same way.

/// The default for loads that name none, as `CUjit_cacheMode` numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadCache {
    #[default]
    Unchanged = 0,
    SecondLevel = 1,
    AllLevels = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssemblerOptions {
    pub optimisation: Option<u8>,
    pub load_cache: LoadCache,
    /// A product and a sum are never made one operation.
    pub keeps_products_apart: bool,
}

/// They name the target, or change what ptxas prints, how it lays the code out, or how many registers it uses.
const HARMLESS: [&str; 27] = [
    "arch",
    "gpu-name",
    "m",
    "v",
    "verbose",
    "w",
    "disable-warnings",
    "Werror",
    "warning-as-error",
    "g",
    "device-debug",
    "lineinfo",
    "generate-line-info",
    "dont-merge-basicblocks",
    "no-bb-merge",
    "return-at-end",
    "ret-end",
    "c",
    "compile-only",
    "m64",
    "maxrregcount",
    "regUsageLevel",
    "register-usage-level",
    "split-compile",
    "allow-expensive-optimizations",
    "res-usage",
    "resource-usage",
];

impl AssemblerOptions {
    /// The error is an option that the driver's compiler can't be given.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        let mut words = text.split_whitespace().peekable();
        while let Some(word) = words.next() {
            let option = word.trim_start_matches('-');
            let (name, value) = match option.split_once('=') {
                Some((name, value)) => (name, value),
                None if option.len() == 2 && option.starts_with('O') => option.split_at(1),
                None => (
                    option,
                    words
                        .next_if(|next| !next.starts_with('-'))
                        .unwrap_or_default(),
                ),
            };
            match (name, value) {
                ("O" | "opt-level", level) => options.optimisation = level.parse().ok(),
                ("dlcm" | "def-load-cache", "cg") => options.load_cache = LoadCache::SecondLevel,
                ("dlcm" | "def-load-cache", "ca") => options.load_cache = LoadCache::AllLevels,
                ("fmad", value) => options.keeps_products_apart = value == "false",
                _ if HARMLESS.contains(&name)
                    || name.starts_with("warn-")
                    || name.starts_with("suppress-") => {}
                _ => return Err(word.into()),
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_results_is_kept_and_what_is_unknown_is_refused() {
        let options = AssemblerOptions::parse(
            "-dlcm=cg -v -O1  --fmad false -maxrregcount=40 --generate-line-info ",
        );
        let expected = AssemblerOptions {
            optimisation: Some(1),
            load_cache: LoadCache::SecondLevel,
            keeps_products_apart: true,
        };
        assert_eq!(options, Ok(expected));
        assert_eq!(
            AssemblerOptions::parse(" -g --dont-merge-basicblocks --return-at-end "),
            Ok(Default::default())
        );
        assert_eq!(
            AssemblerOptions::parse("-v -dscm=wt"),
            Err("-dscm=wt".into())
        );
    }
}
