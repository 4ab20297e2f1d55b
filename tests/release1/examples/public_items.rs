//! Names all that release 1's libraries made public, so that it stops compiling if any of it goes or changes.
//!
//! Nothing here needs to run.

use std::fmt::Debug;

fn main() {
    let _ = (sender::types, sender::fields, sender::variants, sender::events, sender::functions);
    let _ = (receiver::types, receiver::fields, receiver::events, receiver::functions);
    let _ = receipts;
}

/// Takes only that very type, where `let _: &T` would also take one that derefs to it.
fn is<T>(_: *const T) {}

/// Programs spawn these futures, so they must stay `Send`.
fn gives<T>(_: impl Future<Output = T> + Send) {}

fn is_shared<T: Send + Sync + Unpin + 'static>() {}
fn is_handle<T: Clone + Send + Sync + Unpin + 'static>() {}
fn is_data<T: Debug + Clone + Send + Sync + Unpin + 'static>() {}
fn is_value<T: Debug + Clone + Eq + Send + Sync + Unpin + 'static>() {}
fn is_error<T: std::error::Error + Send + Sync + Unpin + 'static>() {}
fn is_kind<T: Debug + Copy + Eq + Send + Sync + Unpin + 'static>(_: &[T]) {}
fn is_choice<T: Debug + Copy + Eq + Default + Send + Sync + Unpin + 'static>(_: &[T]) {}

/// Each field is there, can be set, and has that type.
macro_rules! fields {
    ($type:ty { $($field:ident: $field_type:ty),* $(,)? }) => {
        let _ = |value: &mut $type| { $(crate::is::<$field_type>(&raw mut value.$field);)* };
    };
}

/// Each variant is there, with these fields of these types.
macro_rules! variants {
    ($type:ident: $($variant:ident { $($field:ident: $field_type:ty),* })*) => {
        let _ = |value: $type| match value {
            $($type::$variant { $($field,)* .. } => { $(crate::is::<$field_type>(&raw const $field);)* })*
            _ => {}
        };
    };
}

/// Both libraries export these, as the same types.
fn receipts() {
    use std::path::PathBuf;
    use std::time::SystemTime;

    use eoj_sender::{Delivery, DeliveryKind, NoticeFormat, Receipt};

    is_value::<(Receipt, Delivery, DeliveryKind)>();
    is_choice::<eoj_receiver::NoticeFormat>(&[NoticeFormat::Xml, NoticeFormat::Json]);
    let _ = |all: (Receipt, Delivery, DeliveryKind)| {
        is::<(eoj_receiver::Receipt, eoj_receiver::Delivery, eoj_receiver::DeliveryKind)>(&raw const all);
    };
    fields!(Receipt {
        job: String,
        partner: String,
        signed_by: String,
        published: SystemTime,
        meta: Vec<(String, String)>,
        deliveries: Vec<Delivery>,
    });
    fields!(Delivery { path: PathBuf, source: Option<PathBuf>, kind: DeliveryKind, unchanged: bool });
    variants!(DeliveryKind: File { size: u64, hash: String });
    let _ = [DeliveryKind::Folder, DeliveryKind::Link];
}

mod sender {
    use std::ffi::OsString;
    use std::future::pending;
    use std::hash::Hash;
    use std::net::SocketAddr;
    use std::num::{NonZeroU64, NonZeroUsize};
    use std::path::PathBuf;
    use std::time::Duration;

    use eoj_sender::{
        After, Bottleneck, Compress, Config, Congestion, Error, ErrorKind, Event, NoticeFormat, OnConflict, Order,
        Receipt, Reloader, Request, Sender, Stream, Summary, WatchedFolder, Watcher,
    };

    use super::{gives, is, is_choice, is_data, is_error, is_handle, is_kind, is_shared, is_value};

    pub fn types() {
        fn is_key<T: Hash>() {}
        is_shared::<Watcher>();
        is_handle::<(Sender, Reloader)>();
        is_data::<(Request, Stream, Event, Summary)>();
        is_value::<(Config, WatchedFolder, After)>();
        is_error::<Error>();
        is_key::<Bottleneck>();
        let _ = |summary: Summary| summary == Summary::default();
    }

