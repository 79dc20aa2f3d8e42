//! Users and groups, read straight from /etc: a static program cannot load the C library's NSS modules.

use std::fs;

use boxlink_protocol::message::Failure;

/// Who a command runs as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// `None` for a uid with no entry.
    pub name: Option<String>,
    pub home: String,
    pub shell: String,
}

fn table(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    table.lines().filter_map(|line| line.trim().split(':').collect::<Vec<_>>().try_into().ok())
}

/// The kernel reads an id of -1 as "leave it as it is", which would keep root's.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl Account {
    /// Looks up `USER[:GROUP]`, each a name or a number.
    pub fn find(spec: &str) -> Result<Self, Failure> {
        Self::find_in(spec, &table("/etc/passwd"), &table("/etc/group"))
    }

    fn find_in(spec: &str, passwd: &str, group: &str) -> Result<Self, Failure> {
        let (user, chosen_group) =
            spec.split_once(':').map_or((spec, None), |(user, group)| (user, Some(group)));
        let listed = rows(passwd).find_map(|[name, _, uid, gid, _, home, shell]| {
            let (uid, gid) = (number(uid)?, number(gid)?);
            let or = |field: &str, default: &str| if field.is_empty() { default } else { field }.to_owned();
            let (home, shell) = (or(home, "/"), or(shell, "/bin/sh"));
            let account = Self { uid, gid, groups: Vec::new(), name: Some(name.into()), home, shell };
            (name == user || number(user) == Some(uid)).then_some(account)
        });
        let unlisted = |uid| Self {
            uid,
            gid: uid,
            groups: Vec::new(),
            name: None,
            home: "/".into(),
            shell: "/bin/sh".into(),
        };
        let unknown = |what, name| Failure::new(format!("the box has no {what} named {name:?}"));
        let mut account =
            listed.or_else(|| number(user).map(unlisted)).ok_or_else(|| unknown("user", user))?;
        if let Some(wanted) = chosen_group {
            let by_name = rows(group).find_map(|[name, _, gid, _]| number(gid).filter(|_| name == wanted));
            account.gid = by_name.or_else(|| number(wanted)).ok_or_else(|| unknown("group", wanted))?;
        }
        let is_member =
            |members: &str| members.split(',').any(|member| Some(member.trim()) == account.name.as_deref());
        let joined =
            rows(group).filter_map(|[_, _, gid, members]| number(gid).filter(|_| is_member(members)));
        account.groups = [account.gid].into_iter().chain(joined.filter(|&gid| gid != account.gid)).collect();
        Ok(account)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# users\r\nroot:x:0:0::/root:/bin/bash\r\ndev:x:1000:100::/home/dev:\r\n";
    const GROUP: &str = "users:x:100:\r\ndocker:x:999:other,dev\r\ndevs:x:5:developer\r\n";

    #[test]
    fn a_name_and_its_number_give_the_same_login() {
        let dev = Account::find_in("dev", PASSWD, GROUP).unwrap();
        assert_eq!(
            (dev.uid, dev.gid, dev.groups.as_slice(), &*dev.shell),
            (1000, 100, &[100, 999][..], "/bin/sh")
        );
        assert_eq!(Account::find_in("1000", PASSWD, GROUP), Ok(dev));
    }

    #[test]
    fn an_id_that_would_keep_root_is_refused() {
        assert!(Account::find_in("4294967295", PASSWD, GROUP).is_err());
        assert!(Account::find_in("dev:4294967295", PASSWD, GROUP).is_err());
    }
}
