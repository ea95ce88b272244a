def edges_of(graph):
    """Sorted, with their labels and any weight. An undirected edge comes both ways."""
    edges = graph._outgoing
    columns = graph.nodes[edges.sources()], graph.nodes[edges.targets], graph._weights
    return sorted(zip(*(column.tolist() for column in columns if column is not None), strict=True))
