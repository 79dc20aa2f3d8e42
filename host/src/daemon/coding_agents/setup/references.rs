//! Takes along the files that the set-up names: imports of the instructions, and the scripts of hooks.
//!
//! A file that is only mentioned, as by a deny rule or as a command's input, stays on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use boxlink::agents::files_matching;
use boxlink_protocol::os;

use super::gather::Gatherer;
use boxlink_protocol::os::tidied;

/// How deep imports may nest, as in Claude Code.
const MAX_IMPORT_DEPTH: usize = 5;

/// The most files in a folder that a setting names.
const MAX_NAMED_FILES: usize = 10_000;

/// Stands for `\ ` while a text is split into words.
const ESCAPED_SPACE: &str = "\0";

const COMMAND_FIELDS: [&str; 2] = ["command", "notify"];
const SCRIPTS: [&str; 12] = ["bash", "cjs", "fish", "jq", "js", "lua", "mjs", "pl", "py", "rb", "sh", "ts"];
const PROSE: [&str; 3] = ["markdown", "md", "txt"];

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|its| extensions.iter().any(|extension| its.eq_ignore_ascii_case(extension)))
}

/// A path that exists on the host, and not yet in the box.
struct Named {
    host: PathBuf,
    /// From the box's home, unless it is written as an absolute path.
    in_box: Option<PathBuf>,
}

