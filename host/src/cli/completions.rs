//! `completions`, and the man pages, which are made from the same description of the command line.

use std::ffi::OsStr;
use std::path::PathBuf;

use boxlink::{BoxName, Error, Home, rpc};
use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::engine::{ArgValueCompleter, CompletionCandidate, PathCompleter, ValueCompleter};
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, Shell};

use super::{Cli, Status, output};

/// Set by a completion script, to the name of its shell, when it asks this program for candidates.
const VARIABLE: &str = "BOXLINK_COMPLETE";

/// zsh runs a file from its `fpath` to complete a word, where the script itself only registers a function.
const ZSH_AUTOLOAD: &str = r#"[[ ${funcstack[1]} != _boxlink ]] || _clap_dynamic_completer_boxlink "$@""#;

/// Prints the candidates and exits, if a shell has asked for them.
pub fn complete() {
    CompleteEnv::with_factory(public).var(VARIABLE).complete();
}

/// The command line without its hidden commands, which clap_complete would offer.
fn public() -> Command {
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    Command::new("boxlink").version(rpc::RELEASE).subcommands(shown.map(with_box_names))
}

fn with_box_names(command: Command) -> Command {
    let is_copy = command.get_name() == "cp";
    let offer = |argument: Arg| {
        let value =
            argument.get_value_names().and_then(<[_]>::first).map(ToString::to_string).unwrap_or_default();
        let (names, suffix): (fn(&Home) -> Vec<BoxName>, _) = match value.as_str() {
            "REMOVED" => (Home::removed_names, ""),
            "PATH" if is_copy => (Home::box_names, ":"),
            _ if value == "BOX" || value.starts_with("[BOX]") => (Home::box_names, ""),
            _ => return argument,
        };
        argument.add(ArgValueCompleter::new(move |start: &OsStr| {
            let words = Home::from_env()
                .iter()
                .flat_map(names)
                .map(|name| format!("{name}{suffix}"))
                .collect::<Vec<_>>();
            let boxes =
                words.into_iter().filter(|word| word.as_bytes().starts_with(start.as_encoded_bytes()));
            let paths = value.contains("PATH").then(|| PathCompleter::any().complete(start));
            boxes.map(CompletionCandidate::new).chain(paths.into_iter().flatten()).collect()
        }))
    };
    command.mut_args(offer).mut_subcommands(with_box_names)
}

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell to print a script for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Status {
        let (mut script, shells) = (Vec::new(), Shells::builtins());
        let shell = shells
            .completer(&self.shell.to_string())
            .ok_or_else(|| Error::usage("that shell is not supported"))?;
        shell
            .write_registration(VARIABLE, "boxlink", "boxlink", "boxlink", &mut script)
            .map_err(Error::cannot("write the script"))?;
        let last = if self.shell == Shell::Zsh { ZSH_AUTOLOAD } else { "" };
        output::line(format!("{}{last}", String::from_utf8_lossy(&script)).trim()).map(|()| 0)
    }
}

#[derive(Debug, Args)]
pub struct ManPages {
    /// The folder to write a page for each command to
    folder: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Status {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map(|()| 0)
            .map_err(Error::cannot(format_args!("write man pages to {}", self.folder.display())))
    }
}
