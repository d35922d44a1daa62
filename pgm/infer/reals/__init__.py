"""Approximate inference for hidden real variables under any family."""
