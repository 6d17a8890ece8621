"""The Watcher, which judges the pods that engines create, and ends or replaces them."""

from bide.watcher.watcher import Watcher

__all__ = ["Watcher"]
