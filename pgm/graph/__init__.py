"""Variables, factors, parameters, models and data: the values that every other layer shares."""
