//! Simulates a directory on a faulty disk, which guarantees only what [`Storage`] requires. It
//! injects power cuts, failed fsyncs, a full disk, and tampering by other programs.

mod inode;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;
use tp_log::{Access, File, Storage};
use tp_proto::stats::DiskStats;

use self::inode::Inode;
use crate::Counts;

const SIZE_BYTES: u64 = 1 << 30;
const EIO: i32 = 5;

/// What can happen at an I/O step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    PowerCut,
    /// The process dies, and the cache lives on.
    Kill,
    /// The next sync fails, and marks what it did not write as clean.
    FailedSync,
    /// A few calls fail and do nothing, as on a read-only disk or with no descriptors left.
    Refusal,
    /// Another program interferes with the newest segment, just before the step.
    Tampering(Tampering),
}

/// What another program can do to a segment while it is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tampering {
    Delete,
    DeleteDirectory,
    /// Cuts it to half of what has been written.
    Truncate,
    /// Puts a file with the first half of its bytes in its place.
    Replace,
}

/// A change of names: the one that goes, and the one that comes with its inode.
type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Clone, Default)]
struct State {
    random: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    capacity: u64,
    steps: u64,
    /// Each fires that many steps after the one before.
    scheduled_faults: VecDeque<(u64, Fault)>,
    refusals: u8,
    /// The fault that has ended the process, until the restart.
    down: Option<Fault>,
    /// The disk as it was before any tampering, which is what an operator would restore.
    before_tampering: Option<Box<State>>,
    counts: Counts,
}

/// Clones share the disk.
#[derive(Clone)]
pub struct Disk(Rc<RefCell<State>>);

pub struct OpenFile(Disk, usize);

impl Disk {
    pub fn new(seed: u64) -> Self {
        let state =
            State { random: Rng::with_seed(seed), capacity: SIZE_BYTES, ..State::default() };
        Self(Rc::new(RefCell::new(state)))
    }

    /// Another disk that holds the same.
    pub fn fork(&self) -> Self {
        Self(Rc::new(RefCell::new(self.state().clone())))
    }

    /// Sets a fault to fire `steps` I/O steps after the last that is set.
    pub fn schedule_fault(&self, steps: u64, fault: Fault) {
        self.state().scheduled_faults.push_back((steps, fault));
    }

    pub fn has_scheduled_faults(&self) -> bool {
        !self.state().scheduled_faults.is_empty()
    }

    /// Leaves only `bytes` free.
    pub fn fill(&self, bytes: u64) {
        let mut state = self.state();
        state.capacity = state.used() + bytes;
    }

    pub fn make_room(&self) {
        self.state().capacity = SIZE_BYTES;
    }

    /// Ends every fault that is set or lasting.
    pub fn heal(&self) {
        let mut state = self.state();
        (state.scheduled_faults, state.refusals, state.capacity) = (VecDeque::new(), 0, SIZE_BYTES);
    }

    /// Ends the process now, between two I/O steps.
    pub fn crash(&self, fault: Fault) {
        self.state().go_down(fault);
    }

    pub fn is_down(&self) -> bool {
        self.state().down.is_some()
    }

    /// Gets ready for a new process.
    pub fn restart(&self) {
        let state = &mut *self.state();
        if state.down.take() == Some(Fault::PowerCut) {
            state.lose_power();
        }
    }

    pub fn is_tampered_with(&self) -> bool {
        self.state().before_tampering.is_some()
    }

    /// Whether a segment is older than the one that was tampered with, and is still there.
    pub fn has_spared(&self, segment: u64) -> bool {
        let is_next = |name: &String| name.starts_with(&format!("{:010}-", segment + 1));
        let state = self.state();
        let before = state.before_tampering.iter().flat_map(|before| before.names.keys());
        before.filter(|name| name.ends_with(".log")).any(is_next) && !state.names.is_empty()
    }

    /// Puts every file back as it was before the tampering.
    pub fn undo_tampering(&self) {
        let state = &mut *self.state();
        if let Some(before) = state.before_tampering.take() {
            (state.inodes, state.names) = (before.inodes, before.names);
            state.durable_names = before.durable_names;
            state.unsynced_names = before.unsynced_names;
        }
    }

