//! Conversion between records and domain types, and the macros that declare records.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The stored form of the domain type `D`.
pub trait Record<D>: Serialize + DeserializeOwned {
    fn from_domain(value: &D) -> Self;
    /// Takes `self` by value, so that reading moves buffers instead of copying them.
    fn into_domain(self) -> D;
}

impl<D, R: Record<D>> Record<Option<D>> for Option<R> {
    fn from_domain(value: &Option<D>) -> Self {
        value.as_ref().map(R::from_domain)
    }

    fn into_domain(self) -> Option<D> {
        self.map(R::into_domain)
    }
}

impl<D, R: Record<D>> Record<Vec<D>> for Vec<R> {
    fn from_domain(values: &Vec<D>) -> Self {
        values.iter().map(R::from_domain).collect()
    }

    fn into_domain(self) -> Vec<D> {
        self.into_iter().map(R::into_domain).collect()
    }
}

impl<KD: Ord, K: Record<KD> + Ord, D, R: Record<D>> Record<BTreeMap<KD, D>> for BTreeMap<K, R> {
    fn from_domain(map: &BTreeMap<KD, D>) -> Self {
        map.iter().map(|(key, value)| (K::from_domain(key), R::from_domain(value))).collect()
    }

    fn into_domain(self) -> BTreeMap<KD, D> {
        self.into_iter().map(|(key, value)| (key.into_domain(), value.into_domain())).collect()
    }
}

impl<D, R: Record<D>> Record<Box<D>> for Box<R> {
    fn from_domain(value: &Box<D>) -> Self {
        Box::new(R::from_domain(value))
    }

    fn into_domain(self) -> Box<D> {
        Box::new(R::into_domain(*self))
    }
}

impl<D, R: Record<D>> Record<Arc<D>> for R {
    fn from_domain(value: &Arc<D>) -> Self {
        <R as Record<D>>::from_domain(value)
    }

    fn into_domain(self) -> Arc<D> {
        Arc::new(<R as Record<D>>::into_domain(self))
    }
}

/// Declares structs that implement [`Record`] field by field.
///
/// A field is `stored_name: Type`, or `stored_name => domain_name: Type` if the names differ. With
/// `#[omit_if = "predicate"]`, its key is not written if the predicate holds, and a missing key
/// reads as the default.
macro_rules! record_structs {
    ($(struct $record:ident for $domain:path {
        $($(#[omit_if = $predicate:literal])? $field:ident $(=> $domain_field:ident)?: $type:ty,)*
    })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $record {$(
            // Without `deserialize_with`, serde reads any missing `Option` as `None`.
            #[serde(deserialize_with = "serde::Deserialize::deserialize")]
            $(#[serde(default, skip_serializing_if = $predicate)])?
            $field: $type,
        )*}

        impl Record<$domain> for $record {
            fn from_domain(value: &$domain) -> Self {
                let $domain { $($($domain_field:)? $field),* } = value;
                Self { $($field: Record::from_domain($field)),* }
            }

            fn into_domain(self) -> $domain {
                $(let $field = self.$field.into_domain();)*
                $domain { $($($domain_field:)? $field),* }
            }
        }
    )*};
}

/// Declares enums that implement [`Record`] variant by variant.
///
/// A variant is `stored_tag => DomainVariant`. Its data, if any, follows the tag as
/// `(binding: Type)` or `{ field: Type }`.
macro_rules! record_enums {
    ($(enum $record:ident for $domain:path {$(
        $tag:ident $(($value:ident: $value_type:ty))? $({ $field:ident: $field_type:ty })?
            => $variant:ident,
    )*})*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        #[allow(non_camel_case_types, reason = "variants are spelled as on disk")]
        pub enum $record {
            $($tag $(($value_type))? $({ $field: $field_type })?,)*
        }

        impl Record<$domain> for $record {
            fn from_domain(value: &$domain) -> Self {
                type Domain = $domain;
                match value {$(
                    Domain::$variant $(($value))? $({ $field })? => Self::$tag
                        $((Record::from_domain($value)))?
                        $({ $field: Record::from_domain($field) })?,
                )*}
            }

            fn into_domain(self) -> $domain {
                type Domain = $domain;
                match self {$(
                    Self::$tag $(($value))? $({ $field })? => Domain::$variant
                        $(($value.into_domain()))?
                        $({ $field: $field.into_domain() })?,
                )*}
            }
        }
    )*};
}

pub(super) use {record_enums, record_structs};
