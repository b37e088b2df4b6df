"""The tasks. Each has a package here, follows `protocol.Task`, and is listed in `registry.TASKS`.

No code outside this package asks which task it has.
"""
