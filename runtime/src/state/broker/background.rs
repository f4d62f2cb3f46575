//! A thread that waits for the disk, so that a broker's actor need not. Jobs go in, and reports come out in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Poll;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::types::wakeup::Wakeup;
use crate::{Error, Result, numa};

pub(super) struct Background<Job, Report> {
    /// There until the drop.
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
    reports: Arc<Reports<Report>>,
}

pub(super) struct Reports<Report> {
    queue: Mutex<VecDeque<Report>>,
    has_report: Wakeup,
}

impl<Report> Reports<Report> {
    pub(super) fn add(&self, report: Report) {
        self.queue.lock().push_back(report);
        self.has_report.wake();
    }
}

impl<Job: Send + 'static, Report: Send + 'static> Background<Job, Report> {
    /// `run` must go on until its jobs end.
    pub(super) fn start(
        name: &'static str,
        run: impl FnOnce(Receiver<Job>, &Reports<Report>) + Send + 'static,
    ) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let reports = Arc::new(Reports { queue: Mutex::default(), has_report: Wakeup::default() });
        let for_thread = reports.clone();
        let thread = numa::spawn_background(name, move || run(jobs, &for_thread))
            .map_err(|error| Error::numa("starting a broker's store", error))?;
        Ok(Self { thread: Some((sender, thread)), reports })
    }

    pub(super) fn send(&self, job: Job) {
        let (sender, _) = self.thread.as_ref().expect("it is there until the drop");
        sender.send(job).expect("the thread lives as long as the sender");
    }

    pub(super) fn next_report(&self) -> impl Future<Output = Report> + Send + use<Job, Report> {
        let reports = self.reports.clone();
        poll_fn(move |cx| {
            reports.has_report.register(cx.waker());
            reports.queue.lock().pop_front().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl<Job, Report> Drop for Background<Job, Report> {
    /// Waits for the thread, so that the next broker finds the store closed.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            // A panic of the thread has been reported by the panic hook.
            let _ = thread.join();
        }
    }
}
