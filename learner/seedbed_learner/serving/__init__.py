"""Streams in, actions out: the gRPC service, batched inference and unroll building."""
