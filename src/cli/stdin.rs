//! Standard input that breaks off its waits, so that a filter on a quiet sensor can flush its output and hear Ctrl-C.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(50);

pub struct Stdin {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    /// How long the next read may wait. The first that finds nothing does not.
    patience: Duration,
}

impl Stdin {
    pub fn open() -> Stdin {
        let (sender, chunks) = sync_channel(1);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let chunk = io::stdin().read(&mut buffer).map(|count| buffer[..count].to_vec());
                if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.send(chunk).is_err() {
                    break;
                }
            }
        });
        Stdin { chunks, current: Cursor::default(), patience: Duration::ZERO }
    }
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            match self.chunks.recv_timeout(std::mem::replace(&mut self.patience, PATIENCE)) {
                Ok(chunk) => (self.current, self.patience) = (Cursor::new(chunk?), Duration::ZERO),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::Interrupted.into()),
            }
        }
        self.current.read(buffer)
    }
}
