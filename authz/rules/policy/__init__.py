"""The policy (manifests, grants, tokens and configuration): its entries, edits and snapshot."""
