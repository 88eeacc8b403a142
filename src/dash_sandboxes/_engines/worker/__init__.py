"""The helper processes that do what the eval's own process cannot, and the link to them.

The worker (`main`) runs in an engine's user namespace. It forks a gateway (`gateway`) for each
sample that has networks of ours, which engines reach through `client`, and one monitor for all
the containers of the `oci` engine.
"""
