"""Record one of Dynamo's graphs, and run it as fused pieces."""
