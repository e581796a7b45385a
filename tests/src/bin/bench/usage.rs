//! What Linux says of a process and of the machine.

use std::fs;

use testbed::Cluster;

/// The unit of the times in `/proc` is fixed by the kernel's interface.
const TICKS_PER_SECOND: f64 = 100.0;

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("read {path}: {error}"))
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = read(path);
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

fn number(path: &str, name: &str) -> f64 {
    let value = field(path, name).and_then(|value| value.trim_end_matches(" kB").parse().ok());
    value.unwrap_or_else(|| panic!("{path} has no number for {name}"))
}

fn status(pid: u32, name: &str) -> f64 {
    number(&format!("/proc/{pid}/status"), name)
}

pub fn resident_mib(pid: u32) -> f64 {
    status(pid, "VmRSS") / 1024.0
}

pub fn peak_mib(pid: u32) -> f64 {
    status(pid, "VmHWM") / 1024.0
}

/// The resident memory that is not pages of files, such as code.
pub fn anonymous_mib(pid: u32) -> f64 {
    status(pid, "RssAnon") / 1024.0
}

pub fn threads(pid: u32) -> f64 {
    status(pid, "Threads")
}

pub fn sockets(pid: u32) -> f64 {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).expect("list open files").flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as f64
}

/// User and system time, of all threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = read(&format!("/proc/{pid}/stat"));
    let fields = stat.rsplit_once(") ").expect("a command's name").1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().expect("ticks")).sum::<f64>() / TICKS_PER_SECOND
}

/// The CPU time of kube-apiserver and etcd.
pub fn server_cpu(cluster: &Cluster) -> f64 {
    cluster.pids().into_iter().map(cpu_seconds).sum()
}

pub fn load_average() -> f64 {
    read("/proc/loadavg").split(' ').next().and_then(|load| load.parse().ok()).expect("a load average")
}

pub fn machine() -> String {
    format!(
        "Machine: {} cores of {}, {:.0} GiB, Linux {}",
        std::thread::available_parallelism().map_or(1, usize::from),
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
        number("/proc/meminfo", "MemTotal") / 1024.0 / 1024.0,
        read("/proc/sys/kernel/osrelease").trim(),
    )
}
