"""The Watcher's speed and memory, beside a loop on the `kubernetes` client's own watch."""
