//! The CPU time and memory of processes, from `/proc`. Where there is none, they are unknown.

use std::fs;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Seconds of CPU used by one process.
pub fn own_cpu(pid: u32) -> Option<f64> {
    Some(Stat::read(pid)?.own)
}

/// The clock ticks that all of this computer's cores have spent at work, and in all.
pub fn computer_ticks() -> Option<(f64, f64)> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let fields = stat.split_whitespace().skip(1).take(8);
    let ticks: Vec<f64> = fields.map_while(|field| field.parse().ok()).collect();
    let (all, idle) = (ticks.iter().sum::<f64>(), ticks.get(3)? + ticks.get(4)?);
    Some((all - idle, all))
}

/// A process and its descendants, as a command line may start several.
pub struct ProcessTree(Vec<Stat>);

impl ProcessTree {
    pub fn of(root: u32) -> Option<Self> {
        let pids = fs::read_dir("/proc")
            .ok()?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut others: Vec<_> = pids.filter_map(Stat::read).collect();
        let mut process_tree = vec![Stat::read(root)?];
        let mut next = 0;
        while let Some(parent) = process_tree.get(next).map(|member| member.pid) {
            process_tree.extend(others.extract_if(.., |other| other.parent == parent));
            next += 1;
        }
        Some(Self(process_tree))
    }

    pub fn cpu(&self) -> f64 {
        self.0.iter().map(|member| member.own + member.reaped).sum()
    }

    /// The sum of the members' peaks of resident memory. Shells only start and guard the others.
    pub fn peak_mib(&self) -> f64 {
        let kib = |member: &Stat| {
            let status = fs::read_to_string(format!("/proc/{}/status", member.pid)).ok()?;
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:"))?;
            peak.split_whitespace().next()?.parse::<f64>().ok()
        };
        self.0
            .iter()
            .filter(|member| !member.shell)
            .filter_map(kib)
            .sum::<f64>()
            / 1024.0
    }

    /// If the kernel refuses, a peak is that since the process began.
    pub fn reset_peak(&self) {
        for member in &self.0 {
            let _ = fs::write(format!("/proc/{}/clear_refs", member.pid), "5");
        }
    }
}

struct Stat {
    pid: u32,
    parent: u32,
    shell: bool,
    own: f64,
    /// The CPU time of children that have ended.
    reaped: f64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let seconds = |position: usize| {
            let ticks: f64 = fields.get(position)?.parse().ok()?;
            Some(ticks / rustix::param::clock_ticks_per_second() as f64)
        };
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            shell: name.ends_with("(sh"),
            own: seconds(11)? + seconds(12)?,
            reaped: seconds(13)? + seconds(14)?,
        })
    }
}
