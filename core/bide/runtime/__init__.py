"""The first release's home of `Server`, which plugins may still import from here."""