    pub fn fields() {
        fields!(Config {
            state: PathBuf,
            chunk_size: Option<u64>,
            streams: Option<NonZeroUsize>,
            connections: NonZeroUsize,
            compress: Compress,
            threads: Option<NonZeroUsize>,
            bandwidth_limit: Option<NonZeroU64>,
            memory: u64,
            congestion: Congestion,
            connect_timeout: Duration,
            retry_for: Option<Duration>,
        });
        fields!(Request {
            sources: Vec<PathBuf>,
            stream: Option<Stream>,
            partner: String,
            folder: PathBuf,
            include: Vec<String>,
            exclude: Vec<String>,
            meta: Vec<(String, String)>,
            remove_sources: bool,
            on_conflict: OnConflict,
        });
        fields!(Summary {
            files: u64,
            folders: u64,
            links: u64,
            unchanged: u64,
            bytes: u64,
            bytes_sent: u64,
            chunks: u64,
            chunks_resent: u64,
            skipped: u64,
            failed: u64,
            bottleneck: Option<Bottleneck>,
            elapsed: Duration,
        });
        fields!(WatchedFolder {
            path: PathBuf,
            partner: String,
            folder: PathBuf,
            include: Vec<String>,
            exclude: Vec<String>,
            settle: Option<Duration>,
            signal_folder: Option<PathBuf>,
            signal_extension: Option<String>,
            group: Vec<String>,
            wait_limit: Duration,
            order: Order,
            unordered: bool,
            on_conflict: OnConflict,
            after: After,
            delete_after: Option<Duration>,
            meta: Vec<(String, String)>,
            meta_xml: Vec<(String, String)>,
            on_receipt: Option<OsString>,
            on_failure: Option<OsString>,
            hook_timeout: Duration,
            notice_format: NoticeFormat,
        });
    }

    pub fn variants() {
        is_choice(&[Compress::Auto, Compress::On, Compress::Off]);
        is_choice(&[Congestion::Eoj, Congestion::Cubic]);
        is_choice(&[OnConflict::Fail, OnConflict::Overwrite, OnConflict::Rename, OnConflict::Skip]);
        is_choice(&[Order::Oldest, Order::Name]);
        let _ = [After::default(), After::Keep, After::Delete, After::Move(PathBuf::new())];
        is_kind(&[
            ErrorKind::NotDelivered,
            ErrorKind::Config,
            ErrorKind::Temporary,
            ErrorKind::NotTrusted,
            ErrorKind::Interrupted,
        ]);
        is_kind(&[
            Bottleneck::Link,
            Bottleneck::Source,
            Bottleneck::Cpu,
            Bottleneck::BandwidthLimit,
            Bottleneck::Memory,
            Bottleneck::Streams,
            Bottleneck::ReceiverDisk,
            Bottleneck::ReceiverBandwidthLimit,
            Bottleneck::ReceiverMemory,
            Bottleneck::ReceiverSocketBuffer,
        ]);
    }

    pub fn events() {
        let _: fn(Receipt) -> Event = Event::Receipt;
        variants!(Event:
            Connected { partner: String, address: SocketAddr, known_as: String }
            Accepted { job: String, source: PathBuf, entries: usize, bytes: u64, chunks: u32, held: u32 }
            Waiting { job: String }
            Progress { bytes: u64 }
            EndOfJob { job: String, chunks: u32 }
            Missing { job: String, have: u32, total: u32, resending: u32, corrupt: bool }
            Listed { source: PathBuf, path: PathBuf, size: Option<u64> }
            Skipped { source: PathBuf }
            Failed { source: PathBuf, reason: String }
            Removed { source: PathBuf }
            Moved { source: PathBuf, path: PathBuf }
            Expired { job: String, path: PathBuf }
            Watching { path: PathBuf, partner: String, folder: PathBuf }
            Paused { path: PathBuf, reason: String }
            Pending { source: PathBuf, reason: String }
            Incomplete { source: PathBuf, reason: String }
            Queued { job: String, sources: Vec<PathBuf> }
            Held { job: String, sources: Vec<PathBuf>, reason: String }
            Superseded { job: String, sources: Vec<PathBuf>, reason: String }
            Cancelled { job: String, sources: Vec<PathBuf> }
            Retrying { reason: String }
            Warning { message: String }
        );
    }

    pub fn functions(sender: &Sender, watcher: Watcher, reloader: &Reloader, config: Config, request: Request) {
        let _: [Config; 2] = [Config::new(""), Config::new(PathBuf::new())];
        let _: fn(&Config) -> Result<(), Error> = Config::check;
        let _: [Request; 2] = [Request::new([""], ""), Request::new(vec![PathBuf::new()], String::new())];
        let _: [Stream; 2] = [Stream::from_command("", ""), Stream::from_command(PathBuf::new(), OsString::new())];
        let _: [Stream; 2] = [Stream::from_standard_input(""), Stream::from_standard_input(PathBuf::new())];
        let _: [WatchedFolder; 2] = [WatchedFolder::new("", ""), WatchedFolder::new(PathBuf::new(), String::new())];
        let _: fn(&[WatchedFolder]) -> Result<(), Error> = WatchedFolder::check_all;
        let _: fn(&Error) -> ErrorKind = Error::kind;
        let _: fn(&Error) -> Option<&Summary> = Error::summary;
        let _: fn(&Watcher) -> Reloader = Watcher::reloader;

        gives::<Result<Sender, Error>>(Sender::new(config.clone(), |event| is::<Event>(&raw const event)));
        gives::<Result<Summary, Error>>(Sender::send(sender, request.clone(), pending::<()>()));
        gives::<Result<Summary, Error>>(Sender::list(sender, request));
        gives::<Result<Watcher, Error>>(Sender::watch(sender, Vec::<WatchedFolder>::new()));
        gives::<()>(Watcher::run(watcher, pending::<()>()));
        gives::<Result<(), Error>>(Reloader::reload(reloader, config, Vec::<WatchedFolder>::new()));
    }
}

