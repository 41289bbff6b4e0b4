"""The host's side of power control: it sets the limits that the allocator sends."""
