//! `config`.

use boxlink::Client;
use boxlink::settings::{AgentAccess, Key, SettingsFile, Source};
use clap::{Args, Subcommand, ValueEnum};

use super::Status;
use super::output::{self, Format};

#[derive(Debug, Args)]
pub struct Config {
    /// Only for this box
    #[arg(long = "box", value_name = "BOX", global = true)]
    scope: Option<String>,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Print a setting, a list with one item on each line
    Get {
        /// The setting, as `config list` names it
        key: String,
        #[command(flatten)]
        format: Format,
    },
    /// Change a setting, with effect at once
    Set {
        /// The setting, as `config list` names it
        key: String,
        /// The value, or the items of a list
        #[arg(required = true)]
        value: Vec<String>,
    },
    /// Go back to the default, or for a box to the setting for all boxes
    Unset {
        /// The setting, as `config list` names it
        key: String,
    },
    /// Print every setting, where it comes from and what it does
    List {
        #[command(flatten)]
        format: Format,
    },
}

impl Config {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = self.scope.as_ref().map(|name| client.sandbox(name));
        let scope = sandbox.as_ref();
        match self.action {
            Action::Get { key, format } => {
                let name = Key::find(&key)?.name;
                for setting in client.settings(scope)?.iter().filter(|setting| setting.name == name) {
                    format.print(setting, || setting.value.items().iter().try_for_each(output::line))?;
                }
            }
            Action::Set { key, value } => {
                client.set(scope, &key, &value)?;
                let name = self.scope.and_then(|name| name.parse().ok());
                let unused = SettingsFile::load(client.home()).unwrap_or_default().unused(name.as_ref());
                for (name, why) in unused.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&key)) {
                    output::remark(format_args!("{name} has no effect yet: {why}"));
                }
                let granted = AgentAccess::from_str(value.concat().trim(), true).ok();
                super::boxes::check_agent(
                    client,
                    scope,
                    granted.filter(|_| key.eq_ignore_ascii_case("ssh.agent")),
                )?;
            }
            Action::Unset { key } => client.unset(scope, &key)?,
            Action::List { format } => {
                let settings = client.settings(scope)?;
                let rows = settings.iter().map(|setting| {
                    let source = match setting.source {
                        Source::Default => "default",
                        Source::User => "user",
                        Source::Box => "box",
                    };
                    [
                        setting.name.clone(),
                        setting.value.items().join(", "),
                        source.into(),
                        setting.help.into(),
                    ]
                });
                format.print(&settings, || output::table(["KEY", "VALUE", "FROM", "MEANING"], rows))?;
            }
        }
        Ok(0)
    }
}
