"""The ways through the steps of a sequence, and the choice among them."""
