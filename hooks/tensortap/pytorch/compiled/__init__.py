"""Records compiled code. docs/internals/architecture.md explains how these modules fit together."""