mod receiver {
    use std::ffi::OsString;
    use std::future::pending;
    use std::net::SocketAddr;
    use std::num::{NonZeroU64, NonZeroUsize};
    use std::path::PathBuf;
    use std::time::Duration;

    use eoj_receiver::{
        Config, Error, ErrorKind, Event, Exception, Forward, NoticeFormat, Policy, Receipt, Receiver, Reloader,
    };

    use super::{gives, is, is_data, is_error, is_handle, is_kind, is_shared, is_value};

    pub fn types() {
        is_shared::<Receiver>();
        is_handle::<Reloader>();
        is_data::<(Config, Event)>();
        is_value::<(Policy, Exception, Forward)>();
        is_error::<Error>();
        is_kind(&[ErrorKind::Config, ErrorKind::Temporary]);
    }

    pub fn fields() {
        fields!(Config {
            state: PathBuf,
            folder: PathBuf,
            listen: Option<SocketAddr>,
            memory: u64,
            threads: Option<NonZeroUsize>,
            bandwidth_limit: Option<NonZeroU64>,
            recheck: Duration,
            keep_partials: Duration,
            policy: Policy,
            exceptions: Vec<Exception>,
        });
        fields!(Policy {
            into: Option<PathBuf>,
            max_file_size: Option<u64>,
            quota: Option<u64>,
            bandwidth_limit: Option<NonZeroU64>,
            allow: Vec<String>,
            deny: Vec<String>,
            allow_overwrite: bool,
            name_template: Option<String>,
            file_mode: Option<u16>,
            folder_mode: Option<u16>,
            group: Option<String>,
            done_extension: Option<String>,
            forward: Option<Forward>,
            notice_folder: Option<PathBuf>,
            notice_format: NoticeFormat,
            on_delivery: Option<OsString>,
            hook_timeout: Duration,
            delete_after: Option<Duration>,
        });
        fields!(Exception { partner: String, folder: PathBuf, policy: Policy });
        fields!(Forward {
            url: String,
            include: Vec<String>,
            zip: bool,
            password_file: Option<PathBuf>,
            ca_file: Option<PathBuf>,
            endpoint: Option<String>,
            region: Option<String>,
            timeout: Duration,
        });
    }

    pub fn events() {
        variants!(Event:
            Joined { partner: String, address: SocketAddr }
            TurnedAway { key: String, address: SocketAddr, reason: String }
            Accepted { partner: String, job: String, name: PathBuf, entries: usize, bytes: u64, held: u64 }
            Progress { job: String, bytes: u64 }
            Missing { partner: String, job: String, have: u32, total: u32 }
            Corrupt { partner: String, job: String, chunks: u32 }
            Published { folder: PathBuf, receipt: Receipt }
            Refused { partner: String, job: String, path: Option<PathBuf>, reason: String, retry: bool }
            Interrupted { partner: String, job: String, reason: String }
            Forwarded { partner: String, job: String, addresses: Vec<String> }
            Expired { job: String, path: PathBuf }
            Warning { message: String }
        );
    }

    pub fn functions(receiver: Receiver, reloader: &Reloader, config: Config) {
        let _: [Config; 2] = [Config::new("", ""), Config::new(PathBuf::new(), PathBuf::new())];
        let _: fn(&Config) -> Result<(), Error> = Config::check;
        let _: Exception = Exception::new("", "", Policy::default());
        let _: Exception = Exception::new(String::new(), PathBuf::new(), Policy::default());
        let _: [Forward; 2] = [Forward::new(""), Forward::new(String::new())];
        let _: fn(&Error) -> ErrorKind = Error::kind;
        let _: fn(&Receiver) -> SocketAddr = Receiver::address;
        let _: fn(&Receiver) -> Reloader = Receiver::reloader;

        gives::<Result<Receiver, Error>>(Receiver::bind(config.clone(), |event| is::<Event>(&raw const event)));
        gives::<Result<(), Error>>(Receiver::run(receiver, pending::<()>()));
        gives::<Result<(), Error>>(Reloader::reload(reloader, config));
    }
}
