"""The one way in for data: frames and evidence, checked against a graph and encoded."""
