"""From decoded structures to padded batches."""
