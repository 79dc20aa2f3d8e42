//! Joins a git on the host to a git service in the box, and bounds what the box may say.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use boxlink::{Error, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::{Event, Exec};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::Session;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::git::{Git, MAX_OBJECT, judge};

/// Stands for the box's repository among git's arguments.
pub const BOX: &str = "BOX";

/// The most that a list of refs may take: a few thousand of them.
const MAX_ADVERTISEMENT: usize = 256 << 10;

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// How much is kept of what either git says. The host's repeats whatever the box's tells it.
const MAX_COMPLAINT: u64 = 2000;

/// git and its children, which are ended when this is dropped.
struct Group(Child);

impl Group {
    async fn finish(&mut self) -> io::Result<Output> {
        let mut stderr = Vec::new();
        if let Some(mut pipe) = self.0.stderr.take() {
            (&mut pipe).take(MAX_COMPLAINT).read_to_end(&mut stderr).await?;
            tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
        }
        Ok(Output { status: self.0.wait().await?, stdout: Vec::new(), stderr })
    }
}

impl Drop for Group {
    /// TERM lets git remove its locks.
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
        }
    }
}

/// Runs `service` in the box and `git WORDS` on the host. Returns what the box advertised.
pub async fn exchange(
    session: &Session,
    service: Exec,
    git: &Git,
    words: &[&str],
    limit: u64,
) -> Result<Vec<u8>> {
    let cannot = || Error::cannot("run git");
    let (ours, theirs) = UnixStream::pair().map_err(cannot())?;
    let url = format!("fd::{}", theirs.as_raw_fd());
    let words = ["-c", "protocol.fd.allow=always"]
        .iter()
        .chain(words)
        .map(|&word| if word == BOX { url.as_str() } else { word });
    let mut command = tokio::process::Command::from(git.command(&words.collect::<Vec<_>>()));
    command.env("GIT_ALLOC_LIMIT", MAX_OBJECT.to_string());
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)) };
    let mut child = Group(command.process_group(0).stdout(Stdio::null()).spawn().map_err(cannot())?);
    drop(command);
    let socket =
        ours.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(ours)).map_err(cannot())?;
    let (mut from_git, mut to_git) = socket.into_split();

    let (stream, mut control) = session.open(&HostRequest::Exec(Exec { stdin: true, ..service })).await?;
    let (mut advertisement, git_has_spoken) = (Vec::new(), AtomicBool::new(false));
    let inward = async {
        let (mut lane, mut total) = (stream.receiver(Lane::Data), 0);
        while let Ok(Some(bytes)) = lane.receive().await {
            if git_has_spoken.load(Relaxed) {
                total += bytes.len() as u64;
            } else {
                advertisement.extend_from_slice(&bytes);
            }
            if advertisement.len() > MAX_ADVERTISEMENT {
                return Err(Error::failed("the box has too many branches"));
            } else if total > limit {
                return Err(Error::failed("the box's commits come to more than git.land_limit"));
            } else if to_git.write_all(&bytes).await.is_err() {
                break;
            }
        }
        drop(to_git);
        // A missing git is the thing to report, not the host's git's surprise at it.
        let was_silent = advertisement.is_empty() && total == 0;
        let ending = if was_silent { Some(control.receive::<Reply<Event>>().await??) } else { None };
        if let Some(Event::Exited(exit)) = ending {
            let mut said = Vec::new();
            let _ = stream.receiver(Lane::Error).take(MAX_COMPLAINT).read_to_end(&mut said).await;
            return Err(Error::failed(format_args!(
                "git in the box {exit}: {}",
                String::from_utf8_lossy(&said).trim()
            )));
        }
        Ok(())
    };
    let outward = async {
        let mut lane = stream.sender(Lane::Data);
        git_has_spoken.store(from_git.readable().await.is_ok(), Relaxed);
        let _ = tokio::io::copy(&mut from_git, &mut lane).await;
        lane.finish();
        Ok(())
    };
    let all = async { tokio::try_join!(inward, outward, async { Ok(child.finish().await) }) };
    let (.., output) = tokio::time::timeout(TIME_LIMIT, all)
        .await
        .map_err(|_| Error::failed("the box's git took too long"))??;
    judge(output, &[0]).map_err(Error::failed)?;
    Ok(advertisement)
}
