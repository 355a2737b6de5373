//! A master, and what a producer's tests put around it.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use fanfare::internals::Master;
use fanfare::internals::membership::{Access, Member, MembershipWatch};
use fanfare::{Config, Producer, ProducerConfig, ProducerError, Secret};

use crate::support::{
    Client, PATIENCE, ServerProcess, TestServer, is_free, private_address, wait_for, wait_until,
};

pub struct Rig {
    pub master: Option<Master>,
    address: SocketAddr,
    keys: Vec<Secret>,
    /// Nothing while the master is out of reach.
    members: Arc<Mutex<Option<Vec<Member>>>>,
    _watch: MembershipWatch,
}

impl Rig {
    pub fn start() -> Self {
        Self::with_keys(&[])
    }

    pub fn with_keys(keys: &[&str]) -> Self {
        let keys: Vec<Secret> = keys.iter().map(|&key| key.into()).collect();
        let master = Master::start(private_address(), keys.clone()).unwrap();
        let (address, members) = (master.local_addr(), Arc::new(Mutex::new(None)));
        let (url, latest) = (format!("master://{address}").parse().unwrap(), members.clone());
        let access = Access::new(keys.clone(), None);
        let watch = MembershipWatch::start(url, access, None, move |list| {
            *latest.lock().unwrap() = list.ok()
        });
        Self { master: Some(master), address, keys, members, _watch: watch.unwrap() }
    }

    pub fn url(&self) -> String {
        format!("master://{}", self.address)
    }

    pub fn start_master_again(&mut self) {
        wait_until("the master's port", || is_free(self.address));
        self.master = Some(Master::start(self.address, self.keys.clone()).unwrap());
    }

    pub fn members(&self) -> Option<Vec<Member>> {
        self.members.lock().unwrap().clone()
    }

    pub fn worker(&self) -> TestServer {
        self.worker_with(|_| {})
    }

    pub fn worker_with(&self, change: impl FnOnce(&mut Config)) -> TestServer {
        let started = self.enlist(|| {
            TestServer::with(|config| {
                config.cluster = Some(self.url());
                change(config);
            })
        });
        started.0
    }

    pub fn worker_process(&self) -> (ServerProcess, Member) {
        self.enlist(|| ServerProcess::start(&["--cluster", &self.url()]))
    }

    /// Lists a member for as long as what this returns is kept.
    pub fn list(&self, member: Member) -> MembershipWatch {
        let url = self.url().parse().unwrap();
        self.enlist(|| {
            MembershipWatch::start(url, Access::default(), Some(member), |_| {}).unwrap()
        })
        .0
    }

    pub fn producer(&self) -> Producer {
        self.producer_with(|_| {})
    }

    pub fn producer_with(&self, change: impl FnOnce(&mut ProducerConfig)) -> Producer {
        let mut config = ProducerConfig::default();
        config.write_timeout = PATIENCE;
        change(&mut config);
        Producer::connect_with(&self.url(), config).unwrap()
    }

    /// Starts something, and waits for the member that it adds.
    fn enlist<T>(&self, start: impl FnOnce() -> T) -> (T, Member) {
        let before = self.members().unwrap_or_default();
        let started = start();
        let new = || self.members()?.into_iter().find(|member| !before.contains(member));
        (started, wait_for("a new member", new))
    }
}

#[track_caller]
pub fn confirmed(producer: &Producer, topic: &str, json: &str) {
    producer.publish_json(topic, json).unwrap().wait().unwrap();
}

#[track_caller]
pub fn expect_unconfirmed(outcome: Result<(), ProducerError>, member: &Member) {
    let Err(error @ ProducerError::Unconfirmed(workers)) = &outcome else {
        panic!("{outcome:?} does not name {member:?}");
    };
    let named: Vec<_> = workers.iter().map(|worker| (&worker.id, &worker.address)).collect();
    assert_eq!(named, [(&member.id.to_string(), &member.address)]);
    assert!(error.to_string().contains(&member.address), "{error}");
}

/// Skips the events that announce lapses.
pub fn next_delivery(subscriber: &mut Client) -> String {
    std::iter::repeat_with(|| subscriber.text()).find(|text| text.starts_with(r#"{"t""#)).unwrap()
}

/// The smallest executor. It polls only when it is woken, so a lost wake fails the test.
pub struct Task(mpsc::Sender<()>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

impl Task {
    pub fn run<T>(future: impl Future<Output = T> + Send) -> T {
        let ((sender, wakes), mut future) = (mpsc::channel(), pin!(future));
        let waker = Waker::from(Arc::new(Task(sender)));
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => wakes.recv_timeout(PATIENCE).expect("the task is woken"),
            }
        }
    }
}
