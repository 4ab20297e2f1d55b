//! `eoj watch`. The row for a volume that is unmounted needs root, and is in `tests/system`.

mod after;
mod gone;
mod held;
mod queue;
mod ready;
mod signals;
