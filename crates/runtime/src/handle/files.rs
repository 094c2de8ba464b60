//! Moves files in and out of a running sandbox, through its agent. All that comes back is hostile.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use serde::de::DeserializeOwned;
use stockade_sandbox::agent::Ending;
use stockade_sandbox::agent::files::{FileEntry, FileTask};
use stockade_store::{Event, Kind, Verdict};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Attached, Exec, Pipe, ProcessControl, SandboxHandle};
use crate::RuntimeError;

/// For each step, so that a stopped or hostile guest holds nobody for long.
const PATIENCE: Duration = Duration::from_secs(120);
const CHUNK_BYTES: usize = 64 << 10;
/// Some 100,000 entries of a listing.
const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// Of an upload, this much is searched for secrets before any of it goes in.
const INDEXED_BYTES: u64 = 1 << 20;

/// Relative paths start where commands do.
pub struct Files {
    pub(super) sandbox: SandboxHandle,
    pub(super) as_root: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// What the guest's kernel said.
    #[error("{path}: {cause}")]
    Guest { path: String, cause: io::Error },
    /// The caller's own reader or writer failed.
    #[error("the transfer broke off: {0}")]
    Transfer(io::Error),
    #[error("the answer is larger than {0} bytes")]
    TooLarge(u64),
    #[error("the sandbox did not answer, or not as it should")]
    NoAnswer,
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
}

/// The output of one task. Dropping it ends the task.
pub struct FileReader {
    path: String,
    control: ProcessControl,
    input: Option<Pipe>,
    output: Pipe,
}

impl Files {
    pub async fn read(&self, path: &str) -> Result<FileReader, FileError> {
        self.begin("read", path, FileTask::Read(path.into())).await
    }

