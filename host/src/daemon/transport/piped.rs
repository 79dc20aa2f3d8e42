//! A command's stdin and stdout as a transport.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Poll, ready};

use boxlink::rpc::Surroundings;
use boxlink_protocol::descriptor::enlarge_pipe;
use boxlink_protocol::os;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

/// How much of the end of a command's stderr is kept.
const MAX_COMPLAINT: usize = 500;

/// A program, to be run as the command that made the box would run it.
pub fn command(surroundings: &Surroundings, argv: &[&str]) -> Command {
    let mut command = Command::new(argv[0]);
    surroundings.apply_to(command.as_std_mut());
    command.args(&argv[1..]).stdin(Stdio::null()).kill_on_drop(true);
    if let Some(folder) = surroundings.folder.as_ref().filter(|folder| folder.is_dir()) {
        command.current_dir(folder);
    }
    command
}

/// At the end of its output, a read fails with what the command said on stderr. Dropping it ends the command.
pub struct Piped {
    child: Child,
    /// `None` once it has been shut down.
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    complaint: Option<JoinHandle<String>>,
}

impl Piped {
    pub fn start(surroundings: &Surroundings, argv: &[&str]) -> io::Result<Self> {
        Self::spawn(command(surroundings, argv))
    }

    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let program = command.as_std().get_program().display().to_string();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let cannot = |error| io::Error::other(format!("cannot run {program}: {}", os::reason(&error)));
        let mut child = command.spawn().map_err(cannot)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        [stdin.as_fd(), stdout.as_fd()].into_iter().for_each(enlarge_pipe);
        Ok(Self { child, stdin: Some(stdin), stdout, complaint: Some(tokio::spawn(last_words(stderr))) })
    }
}

async fn last_words(mut stderr: ChildStderr) -> String {
    let mut words = Vec::with_capacity(2 * MAX_COMPLAINT);
    while stderr.read_buf(&mut words).await.is_ok_and(|count| count > 0) {
        words.drain(..words.len().saturating_sub(MAX_COMPLAINT));
    }
    String::from_utf8_lossy(&words).split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Drop for Piped {
    fn drop(&mut self) {
        // It has not been waited for, so its id is still its own.
        if let Some(pid) = self.child.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl AsyncRead for Piped {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = into.remaining();
        ready!(Pin::new(&mut self.stdout).poll_read(cx, into))?;
        if let Some(complaint) = self.complaint.as_mut().filter(|_| room > 0 && into.remaining() == room) {
            let complaint = ready!(Pin::new(complaint).poll(cx)).unwrap_or_default();
            self.complaint = None;
            if !complaint.is_empty() {
                return Poll::Ready(Err(io::Error::other(complaint)));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Piped {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stdin = None;
        Poll::Ready(Ok(()))
    }
}
