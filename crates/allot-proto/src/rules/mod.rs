//! Conversions for `rules.proto`. Whatever is read from the wire is validated.

mod items;
mod limits;
mod updates;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use allot_rules::{
        Cursor, Definitions, EmergencyOverride, Limit, OnOutage, OverrideAction, OverrideId, Rule,
    };
    use allot_rules::{RuleBook, Update, UpdatePage, file};
    use prost::Message;

    use crate::v1;

    fn definitions() -> Definitions {
        let text = include_bytes!("../../../allot-rules/tests/rules/everything.yaml");
        file::parse("everything.yaml", text).unwrap().definitions
    }

    fn page(expires_utc_ms: u64) -> UpdatePage {
        let limit = definitions().rules[1].limit;
        let actions = [
            OverrideAction::Limit(limit),
            OverrideAction::Multiply("0.25".parse().unwrap()),
            OverrideAction::Disable,
        ];
        let mut updates: Vec<_> = RuleBook::from(definitions()).items().collect();
        updates.extend((0..).map(OverrideId).zip(actions).map(|(id, action)| {
            let (rule, region, key) =
                (Some("reads".into()), Some("eu".into()), [("tenant".into(), "007".into())].into());
            let emergency =
                EmergencyOverride { id, rule, action, key, region, created_utc_ms: 7, expires_utc_ms };
            Update::Override(id, Some(Arc::new(emergency)))
        }));
        updates.extend([
            Update::Tenant("gone".into(), Default::default()),
            Update::Dimension("gone".into(), None),
        ]);
        UpdatePage { reset: true, updates, cursor: Some(Cursor { epoch: 1, sequence: 2 }) }
    }

    #[test]
    fn a_page_arrives_whole_with_expiry_on_the_receivers_clock() {
        let bytes = v1::RulesUpdate::from_page(&page(5000), "eu", 4000).encode_to_vec();
        assert_eq!(v1::RulesUpdate::decode(&*bytes).unwrap().into_page(90_000), Ok(page(91_000)));
    }

    #[test]
    fn definitions_and_limits_arrive_whole() {
        assert_eq!(v1::Definitions::from(&definitions()).try_into(), Ok(definitions()));
        for limit in definitions().rules.iter().filter_map(|rule| rule.limit.resolve(rule.on_outage)) {
            assert_eq!(v1::Limit::from(limit).try_into(), Ok(limit));
        }
    }

    #[test]
    fn what_a_file_could_not_say_is_refused() {
        let rule = &definitions().rules[0];
        let good = v1::Rule::from(rule);
        for (bad, cause) in [
            (v1::Rule { limit: None, ..good.clone() }, "`limit` is required"),
            (v1::Rule { on_missing: 9, ..good.clone() }, "`on_missing`"),
            (v1::Rule { name: "a\r\nb".into(), ..good.clone() }, "control character"),
            (v1::Rule { when: vec![v1::Clause::default()], ..good }, "empty map"),
        ] {
            assert!(Rule::try_from(bad).unwrap_err().to_string().contains(cause), "{cause}");
        }
        let good = v1::Limit::from(rule.limit.resolve(OnOutage::Open).unwrap());
        let never = v1::Period { length: Some(v1::period::Length::Seconds(0)) };
        for bad in [
            v1::Limit { period: Some(never), ..good },
            v1::Limit { count: u64::MAX, ..good },
            v1::Limit { algorithm: 0, ..good },
        ] {
            assert!(Limit::try_from(bad).is_err(), "{bad:?}");
        }
    }
}