    /// Makes missing folders. If `content` fails, an older file stays as it was.
    pub async fn write(
        &self,
        path: &str,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<FileEntry, FileError> {
        let mut head = Vec::new();
        let read = (&mut content).take(INDEXED_BYTES).read_to_end(&mut head).await;
        read.map_err(FileError::Transfer)?;
        let (supervisor, place) = (self.sandbox.0.clone(), self.sandbox.folder().join(path));
        let head = on_thread(move || supervisor.index_upload(&place, &head).map(|()| head)).await?;
        let mut task = self.begin("write", path, FileTask::Write(path.into())).await?;
        task.feed(AsyncReadExt::chain(&head[..], content), true).await?;
        task.answer().await
    }

    pub async fn list(&self, path: &str, depth: u32) -> Result<Vec<FileEntry>, FileError> {
        self.begin("list", path, FileTask::List { path: path.into(), depth }).await?.answers().await
    }

    pub async fn info(&self, path: &str) -> Result<FileEntry, FileError> {
        self.begin("info", path, FileTask::Describe(path.into())).await?.answer().await
    }

    /// A folder goes with all that it holds.
    pub async fn remove(&self, path: &str) -> Result<(), FileError> {
        let task = self.begin("remove", path, FileTask::Remove(path.into())).await?;
        task.copy_to(tokio::io::sink(), 0).await.map(drop)
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<FileEntry, FileError> {
        let task = FileTask::Rename { from: from.into(), to: to.into() };
        self.begin("rename", from, task).await?.answer().await
    }

    /// Returns whether it is new.
    pub async fn make_folder(&self, path: &str) -> Result<bool, FileError> {
        self.begin("mkdir", path, FileTask::MakeFolder(path.into())).await?.answer().await
    }

    /// Writes what a folder holds as a plain tar, and returns its length.
    pub async fn pack(
        &self,
        path: &str,
        tar: impl AsyncWrite + Unpin,
        max_bytes: u64,
    ) -> Result<u64, FileError> {
        self.begin("pack", path, FileTask::Pack(path.into())).await?.copy_to(tar, max_bytes).await
    }

    /// Makes the folder if it is missing. The files are not searched for secrets.
    pub async fn unpack(&self, path: &str, tar: impl AsyncRead + Unpin) -> Result<(), FileError> {
        let mut task = self.begin("unpack", path, FileTask::Unpack(path.into())).await?;
        task.feed(tar, false).await?;
        task.copy_to(tokio::io::sink(), 0).await.map(drop)
    }

    /// Returns once the watch is set. Standard output then has a line of JSON for each change,
    /// until standard input is closed.
    pub async fn watch(&self, path: &str, recursive: bool) -> Result<Attached, FileError> {
        let task = FileTask::Watch { path: path.into(), recursive };
        let task = self.begin("watch", path, task).await?;
        task.read(1).await?.ok_or(FileError::NoAnswer)?;
        let FileReader { control, input, output, .. } = task;
        Ok(Attached { control, stdin: input, stdout: Some(output), stderr: None, terminal: None })
    }

    async fn begin(&self, verb: &str, path: &str, task: FileTask) -> Result<FileReader, FileError> {
        let sandbox = self.sandbox.clone();
        let shown = |path: &str| sandbox.folder().join(path).to_string_lossy().into_owned();
        let mut event = Event::new(Kind::File, Verdict::Allow, format!("operator.{verb}"));
        event.path = Some(shown(path));
        if let FileTask::Rename { to, .. } = &task {
            event = event.detail("to", shown(to));
        }
        let exec = Exec { as_root: self.as_root, ..Exec::new(task.arguments()) };
        let process = on_thread(move || sandbox.0.start_helper(event, sandbox.command(exec)?));
        let attached = Attached::new(process.await?).map_err(RuntimeError::io("follow the agent"));
        let Attached { control, stdin, stdout, .. } = attached?;
        let output = stdout.ok_or(FileError::NoAnswer)?;
        Ok(FileReader { path: path.into(), control, input: stdin, output })
    }
}

impl FileReader {
    /// `None` at the end, once the task is known to have succeeded.
    pub async fn next(&self) -> Result<Option<Vec<u8>>, FileError> {
        self.read(CHUNK_BYTES).await
    }

    async fn read(&self, limit: usize) -> Result<Option<Vec<u8>>, FileError> {
        let data = timeout(PATIENCE, self.output.read(limit)).await.map_err(|_| self.give_up())?;
        if !data.is_empty() {
            return Ok(Some(data));
        }
        let failed = |cause| Err(FileError::Guest { path: self.path.clone(), cause });
        match timeout(PATIENCE, self.control.wait()).await.map_err(|_| self.give_up())? {
            Ending::Exited(0) => Ok(None),
            Ending::Exited(code @ ..128) => failed(io::Error::from_raw_os_error(code.into())),
            Ending::NotStarted(cause) => failed(cause),
            _ => Err(FileError::NoAnswer),
        }
    }

    async fn copy_to(
        self,
        mut out: impl AsyncWrite + Unpin,
        max_bytes: u64,
    ) -> Result<u64, FileError> {
        let mut length = 0;
        while let Some(data) = self.next().await? {
            length += data.len() as u64;
            if length > max_bytes {
                return Err(FileError::TooLarge(max_bytes));
            }
            out.write_all(&data).await.map_err(FileError::Transfer)?;
        }
        out.flush().await.map_err(FileError::Transfer).map(|()| length)
    }

    async fn answers<T: DeserializeOwned>(self) -> Result<Vec<T>, FileError> {
        let mut json = Vec::new();
        self.copy_to(&mut json, MAX_ANSWER_BYTES).await?;
        let values = serde_json::Deserializer::from_slice(&json).into_iter();
        values.collect::<Result<_, _>>().map_err(|_| FileError::NoAnswer)
    }

    async fn answer<T: DeserializeOwned>(self) -> Result<T, FileError> {
        self.answers().await?.pop().ok_or(FileError::NoAnswer)
    }

    /// A task that stops reading has failed, and its ending says why.
    async fn feed(
        &mut self,
        mut content: impl AsyncRead + Unpin,
        in_chunks: bool,
    ) -> Result<(), FileError> {
        let input = self.input.take().ok_or(FileError::NoAnswer)?;
        let mut buffer = vec![0; 4 + CHUNK_BYTES];
        loop {
            let length = content.read(&mut buffer[4..]).await.map_err(FileError::Transfer)?;
            buffer[..4].copy_from_slice(&(length as u32).to_le_bytes());
            let data = &buffer[if in_chunks { 0 } else { 4 }..4 + length];
            let sent =
                timeout(PATIENCE, input.write_all(data)).await.map_err(|_| self.give_up())?;
            if length == 0 || sent.is_err() {
                return Ok(());
            }
        }
    }

    fn give_up(&self) -> FileError {
        self.control.signal(Signal::KILL);
        FileError::NoAnswer
    }
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RuntimeError> + Send + 'static,
) -> Result<T, RuntimeError> {
    tokio::task::spawn_blocking(work).await.map_err(RuntimeError::part)?
}
