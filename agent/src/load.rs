use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeMetrics};

/// How busy the network threads are. Time on the clock counts, so a thread that has lost its core is busy too.
pub struct NetworkLoad {
    metrics: RuntimeMetrics,
    measured: Instant,
    busy: Duration,
    /// Threads' worth, between the last two measurements.
    threads: f64,
}

impl NetworkLoad {
    /// A shorter time would hold too few turns on a core.
    const INTERVAL: Duration = Duration::from_millis(150);
    /// A thread that is the limit still waits for its turn on a core, and for the other end.
    const SATURATED: f64 = 0.7;

    pub fn new(runtime: &Handle) -> Self {
        let metrics = runtime.metrics();
        Self { busy: busy(&metrics), metrics, measured: Instant::now(), threads: 0.0 }
    }

    /// Threads' worth of work, lately.
    pub fn threads(&mut self) -> f64 {
        let elapsed = self.measured.elapsed();
        if elapsed >= Self::INTERVAL {
            let busy = busy(&self.metrics);
            self.threads = busy.saturating_sub(self.busy).div_duration_f64(elapsed);
            self.busy = busy;
            self.measured += elapsed;
        }
        self.threads
    }

    /// Whether they can do no more for this many connections. One connection can use only one thread at a time,
    /// and the work of its socket and its jobs makes up a whole one before it is the limit.
    pub fn is_saturated(&mut self, connections: usize) -> bool {
        self.threads() >= (Self::SATURATED * self.metrics.num_workers() as f64).min(connections.max(1) as f64)
    }
}

fn busy(metrics: &RuntimeMetrics) -> Duration {
    (0..metrics.num_workers()).map(|worker| metrics.worker_total_busy_duration(worker)).sum()
}