    /// How many I/O steps there have been. Reads are not steps.
    pub fn steps(&self) -> u64 {
        self.state().steps
    }

    pub fn count(&self, name: &'static str) {
        count(&mut self.state().counts, name);
    }

    pub fn counts(&self) -> Counts {
        self.state().counts.clone()
    }

    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        let state = self.state();
        state.names.get(name).map(|&inode| state.inodes[inode].cache.clone())
    }

    /// Replaces or deletes a file durably, behind the log's back.
    pub fn put(&self, name: &str, bytes: Option<Vec<u8>>) {
        let mut state = self.state();
        let inode = bytes.map(|bytes| (name.to_owned(), state.add(Inode::holding(bytes))));
        let change = (Some(name.to_owned()), inode);
        apply(&mut state.names, &change);
        apply(&mut state.durable_names, &change);
        state.unsynced_names.retain(|(_, to)| to.as_ref().is_none_or(|(to, _)| to != name));
    }

    /// Makes every read that takes in one byte of a file fail.
    pub fn make_unreadable(&self, name: &str, offset: usize) {
        let state = &mut *self.state();
        state.inodes[state.names[name]].bad_byte = Some(offset);
    }

    /// The names of the segments, oldest first.
    pub fn segments(&self) -> Vec<String> {
        self.state().names.keys().filter(|name| name.ends_with(".log")).cloned().collect()
    }

    fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    fn alive(&self) -> io::Result<RefMut<'_, State>> {
        let state = self.state();
        if state.down.is_some() { Err(io::Error::other("the process is dead")) } else { Ok(state) }
    }

    /// Takes an I/O step other than a sync. One that kills the process may still have been done.
    fn step(&self) -> io::Result<RefMut<'_, State>> {
        let mut state = self.alive()?;
        state.fire_due_fault(false);
        if state.refusals > 0 {
            state.refusals -= 1;
            count(&mut state.counts, "call refused");
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        if state.down.is_some() && state.random.bool() {
            return Err(io::Error::other("the process is dead"));
        }
        Ok(state)
    }
}

impl State {
    fn add(&mut self, inode: Inode) -> usize {
        self.inodes.push(inode);
        self.inodes.len() - 1
    }

    fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].space()).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    /// Returns whether this step is a sync that is to fail.
    fn fire_due_fault(&mut self, is_sync: bool) -> bool {
        self.steps += 1;
        match self.scheduled_faults.front_mut() {
            Some((steps @ 1.., _)) => *steps -= 1,
            Some((0, Fault::FailedSync)) if !is_sync => {}
            Some(&mut (0, fault)) => {
                self.scheduled_faults.pop_front();
                match fault {
                    Fault::Refusal => self.refusals = self.random.u8(1..4),
                    Fault::Tampering(how) => self.tamper(how),
                    _ => self.go_down(fault),
                }
                return fault == Fault::FailedSync;
            }
            None => {}
        }
        false
    }

    fn tamper(&mut self, how: Tampering) {
        let newest = self.names.iter().rfind(|(name, _)| name.ends_with(".log"));
        let Some((name, &inode)) = newest.filter(|_| self.before_tampering.is_none()) else {
            return;
        };
        // Cutting off only the remains of a failed write would lose nothing, and go unnoticed.
        let (name, half) = (name.clone(), self.inodes[inode].written() / 2);
        self.before_tampering = Some(Box::new(self.clone()));
        let what = match how {
            Tampering::Delete => {
                self.rename((Some(name), None));
                "open segment deleted"
            }
            Tampering::DeleteDirectory => {
                self.names.clear();
                "directory deleted"
            }
            Tampering::Truncate => {
                self.inodes[inode].truncate(half);
                "open segment truncated"
            }
            Tampering::Replace => {
                let copy = self.add(Inode::holding(self.inodes[inode].cache[..half].to_vec()));
                self.rename((None, Some((name, copy))));
                "open segment replaced"
            }
        };
        count(&mut self.counts, what);
    }

    fn go_down(&mut self, fault: Fault) {
        let name = match fault {
            Fault::PowerCut => "power cut",
            Fault::FailedSync => "sync failed",
            Fault::Kill | Fault::Refusal | Fault::Tampering(_) => "worker killed",
        };
        count(&mut self.counts, name);
        // After a failed sync the process lives, and it is the log that must refuse to go on.
        if fault != Fault::FailedSync && self.down != Some(Fault::PowerCut) {
            self.down = Some(fault);
        }
    }

    fn rename(&mut self, change: NameChange) {
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn lose_power(&mut self) {
        for change in std::mem::take(&mut self.unsynced_names) {
            match self.random.bool() {
                true => apply(&mut self.durable_names, &change),
                false => count(&mut self.counts, "power cut forgot a directory entry"),
            }
        }
        self.names.clone_from(&self.durable_names);
        for &inode in self.names.values() {
            self.inodes[inode].lose_power(&mut self.random, &mut |it| count(&mut self.counts, it));
        }
    }
}

