//! A program written against the first release, in that release's names.

#![expect(deprecated, reason = "that is what this is about")]

use std::sync::Arc;

use node_approver_core::docket::{Case, CaseId, Docket};
use node_approver_core::model::{Csr, Object, Source, Update};
use node_approver_core::settings::Settings;
use node_approver_core::verdict::Outcome;

use crate::objects::*;

#[test]
fn confirmations_in_the_policy_still_count() {
    let mut settings = Settings { inventories: Vec::new(), ..Settings::default() };
    let mut docket = Docket::new(Arc::new(settings.clone()), at(0));
    Source::FIXED.into_iter().for_each(|source| docket.apply(Update::Listed(source), at(0)));
    let csr = Csr { name: "csr".into(), ..serving_csr("a", "192.0.2.1") };
    docket.apply(Update::Put(Source::Requests, "csr".into(), Object::Request(csr.into())), at(0));
    let id: CaseId = docket.case_named("csr").unwrap().id;
    let outcome = |docket: &mut Docket| {
        docket.claim(id, at(0));
        let case: &Case = docket.case(id).unwrap();
        case.verdict.as_ref().unwrap().outcome
    };
    assert_eq!(outcome(&mut docket), Outcome::Hold);
    settings.policy.confirmations.names.insert("a".parse().unwrap(), parsed("192.0.2.1"));
    docket.configure(Arc::new(settings));
    assert_eq!(outcome(&mut docket), Outcome::Approve);
    assert!(docket.facts().is_service_name(&"kubernetes".parse().unwrap()));
}
