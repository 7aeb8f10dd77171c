//! Shell completions and the manual page, from the command's definition.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;

pub(crate) fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cuwhy", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// One page, with a section for each subcommand that has options of its own.
pub(crate) fn man_page() -> String {
    let (mut command, mut page) = (Cli::command().disable_help_subcommand(true), Vec::new());
    command.build();
    let whole = Man::new(command.clone());
    // Writing to a vector can't fail.
    _ = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ]
    .map(|part| part(&whole, &mut page));
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for subcommand in command
        .get_subcommands()
        .filter(|it| it.get_name() != "run")
    {
        let (own, mut text) = (Man::new(subcommand.clone()), Vec::new());
        _ = [
            Man::render_synopsis_section,
            Man::render_description_section,
            Man::render_options_section,
        ]
        .map(|part| part(&own, &mut text));
        let text = String::from_utf8_lossy(&text).replace(
            ".SH SYNOPSIS",
            &format!(".SH \"CUWHY {}\"", subcommand.get_name().to_uppercase()),
        );
        page += &text
            .replace(".SH DESCRIPTION", ".PP")
            .replace(".SH OPTIONS", ".PP");
    }
    page
}
