"""Other tools' networks: their files, their objects, and their evidence and results."""
