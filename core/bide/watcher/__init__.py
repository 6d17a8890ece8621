"""The Watcher, which judges the pods that engines create, and ends or replaces them."""
