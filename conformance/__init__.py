"""A conformance suite for collective communication libraries."""
