//! What the engine can tell of the signer: its backlog, and the CA it uses.

use node_approver_core::{Csr, CsrState, SignerState, Source, Update};
use node_approver_types::Lifetime;

use crate::objects::*;
use crate::world::World;

fn unissued() -> Csr {
    approved(Csr { name: "csr".into(), ..serving_csr("a", "a") }, "", None)
}

fn issued(lifetime: Lifetime) -> Csr {
    approved(unissued(), "", Some(node_certificate("a", "a", lifetime)))
}

#[test]
fn the_signer_is_stalled_while_an_approved_request_waits_too_long() {
    for end in [
        None,
        Some(issued(lifetime(0, DAY))),
        Some(Csr { state: CsrState::Failed(Default::default()), ..unissued() }),
    ] {
        let mut world = World::new();
        world.submit(unissued());
        world.submit(unissued());
        let waiting: Vec<_> = world.engine.facts().backlog.iter().map(|u| u.node.clone()).collect();
        assert_eq!(waiting, ["a".parse().ok()]);
        assert_eq!([9, 10].map(|s| world.engine.facts().backlog.is_stalled(at(s))), [false, true]);
        match end {
            Some(csr) => drop(world.submit(csr)),
            None => world.remove(Source::Requests, "csr"),
        }
        assert_eq!(world.engine.facts().backlog.count(), 0);
        assert!(!world.engine.facts().backlog.is_stalled(at(10)));
    }
}

#[test]
fn a_request_that_overlapping_dumps_show_issued_is_no_backlog() {
    let mut world = World::without(&[Source::Requests]);
    world.apply(Update::Listing(Source::Requests));
    world.submit(unissued());
    world.submit(issued(lifetime(0, DAY)));
    assert_eq!(world.engine.facts().backlog.count(), 0);
}

#[test]
fn a_huge_backlog_is_counted_but_not_kept() {
    let mut world = World::new();
    world.apply(Update::Listing(Source::Requests));
    let bare = Csr { name: "".into(), request: Vec::new(), ..unissued() };
    for age in 1..=25_000 {
        world.submit(approved(Csr { created: at(-age), ..bare.clone() }, "", None));
    }
    world.submit(issued(lifetime(0, DAY)));
    world.apply(Update::Listed(Source::Requests));
    let backlog = &world.engine.facts().backlog;
    assert_eq!((backlog.count(), backlog.iter().count()), (25_000, 10_000));
    assert_eq!(backlog.oldest(), Some(at(-25_000)));

    world.remove(Source::Requests, "csr-1");
    world.remove(Source::Requests, "csr-25000");
    assert_eq!(world.engine.facts().backlog.count(), 24_998);
    world.list(Source::Requests, []);
    assert_eq!(
        (world.engine.facts().backlog.count(), world.engine.facts().backlog.oldest()),
        (0, None)
    );
}

#[test]
fn issued_certificates_show_which_ca_the_signer_uses() {
    let (old, new) = (lifetime(-300 * DAY, HOUR), lifetime(-DAY, 300 * DAY));
    let alone = ca_certificate("ca", old);
    let both = format!("{alone}{}", ca_certificate("next", new));
    let renewed = format!("{alone}{}", ca_certificate("ca", new));
    let (whole, cut) = (lifetime(-HOUR, MINUTE), lifetime(-HOUR, HOUR));
    let before_the_new = lifetime(-2 * DAY, HOUR);
    for (case, bundle, latest, now, is_stalled, (authority, cuts, has_successor)) in [
        ("nothing issued", &both, None, 0, false, (new, false, false)),
        ("healthy", &alone, Some(whole), 0, false, (old, false, false)),
        ("ever shorter", &alone, Some(cut), 0, false, (old, true, false)),
        ("a successor lies unused", &both, Some(cut), 0, false, (old, true, true)),
        ("so does a renewal", &renewed, Some(cut), 0, false, (old, true, true)),
        ("the renewal is in use", &renewed, Some(lifetime(0, DAY)), 0, false, (new, false, false)),
        ("nothing issued since", &both, Some(before_the_new), 0, false, (new, false, false)),
        ("expired, nobody waits", &both, Some(cut), DAY, false, (new, false, false)),
        ("expired, requests wait", &both, Some(cut), DAY, true, (old, true, true)),
    ] {
        for is_bundle_first in [true, false] {
            let mut world = World::new();
            assert_eq!(world.engine.facts().signer(at(now)), None);
            if is_bundle_first {
                world.kubelet_ca(bundle);
            }
            latest.into_iter().for_each(|lifetime| drop(world.submit(issued(lifetime))));
            world.kubelet_ca(bundle);
            if is_stalled {
                world.submit(unissued());
            }
            let expected = SignerState { authority, cuts_certificates_short: cuts, has_successor };
            assert_eq!(world.engine.facts().signer(at(now)), Some(expected), "{case}");
        }
    }
}
