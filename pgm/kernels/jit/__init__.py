"""How a kernel comes to run: from the disk cache, from its own Python source, or compiled."""
