//! What people type and save.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use boxlink::settings::{Endpoint, Key, NetRule, SettingsFile, parse_duration};
use boxlink::{Address, BoxName, Home, ProcessId, Repository, Signal, printable, public_url};

use crate::owned;

pub fn address_seeds() -> Vec<Vec<u8>> {
    owned(&[
        "ssh://user@[::1]:22",
        "hvsock:/run/vm.sock:1024",
        "vsock:3:1024",
        "cmd:kubectl exec -i pod --",
        "podman:name",
        "*.example.test:8443",
        "https://user:password@forge.test/team/app.git",
        "git@forge.test:team/app",
        "1h 30m",
    ])
}

fn survives_printing<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
    let parsed = text.parse::<T>().ok();
    parsed.inspect(|value| assert_eq!(value.to_string().parse().ok().as_ref(), Some(value))).is_some()
}

/// What is stored as text reads back the same, and nothing that reaches ssh or a container engine is an option.
pub fn addresses(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    assert!(!printable(text).contains(char::is_control));
    drop((public_url(text), text.parse::<Signal>()));
    match text.parse() {
        Ok(Address::Ssh(target)) => {
            assert!(target.user.iter().chain([&target.host]).all(|word| !word.starts_with('-')))
        }
        Ok(Address::Container(_, name)) => assert!(!name.starts_with('-')),
        _ => {}
    }
    let parsers = [
        survives_printing::<Address>,
        survives_printing::<Endpoint>,
        survives_printing::<BoxName>,
        survives_printing::<ProcessId>,
    ];
    let others =
        [text.parse::<NetRule>().is_ok(), Repository::of_url(text).is_some(), parse_duration(text).is_ok()];
    parsers.map(|parse| parse(text)).contains(&true) || others.contains(&true)
}

pub fn settings_seeds() -> Vec<Vec<u8>> {
    owned(&[
        "format = 1\n# mine\nssh.agent = \"sign\"\n[net]\nallow = [\n  \"npm\", # why\n]\n[box.b.github]\naccess = \"read\"\n",
        "link = { keepalive = \"5s\" }\r\n[keys.KEY]\r\nhosts = [\"a.test\"]\r\nsource = \"given\"\r\n",
        "[agents.mine]\nfolder = \".mine\"\nsetup = [\"a\"]\nproviders = [{ name = \"p\", keys = [\"K\"] }]\n",
    ])
}

/// A file that can be read can be edited, and then holds that edit and all else that it held.
pub fn settings(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let home = Home::at(scratch.path()).unwrap();
    std::fs::write(home.settings_file(), input).unwrap();
    let Ok(mut file) = SettingsFile::load(&home) else { return false };
    let (name, key, value) = ("b".parse().unwrap(), Key::find("net.allow").unwrap(), vec!["pypi".to_owned()]);
    let others = |file: &SettingsFile| {
        let all = file.describe(Some(&name)).into_iter().filter(|setting| setting.name != key.name);
        all.map(|setting| (setting.name, setting.value.items().to_vec())).collect::<Vec<_>>()
    };
    let before = others(&file);
    file.set(Some(&name), &key, &value).and_then(|_| file.save()).unwrap();
    let file = SettingsFile::load(&home).unwrap();
    assert_eq!((file.lookup(Some(&name), &key).0, others(&file)), (value, before));
    true
}
