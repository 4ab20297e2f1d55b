//! Facts about this host and this process.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use eoj_protocol::types::{PartnerName, Printable};
use eoj_protocol::wire::Account;
use windows_sys::Wdk::Storage::FileSystem::{FILE_DIRECTORY_FILE, FILE_NON_DIRECTORY_FILE};
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::Networking::WinSock::{WSAEADDRNOTAVAIL, WSAEAFNOSUPPORT};
use windows_sys::Win32::Storage::FileSystem::{FILE_ATTRIBUTE_NORMAL, FILE_GENERIC_READ, FILE_GENERIC_WRITE};
use windows_sys::Win32::System::Com::CoTaskMemFree;
use windows_sys::Win32::System::Console::{ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode, SetConsoleMode};
use windows_sys::Win32::System::SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThread, GetThreadTimes, TerminateProcess};
use windows_sys::Win32::UI::Shell::{FOLDERID_ProgramData, FOLDERID_ProgramFiles, SHGetKnownFolderPath};
use windows_sys::core::GUID;

use super::handle::{Handle, NO_ACCOUNT, Open};
use super::paths::Name;
use super::security::{Descriptor, has_trusted_owner};
use super::status;

use crate::interface::{Kind, Links};

/// Whether a file's times may stay as they are until its writer closes it. Microsoft's "File Times" says that they may.
pub const DEFERS_FILE_TIMES: bool = true;
/// Before a command that needs the services' state. Here the whole prompt is an administrator's.
pub const AS_ADMINISTRATOR: &str = "";

/// Runs the program, on a stack as large as Linux gives. The first thread has 1 MiB here.
pub fn run_main(main: fn() -> u8) -> u8 {
    let (console, mut mode) = (io::stderr().as_raw_handle(), 0);
    // The progress bars need this. SAFETY: either call fails on a handle that is no console.
    unsafe {
        if GetConsoleMode(console, &mut mode) != 0 {
            SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
        }
    }
    match std::thread::Builder::new().stack_size(8 << 20).spawn(main) {
        Ok(thread) => thread.join().unwrap_or(PANICKED),
        Err(_) => main(),
    }
}

/// The exit code that Rust gives to a panic.
const PANICKED: u8 = 101;

pub fn wake_without_preempting() {}

pub fn release_large_blocks() {}

pub fn release_free_memory() {}

pub fn thread_cpu_time() -> Duration {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: it fills four live structures.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut start, &mut end, &mut kernel, &mut user) };
    let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos((ticks(kernel) + ticks(user)).saturating_mul(100))
}

pub fn host_name() -> PartnerName {
    let mut units = [0; 256];
    let mut length = units.len() as u32;
    // SAFETY: the buffer is as long as is said.
    unsafe { GetComputerNameExW(ComputerNameDnsHostname, units.as_mut_ptr(), &mut length) };
    PartnerName::from_host_name(&String::from_utf16_lossy(units.get(..length as usize).unwrap_or_default()))
}

/// The bits of a file's mode that a volume keeps even if it ignores the rest. This one is the read-only flag.
pub const MODE_BITS_ALWAYS_KEPT: u16 = 0o200;

pub fn raise_open_file_limit() {}

/// What Windows allows each process.
pub fn open_file_limit() -> u64 {
    1 << 24
}

/// Files are given to no account here. They inherit their folder's ACL.
pub fn group_id(_group: &str) -> Option<u32> {
    None
}

pub fn account_name(_account: Account) -> Option<String> {
    None
}

pub fn account_id(_like: Account, _name: &str) -> Option<u32> {
    None
}

pub fn may_give_to(_account: Account) -> bool {
    false
}

pub fn own_user() -> u32 {
    NO_ACCOUNT
}

pub fn is_own_user(user: u32) -> bool {
    own_user() == user
}

pub fn keeps_setgid(_group: u32) -> bool {
    true
}

pub fn without_umask<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    work()
}

/// Whether `error` means that the system has IPv6 turned off.
pub fn lacks_ipv6(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(WSAEAFNOSUPPORT | WSAEADDRNOTAVAIL))
}

