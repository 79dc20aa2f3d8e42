//! Signs a box's commits and tags with the host's own gpg. The box chooses the object, and nothing else.

use boxlink::settings::AgentAccess;
use boxlink::{Error, Result};
use boxlink_protocol::message::control::Answer;
use boxlink_protocol::session::{Receiver, Sender};
use tokio::io::AsyncReadExt;

use super::approvals::refuse;
use super::boxes::Managed;
use super::briefing::Identity;
use super::credentials::program;
use super::proxy::announce_use;
use super::workspace::git::is_id;

const EVENT: &str = "gpg.sign";
const MAX_OBJECT: usize = 256 << 10;

/// Whether it could be nothing but a commit or a tag, so that its signature vouches for no other document.
fn is_git_object(object: &[u8]) -> bool {
    let text = String::from_utf8_lossy(object);
    let mut header = text.lines().take_while(|line| !line.is_empty());
    let maker = match header.next().and_then(|first| first.split_once(' ')).filter(|(_, id)| is_id(id)) {
        Some(("tree", _)) => "committer ",
        Some(("object", _)) => "tagger ",
        _ => return false,
    };
    header.any(|line| line.starts_with(maker))
}

pub async fn sign(sandbox: &Managed, from: Receiver, to: &mut Sender) -> Result<u8> {
    let (mut object, mut claim) = (Vec::new(), sandbox.share.claim());
    claim.add(MAX_OBJECT).map_err(|error| refuse(sandbox, EVENT, error))?;
    from.take(MAX_OBJECT as u64)
        .read_to_end(&mut object)
        .await
        .map_err(Error::cannot("read what is to be signed"))?;
    if sandbox.settings_or_refusal()?.ssh_agent == AgentAccess::Off {
        let mend = format!("boxlink config set --box {} ssh.agent sign", sandbox.name);
        return Err(refuse(
            sandbox,
            EVENT,
            format_args!("this box may not sign; to allow it, run on the host: {mend}"),
        ));
    } else if object.len() == MAX_OBJECT || !is_git_object(&object) {
        return Err(refuse(sandbox, EVENT, "only a git commit or tag of under 256 KiB is signed"));
    }
    let _login = sandbox
        .share
        .logins
        .try_acquire()
        .map_err(|_| refuse(sandbox, EVENT, "too many signatures at once"))?;
    let signer = Identity::read(sandbox).await?.openpgp();
    let (gpg, key) =
        signer.ok_or_else(|| refuse(sandbox, EVENT, "the host's git does not sign with OpenPGP"))?;
    sandbox.note_allowed(EVENT, "ssh.agent", &format!("a git object, with the key {key}")).await?;
    let surroundings = sandbox.record().surroundings.clone();
    let signed = program::output(&surroundings, &[&gpg, "-bsau", &key], &object, "").await;
    let signature =
        signed.and_then(|output| program::judge(&gpg, &output)).map_err(Error::cannot("sign on the host"))?;
    announce_use(sandbox, "OpenPGP key");
    // git looks for this among gpg's status lines.
    to.send_message(&Answer::Stderr("\n[GNUPG:] SIG_CREATED \n".into())).await?;
    Ok(to.send_message(&Answer::Stdout(signature.as_str().into())).await.map(|()| 0)?)
}
