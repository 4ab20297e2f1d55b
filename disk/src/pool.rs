use std::ops::{Deref, DerefMut};

use parking_lot::{Condvar, Mutex};

/// A fixed set of things that threads use in turn. The one that was used last goes out first, so the others stay cold.
pub struct Pool<T> {
    idle: Mutex<Vec<T>>,
    returned: Condvar,
}

/// Given back when dropped.
pub struct Pooled<'a, T> {
    pool: &'a Pool<T>,
    /// `None` only while it is dropped.
    item: Option<T>,
}

impl<T> Pool<T> {
    /// The last goes out first.
    pub fn new(items: Vec<T>) -> Self {
        Self { idle: Mutex::new(items), returned: Condvar::new() }
    }

    /// Blocks while all are in use.
    pub fn take(&self) -> Pooled<'_, T> {
        let mut idle = self.idle.lock();
        self.returned.wait_while(&mut idle, |idle| idle.is_empty());
        Pooled { pool: self, item: idle.pop() }
    }
}

impl<T> Deref for Pooled<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item.as_ref().expect("it is there until it is dropped")
    }
}

impl<T> DerefMut for Pooled<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.item.as_mut().expect("it is there until it is dropped")
    }
}

impl<T> Drop for Pooled<'_, T> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.item.take());
        self.pool.returned.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_one_used_goes_out_first_and_one_too_many_waits_for_a_return() {
        let pool = Pool::new(vec!['a', 'b']);
        assert_eq!(*pool.take(), 'b');
        let (first, second) = (pool.take(), pool.take());
        assert_eq!((*first, *second), ('b', 'a'));
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| *pool.take());
            drop(second);
            assert_eq!(waiting.join().unwrap(), 'a');
        });
    }
}
