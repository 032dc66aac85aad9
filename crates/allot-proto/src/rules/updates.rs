//! Pages of updates to a rule book.

use std::sync::Arc;

use allot_rules::{Cursor, OverrideId, Staged, Update, UpdatePage};

use crate::v1::rule_book_item::{DimensionItem, Item, OverrideItem, RuleItem, TemplateItem, TenantItem};
use crate::{DecodeError, v1};

impl From<Cursor> for v1::Cursor {
    fn from(Cursor { epoch, sequence }: Cursor) -> Self {
        Self { epoch, sequence }
    }
}

impl From<v1::Cursor> for Cursor {
    fn from(v1::Cursor { epoch, sequence }: v1::Cursor) -> Self {
        Self { epoch, sequence }
    }
}

/// `now_utc_ms` is the time on the caller's own clock, for the expiry of emergency overrides.
impl v1::RulesUpdate {
    pub fn from_page(page: &UpdatePage, region: &str, now_utc_ms: u64) -> Self {
        let items =
            page.updates.iter().map(|update| v1::RuleBookItem { item: Some(to_item(update, now_utc_ms)) });
        Self {
            reset: page.reset,
            items: items.collect(),
            cursor: page.cursor.map(Into::into),
            region: region.to_owned(),
        }
    }

    pub fn into_page(self, now_utc_ms: u64) -> Result<UpdatePage, DecodeError> {
        let items = self.items.into_iter().map(|wire| wire.item.ok_or(DecodeError::Missing("item")));
        let updates = items.map(|item| to_update(item?, now_utc_ms)).collect::<Result<_, _>>()?;
        Ok(UpdatePage { reset: self.reset, updates, cursor: self.cursor.map(Into::into) })
    }
}

fn to_item(update: &Update, now_utc_ms: u64) -> Item {
    fn sides<'a, T, W: From<&'a T>>(name: &str, staged: &'a Staged<T>) -> (String, Option<W>, Option<W>) {
        (name.to_owned(), staged.enforced.as_deref().map(W::from), staged.shadow.as_deref().map(W::from))
    }
    match update {
        Update::Rule(name, staged) => {
            let (name, enforced, shadow) = sides(name, staged);
            Item::Rule(RuleItem { name, enforced, shadow })
        }
        Update::Template(name, staged) => {
            let (name, enforced, shadow) = sides(name, staged);
            Item::Template(TemplateItem { name, enforced, shadow })
        }
        Update::Tenant(name, staged) => {
            let (name, enforced, shadow) = sides(name, staged);
            Item::Tenant(TenantItem { name, enforced, shadow })
        }
        Update::Dimension(name, kind) => {
            Item::Dimension(DimensionItem { name: name.to_string(), value: kind.map(Into::into) })
        }
        Update::Override(id, emergency) => Item::EmergencyOverride(OverrideItem {
            id: id.0,
            value: emergency
                .as_ref()
                .map(|emergency| v1::EmergencyOverride::from_override(emergency, now_utc_ms)),
        }),
    }
}

fn to_update(item: Item, now_utc_ms: u64) -> Result<Update, DecodeError> {
    fn staged<W, T>(enforced: Option<W>, shadow: Option<W>) -> Result<Staged<T>, DecodeError>
    where
        T: TryFrom<W, Error = DecodeError>,
    {
        let side = |wire: Option<W>| wire.map(|wire| T::try_from(wire).map(Arc::new)).transpose();
        Ok(Staged { enforced: side(enforced)?, shadow: side(shadow)? })
    }
    Ok(match item {
        Item::Rule(item) => Update::Rule(item.name.into(), staged(item.enforced, item.shadow)?),
        Item::Template(item) => Update::Template(item.name.into(), staged(item.enforced, item.shadow)?),
        Item::Tenant(item) => Update::Tenant(item.name.into(), staged(item.enforced, item.shadow)?),
        Item::Dimension(item) => {
            Update::Dimension(item.name.into(), item.value.map(TryInto::try_into).transpose()?)
        }
        Item::EmergencyOverride(item) => {
            let emergency = item.value.map(|wire| wire.into_override(now_utc_ms)).transpose()?;
            Update::Override(OverrideId(item.id), emergency.map(Arc::new))
        }
    })
}
