//! The instance types that a pool may have when its own is sold out, as any API's template lists them.

use itertools::Itertools;

use super::validation::Review;
use crate::model::{
    Capacity, Cloud, CloudResult, ErrorClass, Fault, HashMap, LaunchSpec, Tags, Text, comma_list,
};

pub const ANNOTATION: &str = "drover.io/fallback-instance-types";
const MAX_TYPES: usize = 20;
/// A type's name becomes the value of a label.
const MAX_NAME: usize = 63;

/// What a template offers its Machines besides its own type.
#[derive(Clone, Debug, PartialEq)]
pub struct Fallbacks {
    cloud: Cloud,
    own: Text,
    pub types: Vec<Text>,
}

/// What an autoscaler has been told of a Node to come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Promised {
    pub cpus: Option<f64>,
    pub memory_mib: Option<f64>,
    /// Those of the instance type itself.
    pub gpus: Option<f64>,
}

/// What the cloud has said of each type that it was asked about.
pub type Sizes = HashMap<Text, CloudResult<Capacity>>;

/// The path of an annotation, for a fault.
pub fn annotation_path(key: &str) -> String {
    format!("metadata.annotations[{key:?}]")
}

impl Fallbacks {
    pub fn stated(annotations: &Tags) -> Option<Text> {
        annotations.get(ANNOTATION).cloned()
    }

    /// One bad entry refuses the whole list.
    pub fn read(stated: &str, cloud: Cloud, spec: &LaunchSpec) -> Result<Self, Fault> {
        let refuse = |problem: String| Err(Fault::new(annotation_path(ANNOTATION), problem));
        if stated.split(',').nth(MAX_TYPES).is_some() {
            return refuse(format!("lists more than {MAX_TYPES} types; shorten it"));
        }
        let (own, types) = (spec.instance_type(), comma_list(stated));
        if spec.host().is_some() && !types.is_empty() {
            let problem = "does not go with a dedicated host for each Machine, which suits one type; remove it";
            return refuse(problem.to_owned());
        }
        for name in &types {
            let Some(read) = cloud.read_type(name).filter(|_| name.len() <= MAX_NAME) else {
                return refuse(format!(
                    "\"{:.80}\" is not the name of an instance type on {cloud}; list names such as {own:.80}, with commas between them",
                    name.escape_debug().to_string()
                ));
            };
            if let Some(wanted) = cloud.read_type(own).filter(|it| it.is_arm != read.is_arm) {
                return refuse(foreign(name, read.architecture(), wanted.architecture()));
            }
        }
        Ok(Self {
            cloud,
            own: own.clone(),
            types: types.into_iter().unique().collect(),
        })
    }

    /// The types that a Machine with this spec may have. A bad list changes nothing.
    pub fn usable(stated: Option<&Text>, cloud: Cloud, spec: Option<&LaunchSpec>) -> Vec<Text> {
        let read = stated.zip(spec);
        let read = read.and_then(|(stated, spec)| Self::read(stated, cloud, spec).ok());
        read.map(|it| it.types).unwrap_or_default()
    }

    /// All that can be said of the list without the cloud.
    pub fn review(read: Result<Self, Fault>, promised: Promised) -> Review {
        match read {
            Ok(list) => Review {
                warnings: list.warnings(promised, &Sizes::default()),
                ..Review::default()
            },
            Err(fault) => Review::faulty([fault]),
        }
    }

