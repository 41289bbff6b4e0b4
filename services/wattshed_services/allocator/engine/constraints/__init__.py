"""What can keep a shard off a node. Each module here holds a constraint, whole.

To add one, add a module with a subclass of `base.Constraint`. It is found by itself.
"""
