//! Shell completions and the manual page, from the command's definition.

use std::io;

use clap::{Command, CommandFactory};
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
    // Writing to a vector can't fail.
    whole_page().unwrap_or_default()
}

fn whole_page() -> io::Result<String> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let manual = Man::new(command.clone());
    let mut head = Vec::new();
    manual.render_title(&mut head)?;
    manual.render_name_section(&mut head)?;
    manual.render_synopsis_section(&mut head)?;
    manual.render_options_section(&mut head)?;

    let mut page = String::from_utf8_lossy(&head).into_owned();
    for subcommand in command.get_subcommands() {
        // The options of `run` are those of the command itself.
        if subcommand.get_name() != "run" {
            page += &section(subcommand)?;
        }
    }
    Ok(page)
}

/// A subcommand's own page, with one heading in place of its three.
fn section(subcommand: &Command) -> io::Result<String> {
    let manual = Man::new(subcommand.clone());
    let mut text = Vec::new();
    manual.render_synopsis_section(&mut text)?;
    manual.render_description_section(&mut text)?;
    manual.render_options_section(&mut text)?;
    let heading = format!(".SH \"CUWHY {}\"", subcommand.get_name().to_uppercase());
    let section = String::from_utf8_lossy(&text)
        .replace(".SH SYNOPSIS", &heading)
        .replace(".SH DESCRIPTION", ".PP")
        .replace(".SH OPTIONS", ".PP");
    Ok(section)
}
