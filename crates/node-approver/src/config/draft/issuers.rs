//! Drafts `issuers` from provider IDs. It is commented out, since a host of a listed cloud can
//! join only with the agent.

use std::collections::BTreeSet;

use node_approver_proof::ProofKind;
use node_approver_proof::token::Instance;

use super::observed::Observed;

pub(super) fn text(observed: &Observed) -> String {
    let ids = observed.nodes.iter().filter_map(|node| node.provider_id.as_deref());
    let clouds = BTreeSet::from_iter(ids.filter_map(Instance::key_of).map(|(cloud, _)| cloud));
    let entry = |cloud: &ProofKind| match cloud {
        ProofKind::Aws => "#   - {kind: aws, url: 'https://ID.tokens.sts.global.api.aws'}  \
                           # `node-approver agent keys --key aws`\n"
            .to_owned(),
        _ => format!("#   - {{kind: {cloud}}}\n"),
    };
    if clouds.is_empty() {
        return String::new();
    }
    format!(
        "\n# Once new machines run the agent, this lets each join only with its own instance's token.\n\
         # issuers:\n{}",
        String::from_iter(clouds.iter().map(entry))
    )
}
