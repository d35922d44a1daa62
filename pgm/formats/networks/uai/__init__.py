"""The files of the UAI competitions: networks, evidence and results."""