/// The state folder of the services.
pub fn services_state() -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| known_folder(&FOLDERID_ProgramData, r"C:\ProgramData").join("eoj"));
    FOLDER.clone()
}

/// Where only an administrator can write.
pub(super) fn program_folder() -> PathBuf {
    known_folder(&FOLDERID_ProgramFiles, r"C:\Program Files").join("eoj")
}

/// Makes the services' folder if need be. Any user may make a folder in ProgramData, and could have put a key in it.
pub fn join_services() -> Result<(), String> {
    let path = services_state();
    let is_trusted = || {
        let descriptor = Descriptor::for_services_folder()?;
        create_folder(&path, &descriptor)?;
        let folder = Handle::at(&path, Links::Keep)?;
        if folder.kind()? != Kind::Folder || !has_trusted_owner(&folder)? {
            return Ok(false);
        }
        descriptor.protect(&folder).map(|()| true)
    };
    let shown = Printable::path(&path);
    match is_trusted() {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("{shown} is a link, or was made by a user who is no administrator; remove it")),
        Err(why) => Err(format!("cannot use {shown}, which needs an administrator's prompt: {why}")),
    }
}

/// Only release 1 would be asked about, and it does not run here.
pub fn lock_holder(_file: &Path) -> Option<(i32, Vec<String>)> {
    None
}

/// Ends the process without the clean-up that could wait for a stream, or for a thread that is stuck.
pub fn exit_at_once(code: u8) -> ! {
    status::report_end(code);
    // SAFETY: it takes plain numbers.
    unsafe { TerminateProcess(GetCurrentProcess(), code.into()) };
    std::process::abort()
}

/// Whether standard output and standard error go to one place.
pub fn has_joined_outputs() -> bool {
    let (out, error) = (io::stdout(), io::stderr());
    out.as_raw_handle() == error.as_raw_handle() || (out.is_terminal() && error.is_terminal())
}

/// With any that are missing above it. Only its owner may enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    create_folder(path, &private_for(path)?)
}

/// Fails if the name is taken. Only its owner may read it.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    let how = Open { options: FILE_NON_DIRECTORY_FILE, ..Open::with(FILE_GENERIC_READ | FILE_GENERIC_WRITE) };
    create(path, how, &private_for(path)?).map(Handle::into_file)
}

/// Something on which to take a lock that stands for the folder.
pub fn open_folder_lock(folder: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(folder.join("folder.lock"))
}

/// Whether an open file still has a name.
pub fn is_linked(file: &File) -> io::Result<bool> {
    Ok(Handle::from(file.try_clone()?).stat()?.links > 0)
}

fn private_for(path: &Path) -> io::Result<Descriptor> {
    if path.starts_with(services_state()) { Descriptor::for_services() } else { Descriptor::for_own_user() }
}

fn create_folder(path: &Path, descriptor: &Descriptor) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    match create(path, Open { options: FILE_DIRECTORY_FILE, ..Open::with(0) }, descriptor) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => created.map(drop),
    }
}

/// It has that ACL from the start, so that nobody can open it first.
fn create(path: &Path, how: Open, descriptor: &Descriptor) -> io::Result<Handle> {
    let path = std::path::absolute(path)?;
    let name = Name::new(path.file_name().unwrap_or_default().as_encoded_bytes())?;
    let how = Open { new: Some(FILE_ATTRIBUTE_NORMAL), descriptor: Some(descriptor.words()), ..how };
    Handle::at(path.parent().unwrap_or(&path), Links::Follow)?.open(&name, how)
}

fn known_folder(id: &GUID, usual: &str) -> PathBuf {
    let mut units = null_mut();
    // SAFETY: the path ends in a zero, and is copied before it is freed.
    unsafe {
        let is_found = SHGetKnownFolderPath(id, 0, null_mut(), &mut units) == 0;
        let path = is_found.then(|| widestring::U16CStr::from_ptr_str(units).to_os_string());
        CoTaskMemFree(units.cast());
        path.unwrap_or(usual.into()).into()
    }
}
