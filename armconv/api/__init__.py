"""The operations behind the commands and the public functions. Nothing here prints."""
