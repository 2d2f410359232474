//! The calls that every driver answers.

use std::sync::Arc;

use super::{
    Account, Capacity, CloudError, HostOrder, Instance, InstanceId, Launch, LaunchSpec, OwnHost,
    Owner, Shared, Tags, Text,
};

/// The cloud's name for one kind of HTTP call, as used in rate limits and metrics.
pub type Action = &'static str;

/// A mutation that the cloud has accepted and will finish later.
pub type OperationId = Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Always a scope's first call. Answered by [`Reply::Account`].
    Identify,
    /// One page of every VM in the scope, given the page before's token. [`Reply::Instances`].
    List(Option<String>),
    /// Those of these VMs that exist, or that are still listed as
    /// [`Deleted`](super::Power::Deleted). [`Reply::Instances`], complete.
    Find(Vec<InstanceId>),
    /// Every VM that answers to one of these owners; more do no harm. [`Reply::Instances`], complete.
    Search(Vec<Owner>),
    /// Checks a spec and replaces names and tags in it by IDs. [`Reply::Resolved`].
    Resolve(Shared<LaunchSpec>),
    /// A launch and its resolved spec. [`Reply::Created`], [`Reply::Accepted`] or
    /// [`Reply::Preparing`].
    Create(Arc<Launch>, Shared<LaunchSpec>),
    /// Launches that are [alike](Launch::is_like), and their resolved spec.
    /// [`Reply::CreatedBatch`].
    CreateBatch(Vec<Arc<Launch>>, Shared<LaunchSpec>),
    /// [`Reply::Changed`], [`Reply::Accepted`] or [`Reply::Preparing`].
    Change(Change, Vec<InstanceId>),
    /// Asks after accepted operations. [`Reply::Finished`].
    Follow(Vec<OperationId>),
    /// The size of an instance type. [`Reply::Capacity`].
    Measure(Text),
}

/// A mutation that can be applied to many VMs at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Stop,
    /// Removes the VM, running or not.
    Delete,
    /// Adds these tags and keeps the others.
    Tag(Tags),
    /// Makes the VMs members. It may take several steps: when an accepted operation has ended
    /// well, send the change again, until the answer is [`Reply::Changed`].
    Join(Group),
    /// Repeated like `Join`. A VM has left a group that does not exist.
    Leave(Group),
    /// Names a VM that was made in a batch, and these disks of its, after its Machine.
    Name(Arc<(Owner, Box<[Text]>)>),
    /// Gives a new VM those settings of this spec that a create cannot.
    Initialize(Shared<LaunchSpec>),
    /// Allocates a dedicated host, and is about no VM. [`Reply::Created`], with the host's ID.
    Allocate(Arc<(Owner, HostOrder)>),
    /// Gives back the host that was allocated for a Machine whose VMs have all gone.
    Release(Arc<OwnHost>),
}

/// A set of VMs that a load balancer sends traffic to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// A target pool of the scope's region.
    TargetPool(Text),
    /// The same, where it lists these addresses of a VM that has gone. It is only ever left, and
    /// an address that has passed to another VM stays.
    Addresses { pool: Text, addresses: Vec<Text> },
    /// A list of VMs that drops one by itself when it is deleted.
    Instances {
        name: Text,
        /// The regional backend service that the group must serve. With one, joining also
        /// creates a missing group; without, the group is somebody else's to create.
        backend_service: Option<Text>,
    },
}

impl Group {
    pub fn name(&self) -> &Text {
        let (Self::TargetPool(name)
        | Self::Addresses { pool: name, .. }
        | Self::Instances { name, .. }) = self;
        name
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Account(Account),
    /// If empty, the driver has made sure that the credentials are allowed to see VMs.
    Instances {
        found: Vec<Instance>,
        next_page: Option<String>,
    },
    /// A `Find` that takes a call for each VM broke off. The answer holds for all but `unsettled`.
    Partly {
        found: Vec<Instance>,
        unsettled: Vec<InstanceId>,
        error: CloudError,
    },
    Resolved(Shared<LaunchSpec>),
    Created(InstanceId),
    /// In the order of the launches. Nothing was made for those that have no ID, and one has.
    CreatedBatch(Vec<Option<InstanceId>>),
    /// Done for every VM of the batch except these.
    Changed {
        refused: Vec<(InstanceId, CloudError)>,
    },
    Accepted(OperationId),
    /// A step that has to come first has begun, such as the making of a disk. The same call is sent
    /// again when this operation has ended well.
    Preparing(OperationId),
    /// The operations that have ended, with the VM that each was about. An error whose origin is
    /// not the operation says only that this one could not be read.
    Finished(Vec<(OperationId, Result<InstanceId, CloudError>)>),
    Capacity(Capacity),
}

impl Reply {
    /// Done for every VM of the batch.
    pub const CHANGED: Self = Self::Changed {
        refused: Vec::new(),
    };

    /// Every VM that was asked for.
    pub fn complete(found: Vec<Instance>) -> Self {
        let next_page = None;
        Self::Instances { found, next_page }
    }
}

/// A kind of [`Call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verb {
    Identify,
    List,
    Find,
    Search,
    Resolve,
    Create,
    Stop,
    Delete,
    Tag,
    Join,
    Leave,
    Name,
    Initialize,
    Allocate,
    Release,
    Follow,
    Measure,
}

impl Change {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Stop => Verb::Stop,
            Self::Delete => Verb::Delete,
            Self::Tag(_) => Verb::Tag,
            Self::Join(_) => Verb::Join,
            Self::Leave(_) => Verb::Leave,
            Self::Name(_) => Verb::Name,
            Self::Initialize(_) => Verb::Initialize,
            Self::Allocate(_) => Verb::Allocate,
            Self::Release(_) => Verb::Release,
        }
    }
}

/// What a verb costs on one cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The HTTP call that carries it out. `None` if that varies or there may be none.
    pub action: Option<Action>,
    /// How many VMs, owners or operations one call takes; for [`Verb::List`], the page size.
    pub batch: usize,
}
