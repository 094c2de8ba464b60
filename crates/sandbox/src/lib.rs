//! Namespaces, the wall and the guest agent.
