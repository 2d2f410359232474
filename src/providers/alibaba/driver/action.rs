//! The actions that the driver sends, and the product that serves each.

use crate::model::Action;

pub const RUN_INSTANCES: Action = "RunInstances";
pub const DESCRIBE_INSTANCES: Action = "DescribeInstances";
pub const STOP_INSTANCES: Action = "StopInstances";
pub const DELETE_INSTANCES: Action = "DeleteInstances";
pub const TAG_RESOURCES: Action = "TagResources";
pub const DESCRIBE_IMAGES: Action = "DescribeImages";
pub const DESCRIBE_INSTANCE_TYPES: Action = "DescribeInstanceTypes";
pub const DESCRIBE_SECURITY_GROUPS: Action = "DescribeSecurityGroups";
pub const DESCRIBE_V_SWITCHES: Action = "DescribeVSwitches";
pub const LIST_RESOURCE_GROUPS: Action = "ListResourceGroups";
pub const GET_CALLER_IDENTITY: Action = "GetCallerIdentity";
pub const ASSUME_ROLE: Action = "AssumeRole";
pub const ASSUME_ROLE_WITH_OIDC: Action = "AssumeRoleWithOIDC";
/// Our name for any request to the instance metadata service.
pub const METADATA: Action = "Metadata";

pub const ALL: &[Action] = &[
    RUN_INSTANCES,
    DESCRIBE_INSTANCES,
    STOP_INSTANCES,
    DELETE_INSTANCES,
    TAG_RESOURCES,
    DESCRIBE_IMAGES,
    DESCRIBE_INSTANCE_TYPES,
    DESCRIBE_SECURITY_GROUPS,
    DESCRIBE_V_SWITCHES,
    LIST_RESOURCE_GROUPS,
    GET_CALLER_IDENTITY,
    ASSUME_ROLE,
    ASSUME_ROLE_WITH_OIDC,
    METADATA,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Ecs,
    Vpc,
    ResourceManager,
    Sts,
}

impl Product {
    pub fn of(action: Action) -> Self {
        match action {
            DESCRIBE_V_SWITCHES => Self::Vpc,
            LIST_RESOURCE_GROUPS => Self::ResourceManager,
            GET_CALLER_IDENTITY | ASSUME_ROLE | ASSUME_ROLE_WITH_OIDC => Self::Sts,
            _ => Self::Ecs,
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Ecs => "2014-05-26",
            Self::Vpc => "2016-04-28",
            Self::ResourceManager => "2020-03-31",
            Self::Sts => "2015-04-01",
        }
    }
}