impl Gatherer<'_> {
    /// `from` is the folder that a relative path starts at: on the host, and from the box's home.
    fn resolve(&self, word: &str, from: Option<(&Path, &Path)>) -> Option<Named> {
        let word = word.strip_prefix("file://").unwrap_or(word);
        let from_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        let (host, in_box) = match (from_home, from) {
            (Some(below), _) => (self.places.host_home.join(below), Some(self.places.home.join(below))),
            _ if word.starts_with('/') => (word.into(), None),
            (_, Some((host, in_box))) => (host.join(word), Some(self.places.home.join(in_box).join(word))),
            _ => return None,
        };
        let in_box = match in_box {
            Some(path) => Some(tidied(&path).strip_prefix(&self.places.home).ok()?.to_owned()),
            None if self.places.is_present(&tidied(&host)) => return None,
            None => None,
        };
        host.exists().then(|| Named { host: tidied(&host), in_box })
    }

    fn carry_named(&mut self, Named { host, in_box }: Named) -> (PathBuf, PathBuf) {
        let path = in_box.unwrap_or_else(|| self.places.place_for(&host));
        self.carry(&host, &path);
        (host, path)
    }

    /// Takes what a Markdown file imports with `@PATH`.
    pub fn follow_imports(&mut self, host: &Path, path: &Path, depth: usize) {
        if depth >= MAX_IMPORT_DEPTH || !has_extension(host, &PROSE) {
            return;
        }
        let text = os::read_text(host).unwrap_or_default().replace("\\ ", ESCAPED_SPACE);
        let outside_code = text.split("```").step_by(2).flat_map(|prose| prose.split('`').step_by(2));
        let words = outside_code.flat_map(str::split_whitespace).filter_map(|word| word.strip_prefix('@'));
        let real = host.canonicalize().unwrap_or_default();
        for word in words.flat_map(|word| [word, word.trim_end_matches(['.', ',', ';', ':', ')'])]) {
            let word = word.replace(ESCAPED_SPACE, " ");
            let beside = |file: &Path| self.resolve(&word, file.parent().zip(path.parent()));
            let Some(named) = beside(host).or_else(|| beside(&real)).filter(|named| named.host.is_file())
            else {
                continue;
            };
            if named.in_box.as_ref().is_none_or(|path| !self.files.contains_key(path)) {
                let (host, path) = self.carry_named(named);
                self.follow_imports(&host, &path, depth + 1);
            }
        }
    }

    /// The box's path for an argument that is the whole path of a file.
    pub fn follow_argument(&mut self, word: &str) -> Option<String> {
        if !word.starts_with('/') || !Path::new(word).is_file() {
            return None;
        }
        self.resolve(word, None).map(|named| self.carry_named(named));
        Some(self.places.rewrite(word))
    }

    /// Takes what one setting names. Its file is `file` on the host and `path` in the box, and `names` lead to it.
    pub fn follow_setting(&mut self, file: &Path, path: &Path, names: &[&str], value: &str) {
        let setup = &self.needs.setup;
        let (field, folder) = (names.last().copied().unwrap_or_default(), setup.on_host(&setup.agent.folder));
        let is_own = path.starts_with(&setup.agent.folder);
        let from =
            file.parent().zip(path.parent()).filter(|_| is_own).or(Some((&folder, &setup.agent.folder)));
        let is_path = setup.agent.path_fields.iter().any(|name| name == field);
        for word in value.split("{file:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
            match self.resolve(word, from) {
                Some(named) if has_extension(&named.host, &PROSE) => _ = self.carry_named(named),
                Some(named) => self.leave_out(
                    &named.host,
                    format_args!("{} reads it, and it may be a secret", self.places.shown(file)),
                ),
                None => {}
            }
        }
        if COMMAND_FIELDS.contains(&field) {
            self.follow_command(value, names.len() > 1);
        } else if let Some((start, _)) = value.split_once('*').filter(|_| is_path) {
            let (top, pattern) = value.split_at(start.rfind('/').map_or(0, |at| at + 1));
            let Some(Named { host: top, in_box }) = self.resolve(top, from) else { return };
            let in_box = in_box.unwrap_or_else(|| self.places.place_for(&top));
            for host in files_matching(&top, pattern).take(MAX_NAMED_FILES) {
                self.carry(&host, &in_box.join(host.strip_prefix(&top).unwrap_or("".as_ref())));
            }
        } else if let Some(named) = self.resolve(value, from).filter(|_| is_path) {
            let is_carried = setup
                .agent
                .setup
                .iter()
                .any(|name| named.host.starts_with(setup.on_host(&setup.agent.path(name))));
            let is_huge = || walkdir::WalkDir::new(&named.host).into_iter().nth(MAX_NAMED_FILES).is_some();
            match () {
                () if is_carried => {}
                () if folder.starts_with(&named.host) || is_huge() => {
                    self.leave_out(&named.host, "the folder holds too much")
                }
                () => _ = self.carry_named(named),
            }
        }
    }

    /// People keep their secrets in files that scripts source, so those are not taken unasked.
    fn name_sourced(&mut self, script: &Path) {
        let (setup, text) = (&self.needs.setup, os::read_text(script).unwrap_or_default());
        let sourced = text.lines().filter_map(|line| match shlex::split(line)?.as_slice() {
            [verb, file, ..] if verb == "." || verb == "source" => self.resolve(file, None),
            _ => None,
        });
        for named in sourced.collect::<Vec<_>>() {
            if !named.host.starts_with(setup.on_host(&setup.agent.folder)) {
                let script = self.places.shown(script);
                self.leave_out(&named.host, format_args!("{script} sources it, and it may hold secrets"));
            }
        }
    }

    /// `starts_command` is false for a word of a list, which could be any argument.
    fn follow_command(&mut self, command: &str, starts_command: bool) {
        let setup = &self.needs.setup;
        let words = shlex::split(command).unwrap_or_default();
        let pieces = command.split(|c: char| c.is_whitespace() || "\"'`;|&()<>=".contains(c));
        let candidates = words.iter().map(String::as_str).chain(pieces).chain([command]);
        for named in candidates.filter_map(|word| self.resolve(word, None)).collect::<Vec<_>>() {
            let Some(meta) = named.host.metadata().ok().filter(|meta| meta.is_file()) else { continue };
            let folder = setup.on_host(&setup.agent.folder);
            if meta.permissions().mode() & 0o100 == 0 && !has_extension(&named.host, &SCRIPTS) {
                let path = named.in_box.unwrap_or_else(|| self.places.place_for(&named.host));
                if !self.files.contains_key(&path) {
                    self.leave_out(&named.host, "a hook names it, but it is not a program");
                }
                continue;
            }
            let (host, _) = self.carry_named(named);
            // A script in a folder of the agent's own is likely to use its neighbours.
            if let Some(below) =
                host.parent().and_then(|parent| parent.strip_prefix(&folder).ok()?.iter().next())
            {
                self.carry(&folder.join(below), &setup.agent.folder.join(below));
            }
            self.name_sourced(&host);
        }
        let Some(program) = words.first().filter(|word| starts_command && !word.contains('/')) else {
            return;
        };
        let interpreter = self.needs.installation.as_ref().ok().and_then(|found| found.interpreter.as_ref());
        let found = which::which_in_all(program, setup.variables.get("PATH"), "/")
            .into_iter()
            .flatten()
            .collect::<Vec<_>>();
        if interpreter.is_none_or(|(name, _)| name != program)
            && found.iter().all(|path| !self.places.is_present(path))
            && let Some(path) = found.first()
        {
            self.leave_out(path, "a hook or the status line runs it; name it there by its whole path");
        }
    }
}
