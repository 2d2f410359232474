//! What the name of a size says: `Standard_<family><CPUs>[-<active CPUs>]<features>[_...][_v<version>]`.

use crate::model::TypeName;

/// In their first two versions, the number in these families is a rank and no count.
const RANKED: [&str; 5] = ["a", "d", "ds", "g", "gs"];

pub fn read(name: &str) -> Option<TypeName> {
    let name = name.to_ascii_lowercase();
    let mut words = name.split('_');
    let (tier, size) = (words.next()?, words.next()?);
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"_-".contains(&b);
    if !matches!(tier, "standard" | "basic") || !name.bytes().all(is_plain) {
        return None;
    }
    let (family, rest) = size.split_at_checked(size.find(|c: char| c.is_ascii_digit())?)?;
    let (numbers, features) =
        rest.split_at_checked(rest.find(char::is_alphabetic).unwrap_or(rest.len()))?;
    let version = words.find_map(|word| word.strip_prefix('v')?.parse::<u32>().ok());
    let is_rank = RANKED.contains(&family) && features.is_empty() && version < Some(3);
    let cpus = numbers.rsplit('-').next().and_then(|it| it.parse().ok());
    Some(TypeName {
        is_arm: features.contains('p'),
        cpus: cpus.filter(|_| !is_rank),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_gives_away_its_architecture_and_cpus() {
        let read = |name| super::read(name).map(|it| (it.is_arm, it.cpus));
        assert_eq!(read("Standard_D4s_V3"), Some((false, Some(4))));
        assert_eq!(read("Standard_D16plds_v5"), Some((true, Some(16))));
        assert_eq!(read("Standard_E16-4s_v4"), Some((false, Some(4))));
        assert_eq!(read("Standard_NC24ads_A100_v4"), Some((false, Some(24))));
        assert_eq!(read("Standard_DS13_v2_Promo"), Some((false, None)));
        for name in ["", "m5.large", "Standard_", "Standard_D4/s", "Standard_Dé4"] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
