"""Plain arithmetic on whole models, apart from the engines, for `strategies` and `verify`."""
