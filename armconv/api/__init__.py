"""The public functions and their reports, one module for each command. Nothing here prints."""
