//! How each VM of a batch says whose it is, before it has been named.
//!
//! One launch gives all its VMs the same tags. So the UID tag lists the UIDs of all the batch's
//! Machines, and a VM's launch index picks its own. A VM thus belongs to one Machine from the moment
//! that it exists, and a crash at any point leaves nothing to hand out.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use uuid::Uuid;

use crate::model::Text;

const PREFIX: &str = "batch:";
const UID_CHARS: usize = 22;
/// As many as fit in a tag's value. Naming them takes longer than launching them.
pub const MAX_SIZE: usize = (256 - PREFIX.len()) / UID_CHARS;

/// A UID as a batch's tag has it.
pub fn pack(uid: &str) -> Option<String> {
    Some(BASE64_STANDARD_NO_PAD.encode(Uuid::try_parse(uid).ok()?))
}

pub fn tag<'a>(uids: impl Iterator<Item = &'a Text>) -> Option<Text> {
    let packed: Option<String> = uids.map(|uid| pack(uid)).collect();
    Some([PREFIX, &packed?].concat().into())
}

/// The UID of a VM with this tag. A batch's tag that names none stays, and is then no Machine's.
pub fn owner(tag: Text, launch_index: Option<usize>) -> Text {
    let own = || {
        let packed = tag
            .strip_prefix(PREFIX)?
            .as_bytes()
            .chunks(UID_CHARS)
            .nth(launch_index?)?;
        Uuid::from_slice(&BASE64_STANDARD_NO_PAD.decode(packed).ok()?).ok()
    };
    own().map_or(tag, |uid| uid.to_string().into())
}

/// The same for every resend of a batch, and for no batch with other members or attempts.
pub fn token(tokens: impl Iterator<Item = Uuid>) -> Uuid {
    let all = Vec::from_iter(tokens.flat_map(Uuid::into_bytes));
    Uuid::new_v5(&Uuid::NAMESPACE_URL, &all)
}
