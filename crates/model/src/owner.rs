//! The owner of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::Name;

/// The user who submitted a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub name: Name,
    /// Absent if the owner is not a Unix user, even if a Unix user has the same name.
    #[serde(flatten)]
    pub unix: Option<UnixIds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct UnixIds {
    pub uid: u32,
    pub gid: u32,
    /// The name of `gid`.
    pub group: Name,
    /// All the user's groups.
    pub gids: Vec<u32>,
}

impl Owner {
    /// Creates a Unix user whose only known group is `gid`.
    pub fn from_unix_user(name: Name, uid: u32, gid: u32, group: Name) -> Owner {
        Owner { name, unix: Some(UnixIds { uid, gid, group, gids: vec![gid] }) }
    }

    pub fn uid(&self) -> Option<u32> {
        self.unix.as_ref().map(|ids| ids.uid)
    }

    pub fn gid(&self) -> Option<u32> {
        self.unix.as_ref().map(|ids| ids.gid)
    }

    pub fn group(&self) -> Option<&Name> {
        self.unix.as_ref().map(|ids| &ids.group)
    }

    pub fn has_uid(&self, uid: u32) -> bool {
        self.uid() == Some(uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_json(owner: &Owner, expected: &str) {
        assert_eq!(serde_json::to_string(owner).unwrap(), expected);
        assert_eq!(serde_json::from_str::<Owner>(expected).unwrap(), *owner);
    }

    #[test]
    fn unix_ids_are_top_level_json_keys() {
        let owner = Owner::from_unix_user("alice".into(), 1501, 100, "users".into());
        assert_json(
            &owner,
            r#"{"name":"alice","uid":1501,"gid":100,"group":"users","gids":[100]}"#,
        );
    }

    #[test]
    fn owner_without_uid_is_not_root() {
        let owner = Owner { name: "root".into(), unix: None };
        assert_json(&owner, r#"{"name":"root"}"#);
        assert!(!owner.has_uid(0) && !Owner::default().has_uid(0));
    }
}
