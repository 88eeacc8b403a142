"""The helper processes that do what the eval's own process cannot, and the link to them.

The worker (`main`) runs in an engine's user namespace, and forks a gateway (`gateway`) for each
sample that has networks of ours. Engines reach both through `client`.
"""
