//! node-approver
