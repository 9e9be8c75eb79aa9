"""A `Job` as an array: checks, packing, derivatives, plain XLA and the kernel."""
