//! Isolates a command in Linux namespaces. All mounts except the writable directories are read-only, home directories
//! are empty, protected paths are overmounted, and the network has only a private loopback interface.
//!
//! `enter_namespaces` runs between `fork` and `exec`, so all of its data is allocated in advance.

use std::{
    ffi::{CStr, CString},
    io,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    libc,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::stat::Mode,
    unistd::{chdir, getegid, geteuid, mkdir, write},
};

use super::{Sandbox, layout::Layout};

const OPEN_TREE_CLONE: libc::c_int = 1;
const MOVE_MOUNT_F_EMPTY_PATH: libc::c_int = 4;
const MOUNT_ATTR_RDONLY: u64 = 1;
const MOUNT_ATTR_NODEV: u64 = 4;
const NULL_C_STR: Option<&CStr> = None;

pub(super) struct NamespaceConfig {
    clone_flags: CloneFlags,
    id_maps: [(&'static CStr, String); 3],
    private_directories: Vec<CString>,
    grants: Vec<BindMount>,
    /// Each protected path, with true if it is masked or false if it is only read-only.
    protected_paths: Vec<(CString, bool)>,
    workspace: CString,
}

struct BindMount {
    source: CString,
    /// The ancestors of `target` to create in the tmpfs over a private directory.
    parents: Vec<CString>,
    target: CString,
    is_directory: bool,
    writable: bool,
    mount_fd: RawFd,
}

fn to_c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

impl NamespaceConfig {
    pub fn new(sandbox: &Sandbox, layout: &Layout, workspace: &Path) -> io::Result<Self> {
        let mut grants = Vec::new();
        for grant in layout.grants.iter().filter(|grant| {
            grant.writable
                || layout.is_private(&grant.target)
                || layout.private_directories.iter().any(|directory| directory.starts_with(&grant.target))
        }) {
            let parents = grant.target.ancestors().skip(1).filter(|parent| layout.is_private(parent)).map(to_c_string);
            let mut parents = parents.collect::<io::Result<Vec<_>>>()?;
            parents.reverse();
            let source = to_c_string(&grant.source)?;
            let target = to_c_string(&grant.target)?;
            grants.push(BindMount {
                source,
                parents,
                target,
                is_directory: grant.source.is_dir(),
                writable: grant.writable,
                mount_fd: -1,
            });
        }
        let protected_paths =
            sandbox.read_only.iter().map(|path| (path, false)).chain(sandbox.masked.iter().map(|path| (path, true)));
        // A directory that is granted through a symlink is mounted twice, and both mounts need the protected paths.
        let linked_grants = || layout.grants.iter().filter(|grant| grant.target != grant.source);
        let protected_paths = protected_paths.flat_map(|(path, is_masked)| {
            let aliases = linked_grants().filter_map(|grant| {
                let relative_path = path.strip_prefix(&grant.source).ok()?;
                Some(grant.target.components().chain(relative_path.components()).collect())
            });
            aliases.chain([path.clone()]).map(move |path: PathBuf| (path, is_masked))
        });
        let network_flag = if sandbox.allow_network { CloneFlags::empty() } else { CloneFlags::CLONE_NEWNET };
        let (uid, gid) = (geteuid(), getegid());
        Ok(Self {
            clone_flags: CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | network_flag,
            id_maps: [
                (c"/proc/self/setgroups", "deny".into()),
                (c"/proc/self/uid_map", format!("{uid} {uid} 1")),
                (c"/proc/self/gid_map", format!("{gid} {gid} 1")),
            ],
            private_directories: layout
                .private_directories
                .iter()
                .map(|path| to_c_string(path))
                .collect::<io::Result<_>>()?,
            grants,
            protected_paths: protected_paths
                .map(|(path, is_masked)| Ok((to_c_string(&path)?, is_masked)))
                .collect::<io::Result<_>>()?,
            workspace: to_c_string(workspace)?,
        })
    }

    pub fn enter_namespaces(&mut self) -> nix::Result<()> {
        self.unshare_namespaces()?;
        mount(NULL_C_STR, c"/", NULL_C_STR, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NULL_C_STR)?;
        // Clone the mounts first, so that they remain writable and accessible after a tmpfs is mounted over their
        // parent.
        for grant in &mut self.grants {
            let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_RECURSIVE;
            // SAFETY: the path is a valid C string.
            grant.mount_fd = Errno::result(unsafe {
                libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, grant.source.as_ptr(), flags)
            })? as RawFd;
        }
        make_read_only(c"/", libc::AT_RECURSIVE)?;
        for directory in &self.private_directories {
            mount(
                Some(c"tmpfs"),
                &**directory,
                Some(c"tmpfs"),
                MsFlags::MS_NODEV | MsFlags::MS_NOSUID,
                Some(c"mode=755"),
            )?;
        }
        for grant in &self.grants {
            grant.create_mount_point();
        }
        self.private_directories.iter().try_for_each(|directory| make_read_only(directory, 0))?;
        self.grants.iter().try_for_each(BindMount::attach_mount)?;
        for (target, is_masked) in &self.protected_paths {
            // Opening a device on a `nodev` mount fails even for root, so copying a masked file fails instead of
            // producing an empty copy.
            let (source, attributes) = if *is_masked {
                (c"/dev/null", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)
            } else {
                (&**target, MOUNT_ATTR_RDONLY)
            };
            match mount(Some(source), &**target, NULL_C_STR, MsFlags::MS_BIND | MsFlags::MS_REC, NULL_C_STR) {
                // `target` has been deleted, or is already inaccessible to the command.
                Err(Errno::ENOENT) if nix::sys::stat::stat(&**target).is_err() => {}
                result => result.and_then(|()| set_mount_attributes(target, libc::AT_RECURSIVE, attributes))?,
            }
        }
        if self.clone_flags.contains(CloneFlags::CLONE_NEWNET) {
            enable_loopback()?;
        }
        chdir(&*self.workspace)
    }

    /// Tries without a user namespace first. Root does not need one, and inside one, other users' files would be owned
    /// by `nobody`.
    fn unshare_namespaces(&self) -> nix::Result<()> {
        if unshare(self.clone_flags).is_ok() {
            return Ok(());
        }
        unshare(self.clone_flags | CloneFlags::CLONE_NEWUSER)?;
        // Otherwise a host that has changed its uid cannot write its own ID maps. `exec` resets this flag.
        nix::sys::prctl::set_dumpable(true)?;
        self.id_maps
            .iter()
            .try_for_each(|(path, text)| write(open(*path, OFlag::O_WRONLY, Mode::empty())?, text.as_bytes()).map(drop))
    }
}

impl BindMount {
    /// Creates the mount point. Errors are ignored: either it already exists, or `attach_mount` fails later.
    fn create_mount_point(&self) {
        let mode = Mode::from_bits_truncate(0o700);
        for directory in self.parents.iter().chain(self.is_directory.then_some(&self.target)) {
            let _ = mkdir(&**directory, mode);
        }
        if !self.is_directory && !self.parents.is_empty() {
            let _ = open(&*self.target, OFlag::O_CREAT | OFlag::O_EXCL, mode);
        }
    }

    fn attach_mount(&self) -> nix::Result<()> {
        // SAFETY: both paths are valid C strings.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_move_mount,
                self.mount_fd,
                c"".as_ptr(),
                libc::AT_FDCWD,
                self.target.as_ptr(),
                MOVE_MOUNT_F_EMPTY_PATH,
            )
        })?;
        if self.writable { Ok(()) } else { make_read_only(&self.target, libc::AT_RECURSIVE) }
    }
}

fn make_read_only(path: &CStr, flags: libc::c_int) -> nix::Result<()> {
    set_mount_attributes(path, flags, MOUNT_ATTR_RDONLY)
}

fn set_mount_attributes(path: &CStr, flags: libc::c_int, attributes: u64) -> nix::Result<()> {
    let attributes: [u64; 4] = [attributes, 0, 0, 0];
    // SAFETY: the array has the layout and the size of the kernel's `mount_attr`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    };
    Errno::result(result).map(drop)
}

/// Enables the loopback interface, which test suites use for servers. It is isolated from the host's network.
fn enable_loopback() -> nix::Result<()> {
    // SAFETY: an all-zero `ifreq` is valid, and the socket closes on `exec`.
    unsafe {
        let socket = Errno::result(libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?;
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        Errno::result(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}
