//! Reads what the comments in a test program expect. `tests/programs/scenario.h` describes them.

/// One small program within a test program, and what cuwhy must say of it.
#[derive(Default)]
pub struct Scenario {
    pub name: String,
    /// `None` for a correct program.
    pub kind: Option<String>,
    /// What the finding must say.
    pub words: Vec<String>,
    /// What the report must list as not checked.
    pub gap: Option<String>,
    /// The lines marked `@cause`.
    pub causes: Vec<u32>,
    /// The lines marked `@site`.
    pub sites: Vec<u32>,
    /// The lines marked `@trail`.
    pub steps: Vec<u32>,
    /// The evidence singles no line out.
    pub has_no_cause: bool,
    /// On a GPU, it is found only with `--deep`.
    pub needs_deep: bool,
    /// Empty if it applies to all.
    builds: Vec<String>,
}

impl Scenario {
    pub fn applies_to(&self, build: &str) -> bool {
        self.builds.is_empty() || self.builds.iter().any(|name| name == build)
    }

    fn read_line(&mut self, line: &str, number: u32) {
        if let Some(expectation) = line.strip_prefix("// expect ")
            && let Some((kind, words)) = expectation.split_once(": ")
        {
            self.kind = Some(kind.into());
            self.words = words.split("; ").map(String::from).collect();
        } else if let Some(words) = line.strip_prefix("// not checked ") {
            self.gap = Some(words.into());
        } else if let Some(builds) = line.strip_prefix("// only ") {
            self.builds = builds.split(' ').map(String::from).collect();
        } else if let Some(rest) = line.strip_prefix("SCENARIO(")
            && let Some((name, _)) = rest.split_once(')')
        {
            self.name = name.into();
        }
        if line.contains("@cause") {
            self.causes.push(number);
        }
        if line.contains("@trail") {
            self.steps.push(number);
        }
        self.needs_deep |= line == "// needs --deep on a GPU";
        self.has_no_cause |= line == "// no cause";
        if line.contains("@site") {
            self.sites.push(number);
        }
    }
}

/// The same for a Python program, in which a scenario is a function that ends at an empty line.
pub fn parse_python(source: &str) -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    let mut current = Scenario::default();
    for (line, number) in source.lines().zip(1..) {
        current.read_line(&line.replacen("# ", "// ", 1), number);
        if let Some(rest) = line.strip_prefix("def scenario_") {
            current.name = rest.trim_end_matches("():").into();
        }
        if line.is_empty() && !current.name.is_empty() {
            scenarios.push(std::mem::take(&mut current));
        }
    }
    scenarios
}

/// The scenarios in a program's source that apply to a build, in order.
pub fn parse(source: &str, build: &str) -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    let mut current = Scenario::default();
    for (line, number) in source.lines().zip(1..) {
        current.read_line(line, number);
        let ends_a_function = !line.starts_with(' ') && line.ends_with('}');
        if ends_a_function && !current.name.is_empty() {
            scenarios.push(std::mem::take(&mut current));
        }
    }
    scenarios.retain(|scenario| scenario.applies_to(build));
    scenarios
}
