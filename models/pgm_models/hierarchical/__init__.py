"""Models of grouped data: mixed effects, raters and networks."""