fn apply(names: &mut BTreeMap<String, usize>, (from, to): &NameChange) {
    from.iter().for_each(|name| _ = names.remove(name));
    names.extend(to.clone());
}

fn count(counts: &mut Counts, name: &'static str) {
    if crate::TRACE.get() {
        println!("{name}");
    }
    *counts.entry(name).or_default() += 1;
}

impl Storage for Disk {
    type File = OpenFile;

    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.alive()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<OpenFile> {
        let mut state = if access == Access::Create { self.step() } else { self.alive() }?;
        let inode = match (state.names.get(name).copied(), access) {
            (Some(inode), Access::Create) => {
                state.inodes[inode].truncate(0);
                inode
            }
            (Some(inode), _) => inode,
            (None, Access::Create) => {
                let inode = state.add(Inode::default());
                state.rename((None, Some((name.to_owned(), inode))));
                inode
            }
            (None, _) => return Err(ErrorKind::NotFound.into()),
        };
        Ok(OpenFile(self.clone(), inode))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.step()?;
        let inode = *state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.rename((Some(from.to_owned()), Some((to.to_owned(), inode))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.step()?;
        state.names.get(name).ok_or(ErrorKind::NotFound)?;
        state.rename((Some(name.to_owned()), None));
        Ok(())
    }

    fn space(&self) -> io::Result<DiskStats> {
        let state = self.alive()?;
        Ok(DiskStats { free_bytes: state.free(), size_bytes: state.capacity })
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.alive()?;
        if state.fire_due_fault(true) || state.down.is_some() {
            return Err(io::Error::other("the sync failed"));
        }
        state.unsynced_names.clear();
        state.durable_names.clone_from(&state.names);
        Ok(())
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.alive()?.inodes[self.1].cache.len() as u64)
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        let (state, name) = (self.0.alive()?, path.file_name().unwrap_or_default());
        let inode = *state.names.get(&*name.to_string_lossy()).ok_or(ErrorKind::NotFound)?;
        Ok((inode == self.1).then(|| state.inodes[inode].cache.len() as u64))
    }

    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let state = self.0.alive()?;
        let wanted = offset as usize..offset as usize + length;
        if state.inodes[self.1].bad_byte.is_some_and(|at| wanted.contains(&at)) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let rest = state.inodes[self.1].cache.get(offset as usize..).unwrap_or_default();
        buffer.extend_from_slice(&rest[..length.min(rest.len())]);
        Ok(())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let state = &mut *self.0.step()?;
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let room = (state.inodes[self.1].space() + state.free()).saturating_sub(offset) as usize;
        let done =
            if state.down.is_some() { state.random.usize(..=bytes.len()) } else { bytes.len() };
        state.inodes[self.1].write(offset as usize, &bytes[..done.min(room)]);
        state.inodes[self.1].short_write = (room < bytes.len()).then_some(offset as usize);
        if room < bytes.len() {
            count(&mut state.counts, "write met a full disk");
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut state = self.0.step()?;
        if size > state.inodes[self.1].space() + state.free() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.inodes[self.1].allocated = size;
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.step()?.inodes[self.1].truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.0.alive()?;
        if state.fire_due_fault(true) {
            state.inodes[self.1].sync(|| state.random.bool());
        } else if state.down.is_none() {
            state.inodes[self.1].sync(|| true);
            return Ok(());
        }
        Err(io::Error::other("the sync failed"))
    }
}
