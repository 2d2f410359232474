//! The annotations of a MachineSet from which the autoscaler learns the size of a Node to come.

use serde_json::Value;

use crate::api::fallback::Promised;
use crate::api::quantity::{amount, mebibytes};
use crate::model::{Capacity, Tags, Text};

/// Read by OpenShift's autoscaler up to 4.18.
const OLD: &str = "machine.openshift.io/";
const NEW: &str = "capacity.cluster-autoscaler.kubernetes.io/";
const ARCHITECTURE: &str = "kubernetes.io/arch=";

/// What these annotations tell the autoscaler of the instance type.
pub fn promised(stored: &Tags, attached_gpus: u32) -> Promised {
    let get = |prefix: &str, key: &str| stored.get(format!("{prefix}{key}").as_str());
    let read = |new, old, parse: fn(&str) -> Option<f64>| {
        (get(NEW, new).and_then(|it| parse(it))).or_else(|| amount(get(OLD, old)?))
    };
    Promised {
        cpus: read("cpu", "vCPU", amount),
        memory_mib: read("memory", "memoryMb", mebibytes),
        gpus: read("gpu-count", "GPU", amount).map(|all| all - f64::from(attached_gpus)),
    }
}

/// Those of `stored` that are missing or out of date, if any. Where the cloud cannot count GPUs,
/// `attached_gpus` is `None`, and their annotations are the user's.
pub fn changes(stored: &Tags, size: &Capacity, attached_gpus: Option<u32>) -> Option<Value> {
    let get = |key: &str| stored.get(key).map_or("", Text::as_str);
    let gpus = attached_gpus.map(|attached| if attached > 0 { attached } else { size.gpus });
    let mut wanted = Vec::new();
    for (old, new, amount, unit) in [
        ("vCPU", "cpu", Some(u64::from(size.cpus)), ""),
        ("memoryMb", "memory", Some(size.memory_mib), "Mi"),
        ("GPU", "gpu-count", gpus.map(u64::from), ""),
    ] {
        let Some(amount) = amount else { continue };
        let (old, new, amount) = (
            format!("{OLD}{old}"),
            format!("{NEW}{new}"),
            amount.to_string(),
        );
        // No Go controller overwrites the newer key, so it may hold a user's own figure. That
        // stands until the older key shows that the size has changed.
        let has_changed = !get(&old).is_empty() && get(&old) != amount;
        if has_changed || get(&new).is_empty() {
            wanted.push((new, format!("{amount}{unit}")));
        }
        wanted.push((old, amount));
    }
    // The autoscaler ignores a count with no type, and its operator never replaces an empty one.
    let gpu_type = format!("{NEW}gpu-type");
    if gpus > Some(0) && get(&gpu_type).is_empty() {
        wanted.push((gpu_type, "nvidia.com/gpu".to_owned()));
    }
    if let Some(architecture) = &size.architecture {
        let (key, own) = (
            format!("{NEW}labels"),
            format!("{ARCHITECTURE}{architecture}"),
        );
        let mut labels: Vec<&str> = get(&key).split(',').map(str::trim).collect();
        if !labels.contains(&own.as_str()) {
            labels.retain(|label| !label.is_empty() && !label.starts_with(ARCHITECTURE));
            labels.push(&own);
            wanted.push((key, labels.join(",")));
        }
    }
    wanted.retain(|(key, value)| get(key) != value);
    (!wanted.is_empty()).then(|| Value::from_iter(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies the changes for a size, which must settle at once, and returns the newer keys.
    fn annotate(stored: &mut Tags, cpus: u32, memory_mib: u64, gpus: u32) -> [String; 5] {
        let size = Capacity {
            cpus,
            memory_mib,
            gpus,
            architecture: Some("arm64".into()),
        };
        let patch = changes(stored, &size, Some(0)).unwrap();
        stored.extend(serde_json::from_value::<Tags>(patch).unwrap());
        assert_eq!(changes(stored, &size, Some(0)), None);
        assert_eq!(
            stored["machine.openshift.io/memoryMb"],
            memory_mib.to_string()
        );
        let newer = |key| stored.get(&*format!("{NEW}{key}")).map(Text::to_string);
        ["cpu", "memory", "gpu-count", "gpu-type", "labels"]
            .map(|key| newer(key).unwrap_or_default())
    }

    fn by_hand(pairs: &[(&str, &str)]) -> Tags {
        let pair = |(key, value): &(&str, &str)| (format!("{NEW}{key}").into(), (*value).into());
        pairs.iter().map(pair).collect()
    }

    #[test]
    fn both_generations_of_keys_follow_a_change_of_type() {
        let mut stored = by_hand(&[("gpu-type", "")]);
        assert_eq!(
            annotate(&mut stored, 2, 8192, 0)[..4],
            ["2", "8192Mi", "0", ""]
        );
        assert_eq!(
            annotate(&mut stored, 8, 30720, 1)[..4],
            ["8", "30720Mi", "1", "nvidia.com/gpu"]
        );
    }

    #[test]
    fn a_figure_written_by_hand_stands_until_that_size_changes() {
        let labels = ("labels", "kubernetes.io/arch=amd64, a=b");
        let mut stored = by_hand(&[
            ("cpu", "1900m"),
            ("memory", "7G"),
            ("gpu-type", "amd.com/gpu"),
            labels,
        ]);
        let kept = [
            "1900m",
            "7G",
            "1",
            "amd.com/gpu",
            "a=b,kubernetes.io/arch=arm64",
        ];
        assert_eq!(annotate(&mut stored, 2, 8192, 1), kept);
        assert_eq!(
            annotate(&mut stored, 2, 16384, 1)[..2],
            ["1900m", "16384Mi"]
        );
    }
}
