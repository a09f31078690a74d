"""The feature stages, and what decides that a shard is stale."""
