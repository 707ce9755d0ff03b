//! Memory that every member of a team can reach. It is freed all at once: when the run ends, or for a team of one
//! when its last block is dropped.

use std::hash::BuildHasher;
use std::ops::{Deref, Range};
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use foldhash::fast::FixedState;
use pgrx::pg_sys;

use super::{Shared, Team};
use crate::pg::check_for_interrupts;
use crate::pg::shared_memory::Shareable;

/// How much is written between two checks for interrupts.
const STEP_BYTES: usize = 4 << 20;

/// Names a block in every process of the team. Never zero, so that zero can stand for none.
pub type Address = u64;

/// An allocation starts with the address of the one before it, and its own length in bytes.
type Prefix = [u64; 2];

/// An array in a team's memory.
pub struct Block<T> {
    team: Team,
    address: Address,
    start: *mut T,
    len: usize,
}

impl<T> Block<T> {
    pub fn address(&self) -> Address {
        self.address
    }
}

impl<T: Shareable> Deref for Block<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        if self.team.is_shared() {
            self.team.check_running();
        }
        // SAFETY: shared memory lasts for the run and private memory for as long as `team`. Any bits are a valid `T`.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl Block<AtomicU8> {
    /// Copies `bytes` to `offset`. A range is written once, before any process learns of it.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        for (target, bytes) in self[offset..][..bytes.len()].chunks(STEP_BYTES).zip(bytes.chunks(STEP_BYTES)) {
            check_for_interrupts();
            // SAFETY: the range is inside the block, and nobody reads it yet.
            unsafe { target.as_ptr().cast::<u8>().cast_mut().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        }
    }

    /// Bytes that [`Block::write`] has put there.
    pub fn read(&self, range: Range<usize>) -> &[u8] {
        let source = &self[range];
        // SAFETY: written bytes do not change.
        unsafe { slice::from_raw_parts(source.as_ptr().cast(), source.len()) }
    }
}

impl Team {
    /// A new array of zeros.
    pub fn allocate<T: Shareable>(&self, len: usize) -> Block<T> {
        let bytes = len * size_of::<T>();
        let total = size_of::<Prefix>() + bytes;
        let address = match self.shared() {
            Some(shared) => {
                // SAFETY: the area is attached. Failure is an error, never a null address.
                let address =
                    unsafe { pg_sys::dsa_allocate_extended(shared.area, total, pg_sys::DSA_ALLOC_HUGE as i32) };
                for done in (0..total).step_by(STEP_BYTES) {
                    check_for_interrupts();
                    // SAFETY: the bytes are inside the new allocation.
                    unsafe { self.locate(address).cast::<u8>().add(done).write_bytes(0, STEP_BYTES.min(total - done)) };
                }
                address
            }
            None => {
                let mut words = vec![0u64; total.div_ceil(size_of::<u64>())];
                let address = words.as_mut_ptr().expose_provenance() as Address;
                self.0.private_memory.borrow_mut().push(words);
                address
            }
        };
        let previous = self.run().last_allocation.swap(address, Ordering::AcqRel);
        // SAFETY: the allocation is aligned, has room for the prefix, and is read by nobody yet.
        unsafe { self.locate(address).write([previous, bytes as u64]) };
        self.block(address)
    }

    /// The array at an address that [`Block::address`] gave to a member in this run.
    pub fn block<T: Shareable>(&self, address: Address) -> Block<T> {
        let prefix = self.locate(address);
        // SAFETY: every allocation starts with its prefix.
        let ([_, bytes], start) = unsafe { (prefix.read(), prefix.add(1).cast()) };
        Block { team: self.clone(), address, start, len: bytes as usize / size_of::<T>() }
    }

    /// One value that is the same for all members who ask for this type under this name.
    pub fn state<T: Shareable>(&self, name: &str) -> Block<T> {
        let key = FixedState::default().hash_one((std::any::type_name::<T>(), name)) | 1;
        let is_ours = |[owner, _]: &&[AtomicU64; 2]| {
            owner.compare_exchange(0, key, Ordering::AcqRel, Ordering::Acquire).unwrap_or_else(|other| other ^ key) == 0
        };
        let [_, slot] = self.run().slots.iter().find(is_ours).expect("a node has few shared values");
        if slot.load(Ordering::Acquire) == 0 {
            // Whoever loses the race uses the winner's.
            _ = slot.compare_exchange(0, self.allocate::<T>(1).address, Ordering::AcqRel, Ordering::Acquire);
        }
        self.block(slot.load(Ordering::Acquire))
    }

    fn locate(&self, address: Address) -> *mut Prefix {
        assert_ne!(address, 0, "a node used shared memory that was never allocated");
        match self.shared() {
            // SAFETY: the area is attached, and the address is one of its allocations.
            Some(shared) => unsafe { pg_sys::dsa_get_address(shared.area, address).cast() },
            None => std::ptr::with_exposed_provenance_mut(address as usize),
        }
    }
}

/// # Safety
/// No process uses any block of the run again.
pub(super) unsafe fn free_all(shared: Shared) {
    // SAFETY: each prefix names the allocation before it, and is read before its own is freed.
    unsafe {
        let mut address = (*shared.header).run.last_allocation.load(Ordering::Acquire);
        while address != 0 {
            let [previous, _] = pg_sys::dsa_get_address(shared.area, address).cast::<Prefix>().read();
            pg_sys::dsa_free(shared.area, address);
            address = previous;
        }
    }
}