    /// The template's own type, and the others.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        [&self.own].into_iter().chain(&self.types).unique()
    }

    /// Where the autoscaler has been told nothing, it goes by the Nodes of the template's own type.
    pub fn warnings(&self, promised: Promised, sizes: &Sizes) -> Vec<Fault> {
        let size = |name: &Text| sizes.get(name)?.as_ref().ok();
        let amounts = |name: &Text| match size(name) {
            Some(it) => {
                let gpus = self.cloud.semantics().counts_gpus.then_some(it.gpus.into());
                [Some(it.cpus.into()), Some(it.memory_mib as f64), gpus]
            }
            None => {
                let cpus = self.cloud.read_type(name).and_then(|it| it.cpus);
                [cpus.map(f64::from), None, None]
            }
        };
        let architecture = |name: &Text| size(name)?.architecture.as_ref();
        let told = [promised.cpus, promised.memory_mib, promised.gpus];
        let told = told.into_iter().zip(amounts(&self.own));
        let problem = |name: &Text| {
            if let Some(Err(error)) = sizes.get(name)
                && error.class == ErrorClass::InvalidConfig
            {
                return Some(format!("{name} cannot be used: {error}; remove it"));
            }
            let architectures = architecture(name).zip(architecture(&self.own));
            if let Some((other, own)) = architectures.filter(|(other, own)| other != own) {
                return Some(foreign(name, other, own));
            }
            let units = ["CPUs", "MiB of memory", "GPUs"];
            let each = units.into_iter().zip(amounts(name)).zip(told.clone());
            let lacks = each.filter_map(|((unit, has), (told, own))| {
                let (has, told) = (has?, told.or(own)?);
                (has < told.floor()).then(|| format!("{has} {unit} and not {told:.0}"))
            });
            let lacks = Some(lacks.collect_vec().join(", ")).filter(|it| !it.is_empty())?;
            Some(format!(
                "{name} is smaller than the autoscaler expects, with {lacks}, so the pod that it was made for may not fit; list a larger type"
            ))
        };
        let problems = self.names().skip(1).filter_map(problem);
        Vec::from_iter(problems.map(|it| Fault::new(annotation_path(ANNOTATION), it)))
    }
}

fn foreign(name: &str, its: &str, own: &str) -> String {
    format!("{name} is {its}, and the pool's own type and image are {own}; remove it")
}

/// For the status of a Machine whose VM has a fallback type.
pub fn describe(got: &str, own: &str) -> String {
    format!("The instance type is {got}, as {own} was not to be had")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::providers::aws::spec::{CLOUD, Spec};

    fn read(stated: &str) -> Result<Fallbacks, Fault> {
        let spec = Spec {
            instance_type: "m5.xlarge".into(),
            ..Spec::default()
        };
        Fallbacks::read(stated, CLOUD, &LaunchSpec::new(spec))
    }

    #[test]
    fn a_list_is_read_as_people_type_it_and_one_bad_entry_refuses_it() {
        let types = read(" m6i.xlarge,\n m5a.xlarge , m6i.xlarge,")
            .unwrap()
            .types;
        assert_eq!(types, ["m6i.xlarge", "m5a.xlarge"]);
        for (stated, words) in [
            ("m6i.xlarge m5a.xlarge", "commas"),
            ("m6i.xlarge,m6g.xlarge", "m6g.xlarge is arm64"),
            ("n2-standard-4", "not the name"),
            (&"m5.large,".repeat(10_000), "more than 20"),
        ] {
            let problem = read(stated).unwrap_err().problem;
            assert!(problem.contains(words), "{problem}");
        }
    }

    #[test]
    fn a_smaller_type_is_told_by_its_name_and_then_by_the_cloud() {
        let list = read("m5.large,c5.xlarge,m6i.xlarge").unwrap();
        let warnings = |promised, sizes: &Sizes| Fault::list(&list.warnings(promised, sizes));
        let by_name = warnings(Promised::default(), &Sizes::default());
        assert!(by_name.contains("m5.large is smaller") && !by_name.contains("c5."));

        let size = |memory_mib| Capacity {
            cpus: 4,
            memory_mib,
            gpus: 0,
            architecture: None,
        };
        let sizes = [("c5.xlarge", 8192), ("m6i.xlarge", 16384)];
        let sizes = Sizes::from_iter(sizes.map(|(name, mib)| (name.into(), Ok(size(mib)))));
        let promised = Promised {
            cpus: Some(2.0),
            memory_mib: Some(16384.0),
            gpus: None,
        };
        let measured = warnings(promised, &sizes);
        assert!(measured.contains("8192 MiB of memory and not 16384"));
        assert!(!measured.contains("m5.large") && !measured.contains("m6i"));
    }
}
