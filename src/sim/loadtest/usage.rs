//! The CPU time and memory of processes, from `/proc`. Where there is none, they are unknown.

use std::collections::BTreeMap;
use std::ffi::OsString;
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

    /// `None` if the kernel does not keep them.
    pub fn thread_times(&self) -> Option<ThreadTimes> {
        let tasks = |member: &Stat| fs::read_dir(format!("/proc/{}/task", member.pid)).ok();
        let time = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("schedstat")).ok()?;
            let nanoseconds: f64 = stat.split(' ').next()?.parse().ok()?;
            Some((task.file_name(), nanoseconds / 1e9))
        };
        let threads = self.0.iter().filter_map(tasks).flatten().flatten();
        let times = BTreeMap::from_iter(threads.filter_map(time));
        times
            .values()
            .any(|it| *it > 0.0)
            .then_some(ThreadTimes(times))
    }

    /// The sum of the members' peaks of resident memory.
    pub fn peak_mib(&self) -> f64 {
        self.mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> f64 {
        self.mib("VmRSS:")
    }

    /// Without the program's code, which all its processes on a computer share.
    pub fn private_mib(&self) -> f64 {
        self.mib("RssAnon:")
    }

    /// Shells only start and guard the others.
    fn mib(&self, field: &str) -> f64 {
        let kib = |member: &Stat| {
            let status = fs::read_to_string(format!("/proc/{}/status", member.pid)).ok()?;
            let size = status.lines().find_map(|line| line.strip_prefix(field))?;
            size.split_whitespace().next()?.parse::<f64>().ok()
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

/// The seconds of CPU that each living thread has used, to the nanosecond.
pub struct ThreadTimes(BTreeMap<OsString, f64>);

impl ThreadTimes {
    /// The CPU used since `earlier`, of which clock ticks counted `ticked`. Those are too coarse for
    /// an idle process, but only they include the threads that have ended.
    pub fn refine(&self, earlier: &Self, ticked: f64) -> f64 {
        let used = |(id, time): (&OsString, &f64)| time - earlier.0.get(id).unwrap_or(&0.0);
        let living: f64 = self.0.iter().map(used).sum();
        // User and system time are each rounded.
        let rounding = 2.0 / rustix::param::clock_ticks_per_second() as f64;
        if ticked - living > rounding {
            ticked
        } else {
            living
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_finer_than_a_tick_and_includes_threads_that_ended() {
        let times = |all: &[(&str, f64)]| {
            ThreadTimes(all.iter().map(|&(id, time)| (id.into(), time)).collect())
        };
        let earlier = times(&[("1", 1.0), ("2", 5.0)]);
        let later = times(&[("1", 1.001_953_125), ("3", 0.001_953_125)]);
        assert_eq!(later.refine(&earlier, 0.0), 0.003_906_25);
        assert_eq!(later.refine(&earlier, 0.01), 0.003_906_25);
        assert_eq!(later.refine(&earlier, 0.5), 0.5);
    }
}
